"""The policy as users hold it: it takes and gives values in the environment's own units and types."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tailguard.core.compiling import jit, prompt_device
from tailguard.core.errors import InputError, unknown
from tailguard.core.limits import number
from tailguard.core.protocols import Array
from tailguard.core.task import Task
from tailguard.runs.folder import Folder, PathName
from tailguard.training.certificate import Certificate

_BATCH_SIZES = (1, 16, 128)
"""Batches are cut and padded to these sizes, so that little is ever compiled."""
_PER_LIMIT = ("cost_mean", "cost_std", "risk", "threshold", "penalty")


@dataclass(frozen=True)
class Explanation:
    """The critics' figures for an action, as discounted sums to go in the user's units.

    Figures that belong to a limit are a dict by name when there are several, and None when there is none.
    """

    action: Any
    reward_value: Any
    cost_mean: Any
    cost_std: Any
    risk: Any
    threshold: Any
    penalty: Any
    objective: Any
    """−reward_value + Σ penalty·max(0, risk − threshold)."""
    feasible: Any
    """Whether any action in this state is within every threshold."""
    gap: Any
    """An upper bound on how far `objective` is above the least possible."""


def _in_pieces(function: Callable[..., Any], *inputs: Any) -> Any:
    """Calls a compiled function on arrays that share a first axis."""
    rows = len(jax.tree.leaves(inputs)[0])
    size = next((size for size in _BATCH_SIZES if size >= rows), _BATCH_SIZES[-1])
    padding = -rows % size if rows else size
    inputs = jax.tree.map(
        lambda x: np.pad(x, [(0, padding)] + [(0, 0)] * (x.ndim - 1), "edge" if rows else "constant"), inputs
    )
    pieces = [
        function(*jax.tree.map(lambda x: x[start : start + size], inputs))  # noqa: B023
        for start in range(0, rows + padding, size)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:rows], *pieces)


class Policy:
    """Made by `tailguard.load`. `certificate` speaks about exactly this policy."""

    def __init__(
        self,
        task: Task,
        core: Any,
        certificate: Certificate,
        seed: int | None = None,
        controller: str | None = None,
    ) -> None:
        self.controller = controller
        self.task, self.core, self.certificate = task, core, certificate
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.noise_size: int = core.noise_size if getattr(core, "sampling", False) else 0
        """How many standard normal numbers an action takes: 0 unless the policy samples."""
        self._rng = np.random.default_rng(seed)
        self._compile()

    def _compile(self) -> None:
        self._forward, self._explained, self._shielded = (
            jit(each, prompt_device()) for each in (self.forward, self._explain, self._shield)
        )

    def __getstate__(self) -> dict[str, Any]:
        """Compiled functions belong to one process, so a copy compiles its own."""
        return vars(self) | dict.fromkeys(("_forward", "_explained", "_shielded"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._compile()

    def _traced(self) -> Any:
        return jax.tree.map(jnp.asarray, self.core)

    def _features(self, observations: list[Array], history: Array | None) -> Array:
        rows = self.task.observations.encode(observations, jnp)
        return rows if history is None else jnp.concatenate([rows, history], 1)

    def forward(
        self, observations: list[Array], noise: Array | None = None, history: Array | None = None
    ) -> list[Array]:
        """The pure function that `act` compiles and that export traces, between batches of leaves."""
        if self.controller:
            raise InputError(
                f"This run certifies the controller {self.controller} behind the shield, "
                "not the policy's own "
                "actions. Use policy.shield(observation, action), or the run that it was made from."
            )
        features = self._features(observations, history)
        if noise is None:
            noise = jnp.zeros((features.shape[0], self.core.noise_size), np.float32)
        return self.task.actions.decode(self._traced()(features, noise), jnp)

    def forward_batch(
        self, observations: list[Array], noise: Array | None, history: Array | None
    ) -> list[np.ndarray]:
        """`forward`, compiled, for a batch of any size."""
        return _in_pieces(self._forward, [part.astype(np.float32) for part in observations], noise, history)

    def _explain(
        self, observations: list[Array], actions: Array | None, history: Array | None
    ) -> dict[str, Any]:
        figures = self._traced().explain(self._features(observations, history), actions)
        return figures | {"action": self.task.actions.decode(figures["action"], jnp)}

    def _shield(
        self, observations: list[Array], actions: Array, history: Array | None
    ) -> tuple[list[Array], Array]:
        safe, changed = self._traced().shield(self._features(observations, history), actions)
        return self.task.actions.decode(safe, jnp), changed

    def _observations(self, observation: Any, history: Array | None) -> tuple[list[np.ndarray], bool]:
        if self.task.memory and history is None:
            raise InputError(
                "This policy has memory. Use episode = policy.episode(), then episode.act(obs, last_cost)."
            )
        parts, batched = self.task.observations.read(observation)
        if batched and history is not None:
            raise InputError("An episode takes one observation at a time. Start one episode for each plant.")
        return [part.astype(np.float32, copy=False) for part in parts], batched

    def _actions(self, action: Any, observations: list[np.ndarray]) -> list[np.ndarray]:
        parts, _ = self.task.actions.read(action)
        if len(parts[0]) not in (1, len(observations[0])):
            raise InputError(f"There are {len(observations[0])} observations but {len(parts[0])} actions.")
        return [np.broadcast_to(part, (len(observations[0]), *part.shape[1:])) for part in parts]

    def _answer(self, parts: list[Array], batched: bool) -> Any:
        codec = self.task.actions
        return codec.assemble(codec.own_types(parts), None if batched else 0)

    def act(self, observation: Any, *, _history: Array | None = None) -> Any:
        """The action for one observation, or the actions for a batch."""
        parts, batched = self._observations(observation, _history)
        noise = (
            self._rng.standard_normal((len(parts[0]), self.noise_size), np.float32)
            if self.noise_size
            else None
        )
        actions = self.forward_batch(parts, noise, None) if batched else self._forward(parts, noise, _history)
        return self._answer(actions, batched)

    def _needs_critics(self, what: str) -> None:
        if not hasattr(self.core, "explain"):
            raise InputError(
                f"Only an actor-free policy has the critics to {what}. Train with --agent actor-free."
            )

    def explain(self, observation: Any, action: Any = None, *, _history: Array | None = None) -> Explanation:
        """The figures behind the policy's own action, or behind the one given."""
        self._needs_critics("explain")
        parts, batched = self._observations(observation, _history)
        given = None if action is None else self.task.actions.encode(self._actions(action, parts))
        figures = _in_pieces(self._explained, parts, given, _history)
        answer = self._answer(figures.pop("action"), batched)
        names = [each.name for each in self.task.limits]

        def present(name: str, values: np.ndarray) -> Any:
            if name not in _PER_LIMIT:
                return values if batched else values[0].item()
            each = {limit: present("", column) for limit, column in zip(names, values.T, strict=True)}
            return each if len(names) > 1 else next(iter(each.values()), None)

        return Explanation(answer, **{name: present(name, values) for name, values in figures.items()})

    def shield(self, observation: Any, action: Any, *, _history: Array | None = None) -> Any:
        """The nearest action whose risk is within the threshold; if there is none, the least risky."""
        self._needs_critics("shield")
        if not self.task.limits:
            raise InputError("This policy was trained without a limit, so it has no risk to shield against.")
        parts, batched = self._observations(observation, _history)
        codec = self.task.actions
        given = codec.own_types(self._actions(action, parts))
        safe, changed = _in_pieces(self._shielded, parts, codec.encode(given), _history)
        pairs = zip(safe, given, strict=True)
        return self._answer(
            [np.where(changed.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs], batched
        )

    def episode(self) -> Episode:
        """Drives one episode, keeping its cost and time for a policy with memory."""
        return Episode(self)


class Episode:
    def __init__(self, policy: Policy) -> None:
        self.policy, self.time = policy, 0
        self.spent = np.zeros(len(policy.task.limits))

    def _amounts(self, cost: Any) -> np.ndarray:
        task = self.policy.task
        names = [each.name for each in task.limits]
        if not isinstance(cost, Mapping):
            if len(names) > 1 and np.any(cost):
                raise InputError(f"last_cost must be a dict with the keys {names}.")
            cost = dict.fromkeys(names, cost)
        for name in cost:
            if name not in task.cost_names:
                raise unknown("cost", name, task.cost_names)
        amounts = np.array(
            [number("last_cost", np.asarray(cost.get(name, 0)).squeeze() * 1) for name in names]
        )
        if (amounts < 0).any():
            raise InputError(f"last_cost must be 0 or more, not {cost}.")
        return amounts

    def act(self, observation: Any, last_cost: Any = None) -> Any:
        """`last_cost` is the cost of the step that led to `observation`. The first step has none."""
        task = self.policy.task
        if last_cost is None and self.time and task.memory:
            raise InputError("This policy has memory, so give each step's cost: episode.act(obs, last_cost).")
        spent = self.spent + (0 if last_cost is None else self._amounts(last_cost))
        history = task.history(spent[None], np.array([self.time])) if task.memory else None
        action = self.policy.act(observation, _history=history)
        self.spent, self.time = spent, self.time + 1
        return action


def load(path: PathName, seed: int | None = None) -> Policy:
    """A run's policy. It needs no environment, and runs no code from the folder.

    A policy that samples draws afresh at each call; `seed` makes its draws repeatable.
    """
    folder = Folder(path)
    core, result = folder.read_policy()
    return Policy(folder.agent.task, core, result.certificate, seed, folder.config.controller)
