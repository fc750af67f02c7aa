"""The actor-free policy: each action minimises −Q_r + Σ κ·max(0, Γ − d) over the action box."""

import itertools
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from tailguard.agents.actor_free.critics import Critics, Values
from tailguard.core.protocols import Array
from tailguard.maths.distributions import one_hot, to_uniform
from tailguard.nets.convex import GatedPicnn
from tailguard.parts.scales import Normaliser
from tailguard.solvers import Problem, solve
from tailguard.solvers.problem import HARD, weighted
from tailguard.solvers.rough import improve


class ActorFreePolicy(eqx.Module):
    """Features are rows. Actions are rows in `__call__`, `explain` and `shield`, and columns elsewhere."""

    critics: Critics
    normaliser: Normaliser
    reward_unit: Array
    cost_units: Array
    coefficients: Array
    """k(α) for each limit."""
    allowance: Array
    """The threshold d before any caution, in the user's cost units."""
    base_penalty: Array
    caution: Array
    """For each limit: d falls by e^caution and, once caution is positive, κ rises by as much."""
    size: int = eqx.field(static=True)
    counts: tuple[int, ...] = eqx.field(static=True)
    memory: bool = eqx.field(static=True)

    noise_size = 0

    def with_caution(self, caution: Array) -> ActorFreePolicy:
        return replace(self, caution=np.asarray(caution, np.float32))

    def variants(self) -> list[ActorFreePolicy]:
        return [self]

    @property
    def penalties(self) -> Array:
        return self.base_penalty * jnp.exp(jnp.maximum(self.caution, 0))

    def thresholds(self, features: Array) -> list[Array]:
        """d in the critics' units. With memory it follows the share of each limit that is left."""
        levels = list(self.allowance / self.cost_units * jnp.exp(-self.caution))
        if not self.memory:
            return levels
        return [d * jnp.maximum(1 - features[:, i - 1 - len(levels)], 0) for i, d in enumerate(levels)]

    def risks(self, values: Values) -> list[Array]:
        """Γ = Q_c + k(α)·σ, for each limit."""
        return [mean + k * std for (mean, std), k in zip(values.costs, self.coefficients, strict=True)]

    def condition(self, features: Array) -> Any:
        return self.critics.condition(self.normaliser(features))

    def values(self, conditioned: Any, actions: Array) -> Values:
        return self.critics(conditioned, 2 * one_hot(actions, self.counts) - 1 if self.counts else actions)

    def problem(self, conditioned: Any, features: Array) -> Problem:
        thresholds = self.thresholds(features)

        def functions(values: Values) -> list[Array]:
            return [values.loss, *(risk - d for risk, d in zip(self.risks(values), thresholds, strict=True))]

        def hessian(actions: Array, weights: Array) -> Array:
            return self.critics.hessian(conditioned, actions, lambda v: weighted(weights, functions(v)))

        return Problem(
            lambda actions: functions(self.values(conditioned, actions)),
            list(self.penalties),
            (self.size, features.shape[0]),
            hessian if isinstance(self.critics.rewards[0], GatedPicnn) else None,
        )

    def minimise(self, problem: Problem) -> tuple[Array, Array]:
        """The optimum and a bound on its gap. Discrete actions are scored one by one."""
        if not self.counts:
            solution = solve(problem)
            return solution.point, solution.gap
        actions = np.array(list(itertools.product(*map(range, self.counts))), np.int32)
        scores = problem.objective(jax.vmap(problem.functions)(actions[..., None]))
        best = jnp.argmin(scores, 0) == np.arange(len(actions), dtype=np.int32)[:, None]
        return (actions.T.astype(np.float32) @ best.astype(np.float32)).astype(np.int32), jnp.zeros_like(
            scores[0]
        )

    def roughly(self, conditioned: Any, features: Array, guess: Array) -> Array:
        """Near the optimum, at a fraction of the work: enough for Bellman targets."""
        problem = self.problem(conditioned, features)
        return self.minimise(problem)[0] if self.counts else improve(problem, guess)

    def __call__(self, features: Array, noise: Array) -> Array:
        return self.minimise(self.problem(self.condition(features), features))[0].T

    def _safest(self, problem: Problem) -> tuple[Array, Array]:
        """The actions whose worst Γ − d is least, and those values."""
        excess = Problem(lambda actions: problem.functions(actions)[1:], [], problem.shape)
        actions, _ = self.minimise(excess)
        return actions, excess.objective(excess.functions(actions))

    def scores(self, features: Array, actions: Array) -> dict[str, Array]:
        """What the critics say of each action, in the user's units."""
        conditioned, rows = self.condition(features), features.shape[0]
        values, problem = self.values(conditioned, actions.T), self.problem(conditioned, features)

        def by_limit(columns: list[Array], unit: Array) -> Array:
            return (
                jnp.array([jnp.broadcast_to(column, rows) for column in columns]).reshape(-1, rows).T * unit
            )

        return {
            "reward_value": -values.loss * self.reward_unit,
            "objective": problem.objective(problem.functions(actions.T)) * self.reward_unit,
            "cost_mean": by_limit([mean for mean, _ in values.costs], self.cost_units),
            "cost_std": by_limit([std for _, std in values.costs], self.cost_units),
            "risk": by_limit(self.risks(values), self.cost_units),
            "threshold": by_limit(self.thresholds(features), self.cost_units),
            "penalty": by_limit(list(self.penalties), self.reward_unit / self.cost_units),
        }

    def explain(self, features: Array, actions: Array | None) -> dict[str, Array]:
        """The scores of `actions`, or of the policy's own, and how they stand to the best possible."""
        problem = self.problem(self.condition(features), features)
        best, gap = self.minimise(problem)
        chosen = best if actions is None else actions.T
        above_best = problem.objective(problem.functions(chosen)) - problem.objective(problem.functions(best))
        return self.scores(features, chosen.T) | {
            "action": chosen.T,
            "gap": (gap + jnp.maximum(above_best, 0)) * self.reward_unit,
            "feasible": self._safest(problem)[1] <= 0 if problem.penalties else jnp.ones(len(features), bool),
        }

    def shield(self, features: Array, actions: Array) -> tuple[Array, Array]:
        """The nearest action within every threshold, or else the least risky; and whether it was needed."""
        problem, given = self.problem(self.condition(features), features), actions.T
        safest, least_excess = self._safest(problem)
        # Violations are measured against the room that there is, which makes one penalty fit every state.
        room = jnp.maximum(-least_excess, 1e-6)

        def functions(candidates: Array) -> list[Array]:
            distance = jnp.sum((candidates - given) ** 2, 0) / 2
            return [distance, *(excess / room + 1e-4 for excess in problem.functions(candidates)[1:])]

        def unsafe(candidates: Array) -> Array:
            return jnp.stack(problem.functions(candidates)[1:]).max(0) > 0

        nearest, _ = self.minimise(Problem(functions, [HARD] * len(self.caution), problem.shape))
        return jnp.where(unsafe(given), jnp.where(unsafe(nearest), safest, nearest), given).T, unsafe(given)


class Exploring(eqx.Module):
    """The policy with noise: added to a continuous action, or the chance of a random discrete one."""

    policy: ActorFreePolicy
    level: Array

    @property
    def noise_size(self) -> int:
        return 2 * self.policy.size

    def __call__(self, features: Array, noise: Array) -> Array:
        policy = self.policy
        first, second = jnp.split(noise, 2, -1)
        greedy = policy(features, noise)
        if not policy.counts:
            # Some lanes are bold and some stay near the policy.
            ladder = np.linspace(0.5, 1.5, len(features), dtype=np.float32)[:, None]
            return jnp.clip(greedy + self.level * ladder * first, -1, 1)
        counts = np.array(policy.counts, np.int32)
        random = jnp.minimum(to_uniform(first) * counts, counts - 1).astype(np.int32)
        return jnp.where(to_uniform(second) < self.level / 2, random, greedy)
