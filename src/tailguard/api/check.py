"""Saying what an environment is, and what would go wrong in training on it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tailguard.core.limits import UNNAMED
from tailguard.core.settings import Count, convert
from tailguard.envs.probe import Findings, probe
from tailguard.envs.source import Source


class Check(NamedTuple):
    facts: dict[str, str]
    warnings: list[str]


def seeding_warnings(found: Findings) -> list[str]:
    fix = "Call super().reset(seed=seed) in reset(), and draw every random number from self.np_random."
    if not found.varies:
        return [f"Every seed gave the same start, so a certificate may speak about one episode only. {fix}"]
    if found.copies_agree:
        return [
            f"It ignores its seed and every copy plays the same episodes, so certifying uses one lane. {fix}"
        ]
    return (
        []
        if found.follows_seed
        else [f"The same seed gave different episodes, so runs will not repeat. {fix}"]
    )


def check(
    env: Any,
    *,
    env_args: Mapping[str, Any] | None = None,
    cost: Callable[..., Any] | str | None = None,
    max_episode_steps: int | None = None,
) -> Check:
    """Tries an environment for a few seconds. A problem that would stop training raises `InputError`."""
    source = Source(env, env_args or {}, cost, convert("max_episode_steps", max_episode_steps, Count | None))
    found = probe(source, (UNNAMED,))
    seen = f"; random actions lasted {min(found.lengths)} to {max(found.lengths)}" if found.lengths else ""
    seeding = "follows its seed" if found.follows_seed and found.varies else "does not follow its seed"
    speed = (
        "compiled with JAX" if found.compiled else f"{1 / max(found.step_seconds, 1e-9):,.0f} steps a second"
    )
    facts = {
        "observations": str(found.observation_space),
        "actions": str(found.action_space),
        "episode length": f"up to {found.horizon:,} steps{seen}",
        "cost": f"{', '.join(found.cost_names)}, from {found.cost_origin}" if found.cost_names else "none",
        "seeding": seeding,
        "speed": speed,
    }
    no_cost = 'No cost was seen, so a limit would be refused. Put a number in info["cost"], or give --cost.'
    return Check(facts, [no_cost] * (not found.cost_names) + seeding_warnings(found))
