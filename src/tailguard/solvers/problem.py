"""The problem that every solver takes, and the answer that it gives.

A `Problem` is a batch: the last axis of every array runs over independent problems.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import jax.numpy as jnp

from tailguard.core.protocols import Array

HARD = 1e4
"""A penalty that acts as a hard constraint on functions of order one.

Where no point is feasible, the answer is the point of least violation."""

_ROUNDING = 1e-6
_ACCEPTED_GAP = 1e-3


def weighted(weights: Any, rows: Any) -> Array:
    """Σ wᵢ·rowᵢ, written out: the terms are few, and XLA fuses additions better than reductions."""
    return reduce(add, [weight * row for weight, row in zip(weights, rows, strict=True)])


class Problem(NamedTuple):
    """Minimise maxᵢ fᵢ(x) + Σⱼ κⱼ·max(0, gⱼ(x)) over the box [-1, 1]ⁿ. All are smooth and convex."""

    functions: Callable[[Array], list[Array]]
    """From points [n, batch] to the list of every fᵢ, followed by every gⱼ."""
    penalties: Sequence[Array]
    shape: tuple[int, int]
    """n, and the batch's size."""
    hessian: Callable[[Array, Array], Array] | None = None
    """From points and weights to the Hessian of the weighted sum, where there is a quicker way than JAX's."""

    def split(self, values: Any) -> tuple[Any, Any]:
        count = len(values) - len(self.penalties)
        return values[:count], values[count:]

    def objective(self, values: Any) -> Array:
        objectives, constraints = self.split(values)
        terms = [
            penalty * jnp.maximum(value, 0)
            for penalty, value in zip(self.penalties, constraints, strict=True)
        ]
        return sum(terms, reduce(jnp.maximum, objectives))

    def active(self, values: Any) -> list[Array]:
        """Weights on the functions whose weighted gradient is a subgradient of the objective."""
        objectives, constraints = self.split(values)
        weights, top = [1.0], objectives[0]
        for value in objectives[1:]:
            weights, top = (
                [*(w * (value <= top) for w in weights), 1.0 * (value > top)],
                jnp.maximum(top, value),
            )
        return weights + [
            jnp.where(g > 0, penalty, 0) for penalty, g in zip(self.penalties, constraints, strict=True)
        ]


class Status(IntEnum):
    OPTIMAL = 0
    VIOLATED = 1
    """Optimal with its penalties, but a constraint is broken."""
    UNFINISHED = 2


class Solution(NamedTuple):
    point: Array
    objective: Array
    multipliers: list[Array]
    violations: list[Array]
    gap: Array
    """An upper bound on `objective` minus the optimum."""
    status: Array


def conclude(problem: Problem, point: Array, values: Any, weights: Any, gap: Array) -> Solution:
    objective = problem.objective(values)
    violations = [jnp.maximum(value, 0) for value in problem.split(values)[1]]
    # The values are float32, so the bound allows for their rounding.
    gap = jnp.maximum(gap, 0) + _ROUNDING * weighted(weights, [1 + jnp.abs(value) for value in values])
    finished = jnp.where(sum(violations) > 0, Status.VIOLATED, Status.OPTIMAL)
    status = jnp.where(gap <= _ACCEPTED_GAP * (1 + jnp.abs(objective)), finished, Status.UNFINISHED)
    return Solution(point, objective, list(problem.split(weights)[1]), violations, gap, status)
