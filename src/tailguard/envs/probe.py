"""A short trial of an environment, which finds out what it is and what is wrong with it."""

import statistics
import time
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from tailguard.core.codecs import ActionCodec, ObservationCodec
from tailguard.core.errors import InputError, bad_output, unknown
from tailguard.core.limits import UNNAMED, Limit
from tailguard.core.spaces import take_apart
from tailguard.core.task import Task
from tailguard.envs.host import NEVER_ENDS, HostEnv, named, scalar
from tailguard.envs.source import Source, is_compiled

_TRIAL_EPISODES = 6
_TRIAL_STEPS = 300
_COST_SEARCH_STEPS = 50_000
_COST_SEARCH_SECONDS = 4.0
_PATIENCE_SECONDS = 8.0
_PATIENCE_STEPS = 5_000
_COMPARED_STEPS = 20
_SLOW_STEP_SECONDS = 5e-4


@dataclass
class Findings:
    observation_space: Any
    action_space: Any
    compiled: Any = None
    """The `CompiledEnv`, or None for a host environment."""
    horizon: int = 0
    lengths: list[int] = field(default_factory=list)
    cost_names: tuple[str, ...] = ()
    cost_origin: str = ""
    step_seconds: float = 0.0
    follows_seed: bool = True
    varies: bool = True
    copies_agree: bool = False
    """It ignores its seed, and two copies play the same series of episodes."""

    @property
    def slow(self) -> bool:
        return self.step_seconds > _SLOW_STEP_SECONDS

    def task(self, limits: tuple[Limit, ...], memory: bool) -> Task:
        """The task under `limits`. Refuses a limit on a cost that the environment does not give."""
        names = list(self.cost_names)
        if limits and not names:
            raise InputError(
                'There is a limit, but the environment gave no cost. Put a number in info["cost"] (0 on safe '
                "steps), return it third of six values, or give a function of the transition with --cost."
            )
        if len(names) == 1 and [each.name for each in limits] == [UNNAMED]:
            limits = (msgspec.structs.replace(limits[0], name=names[0]),)
        for each in limits:
            if each.name == UNNAMED and UNNAMED not in names:
                example = " ".join(f"--limit {name}={each.limit:g}" for name in names)
                raise InputError(f"The environment has several costs, so name each limit: {example}.")
            if each.name not in names:
                raise unknown('cost (a key of the dict in info["cost"])', each.name, names)
            names.remove(each.name)
        ordered = (*(each.name for each in limits), *names)
        spaces = self.observation_space, self.action_space
        return Task(*spaces, self.horizon, ordered, limits, self.compiled is not None, memory)


def probe(source: Source, wanted: tuple[str, ...] = ()) -> Findings:
    """`wanted` names the costs to look hard for, since some environments give a cost only when it is due."""
    env = source.make()
    return _probe_compiled(source, env) if is_compiled(env) else _probe_host(source, env, wanted)


def _probe_compiled(source: Source, env: Any) -> Findings:
    # Imported here so that checking a host environment does not wait for JAX.
    import jax

    from tailguard.core.randomness import make_key
    from tailguard.envs.compiled import CompiledEnv

    compiled = CompiledEnv(source, env)
    found = Findings(compiled.env.observation_space, compiled.env.action_space, compiled, compiled.horizon)
    observations, actions = ObservationCodec(found.observation_space), ActionCodec(found.action_space)
    blank = np.zeros((1, actions.size), actions.dtype)

    def first_step() -> Any:
        action = actions.assemble(actions.decode(jax.numpy.asarray(blank), jax.numpy), 0)
        return compiled.step(compiled.reset(make_key()), action, make_key())[1]

    step = jax.eval_shape(first_step)
    for part, leaf in zip(take_apart(observations.space, step.observation), observations.leaves, strict=True):
        if part.shape != leaf.shape:
            raise InputError(
                f"An observation has shape {part.shape}, but observation_space says {leaf.shape}."
            )
    found.cost_names = tuple(step.cost)
    found.cost_origin = "your cost function" if source.cost else "the step's cost"
    return found


