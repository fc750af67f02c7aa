"""One variable: a convex function's slope changes sign once, so bracket that place."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array
from tailguard.solvers.problem import Problem, Solution, conclude, weighted

_BITS = 16


def _measure(problem: Problem, points: Array) -> tuple[Any, Any, Array]:
    """The functions' values, the active weights, and the objective's slope."""
    values, slopes = jax.jvp(problem.functions, (points[None],), (jnp.ones_like(points[None]),))
    weights = problem.active(values)
    return values, weights, weighted(weights, slopes)


def bracket(problem: Problem, bits: int) -> tuple[Array, float]:
    """The left end and the width of an interval that holds an optimum."""

    def halve(left: Array, width: Array) -> tuple[Array, None]:
        return jnp.where(_measure(problem, left + width)[2] < 0, left + width, left), None

    widths = 0.5 ** np.arange(bits, dtype=np.float32)
    return jax.lax.scan(halve, jnp.full(problem.shape[1], -1, np.float32), widths)[0], float(widths[-1])


def solve_line(problem: Problem) -> Solution:
    left, width = bracket(problem, _BITS)
    (values, weights, slope), (far_values, far_weights, far_slope) = (_measure(problem, x) for x in (left, left + width))
    broken, far_broken = (sum(g > 0 for g in problem.split(each)[1]) for each in (values, far_values))
    # At a constraint's edge take the end that meets it. Elsewhere take the end that is downhill.
    far = jnp.where(broken == far_broken, far_slope < 0, far_broken < broken)
    # The tangent at the chosen end lies below the objective on the whole bracket.
    gap = width * jnp.where(far, far_slope, -slope)
    # The mixture of the two ends whose slope is zero gives the multipliers.
    share = jnp.clip(-slope / jnp.maximum(far_slope - slope, 1e-30), 0, 1)
    mixed = [near + share * (other - near) for near, other in zip(weights, far_weights, strict=True)]
    chosen = [jnp.where(far, other, near) for near, other in zip(values, far_values, strict=True)]
    return conclude(problem, jnp.where(far, left + width, left)[None], chosen, mixed, gap)
