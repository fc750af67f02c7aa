"""One variable: a convex function's slope changes sign once, so bracket that place."""

from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array
from tailguard.solvers.problem import Problem, Solution, conclude, weighted

_BITS = 18
_FEW_PROBLEMS = 4


def _measure(problem: Problem, points: Array) -> tuple[Any, Any, Array]:
    """The functions' values, the active weights, and the objective's slope."""
    values, slopes = jax.jvp(problem.functions, (points[None],), (jnp.ones_like(points[None]),))
    weights = problem.active(values)
    return values, weights, weighted(weights, slopes)


def bracket(problem: Problem, bits: int) -> tuple[Array, float]:
    """The left end and the width of an interval that holds an optimum.

    A large batch is quickest with one probe in each round. For a few problems the cost is in the number of
    operations, not their size, so three rounds probe many places. Both end in the same interval.
    """
    batch = problem.shape[1]
    bits_a_round = 1 if isinstance(batch, int) and batch > _FEW_PROBLEMS else bits // 3
    places = np.arange(1, 2**bits_a_round, dtype=np.float32)[:, None]

    def narrow(left: Array, width: Array) -> tuple[Array, None]:
        if bits_a_round == 1:
            return jnp.where(_measure(problem, left + width)[2] < 0, left + width, left), None
        slopes = jax.vmap(lambda points: _measure(problem, points)[2])(left + width * places)
        return left + width * jnp.sum(slopes < 0, 0, dtype=np.float32), None

    widths = 2 * 0.5 ** np.arange(bits_a_round, bits + 1, bits_a_round, dtype=np.float32)
    return jax.lax.scan(narrow, jnp.full(batch, -1, np.float32), widths)[0], float(widths[-1])


def solve_line(problem: Problem) -> Solution:
    left, width = bracket(problem, _BITS)
    ends = jax.vmap(lambda points: _measure(problem, points))(left + np.array([[0], [width]], np.float32))
    (values, weights, slope), (far_values, far_weights, far_slope) = (
        jax.tree.map(itemgetter(i), ends) for i in (0, 1)
    )
    broken, far_broken = (sum(g > 0 for g in problem.split(each)[1]) for each in (values, far_values))
    # At a constraint's edge take the end that meets it. Elsewhere take the end that is downhill.
    far = (far_broken < broken) | ((broken == far_broken) & (far_slope < 0))
    # The tangent at the chosen end lies below the objective on the whole bracket.
    gap = width * jnp.where(far, far_slope, -slope)
    # The mixture of the two ends whose slope is zero gives the multipliers.
    share = jnp.clip(-slope / jnp.maximum(far_slope - slope, 1e-30), 0, 1)
    mixed = [near + share * (other - near) for near, other in zip(weights, far_weights, strict=True)]
    chosen = [jnp.where(far, other, near) for near, other in zip(values, far_values, strict=True)]
    return conclude(problem, jnp.where(far, left + width, left)[None], chosen, mixed, gap)