class _Trial:
    """Plays episodes with random actions, and checks every output."""

    def __init__(self, env: HostEnv) -> None:
        self.env = env
        self.observations = ObservationCodec(env.env.observation_space)
        self.actions = ActionCodec(env.env.action_space)
        self.costs: dict[str, None] = {}
        self.lengths: list[int] = []
        self.seconds: list[float] = []
        self.episodes = 0

    def _read(self, observation: Any, step: int) -> bytes:
        try:
            parts, batched = self.observations.read(observation)
            if batched:
                raise InputError(f"It has shape {parts[0].shape}, not {self.observations.leaves[0].shape}.")
        except InputError as error:
            raise InputError(
                f"The observation in episode {self.episodes}, at step {step}, "
                f"does not fit observation_space. {error}"
            ) from None
        return self.observations.encode(parts).tobytes()

    def play(self, seed: int, most_steps: int | None = None, action_seed: int = 0) -> list[Any]:
        """Gives what the first steps showed."""
        self.episodes += 1
        rng, began = np.random.default_rng(action_seed), time.monotonic()
        seen: list[Any] = [self._read(self.env.reset(seed), 0)]
        # Odd episodes hold each action, which reaches the corners where costs tend to lie.
        hold, done = (1, 1000, 1, 10)[action_seed % 4], False
        while not done and self.env.time != most_steps:
            if self.env.time % hold == 0:
                shape, reach = (1, self.actions.size), 1 if hold == 1 else 3
                counts = self.actions.counts
                row = rng.integers(counts, size=shape) if counts else rng.uniform(-reach, reach, shape)
            action = self.actions.assemble(self.actions.decode(row), 0)
            before = time.perf_counter()
            observation, reward, cost, _, done = self.env.step(action)
            self.seconds.append(time.perf_counter() - before)
            costs = {str(name): scalar(value, "cost") for name, value in named(cost).items()}
            self.costs.update(dict.fromkeys(costs))
            if not np.isfinite(reward):
                raise bad_output("reward", self.episodes, self.env.time)
            if not all(0 <= value < np.inf for value in costs.values()):
                raise bad_output("cost", self.episodes, self.env.time)
            if self.env.time <= _TRIAL_STEPS:
                seen.append((self._read(observation, self.env.time), reward, costs))
            if (
                self.env.time > _PATIENCE_STEPS
                and time.monotonic() - began > _PATIENCE_SECONDS
                and not most_steps
            ):
                raise InputError(NEVER_ENDS.format(self.env.time))
        if done:
            self.lengths.append(self.env.time)
        return seen[: _COMPARED_STEPS + 1]


def _probe_host(source: Source, env: Any, wanted: tuple[str, ...]) -> Findings:
    trial, other = _Trial(HostEnv(source, env)), _Trial(HostEnv(source))
    if getattr(env, "unwrapped", env) is getattr(other.env.env, "unwrapped", other.env.env):
        raise InputError(
            f"{source.name} returns the same object each time. Make a new environment in each call."
        )
    found = Findings(env.observation_space, env.action_space)
    declared = trial.env.cut or getattr(getattr(env, "spec", None), "max_episode_steps", None)
    try:
        first, again, different = (trial.play(seed, _COMPARED_STEPS) for seed in (1, 1, 2))
        found.follows_seed, found.varies = first == again, not first == again == different
        found.copies_agree = not found.follows_seed and other.play(2, _COMPARED_STEPS) == first
        for episode in range(1 if declared else _TRIAL_EPISODES):
            trial.play(3 + episode, min(declared, _TRIAL_STEPS) if declared else None, episode)
            if sum(trial.seconds) > _COST_SEARCH_SECONDS:
                break
        began = time.monotonic()
        while not all(name in trial.costs or (name == UNNAMED and trial.costs) for name in wanted):
            if len(trial.seconds) > _COST_SEARCH_STEPS or time.monotonic() - began > _COST_SEARCH_SECONDS:
                break
            trial.play(trial.episodes + 3, declared, trial.episodes)
    finally:
        trial.env.close()
        other.env.close()
    found.horizon, found.lengths = declared or max(trial.lengths), trial.lengths
    found.cost_names, found.cost_origin = tuple(trial.costs), trial.env.cost_origin
    found.step_seconds = statistics.median(trial.seconds)
    return found
