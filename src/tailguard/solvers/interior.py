"""Any number of variables: a primal-dual interior-point method with Newton steps.

Each inequality has a positive slack and a positive multiplier, and their products are driven to zero
together. The inequalities are, in order: x ≥ −1, x ≤ 1, each function under its ceiling (t for an
objective, its violation v for a constraint), and v ≥ 0, whose multiplier is κ − λ.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array
from tailguard.solvers.problem import Problem, Solution, conclude, weighted

_MOST_STEPS = 40
_TOLERANCE = 1e-5
_TO_BOUNDARY = 0.99
_LARGE_BATCH = 16


class _Iterate(NamedTuple):
    point: Array
    slacks: Array
    duals: Array
    centring: Array


class _Best(NamedTuple):
    point: Array
    values: Array
    weights: Array
    gap: Array


def _eliminate(matrix: Array, right: Array) -> Array:
    """Gauss–Jordan elimination. A quasi-definite matrix needs no pivoting, so this batches well."""
    rows = np.arange(len(right), dtype=np.uint32)[:, None, None]

    def clear(index: Array, system: Array) -> Array:
        row, column = (jax.lax.dynamic_slice_in_dim(system, index, 1, axis) for axis in (0, 1))
        row = row / jax.lax.dynamic_slice_in_dim(row, index, 1, 1)
        return jnp.where(rows == index, row, system - column * row)

    system = jnp.concatenate([matrix, right[:, None]], 1)
    return jax.lax.scan(lambda system, index: (clear(index, system), None), system, rows.ravel())[0][
        :, len(right)
    ]


def _longest(values: Array, changes: Array) -> Array:
    return 1 / jnp.maximum(1, jnp.max(-changes / values, 0) / _TO_BOUNDARY)


def _measure(problem: Problem, point: Array) -> tuple[Array, Array]:
    values = problem.functions(point)
    rows = [jax.grad(lambda x, i=i: problem.functions(x)[i].sum())(point) for i in range(len(values))]
    return jnp.stack(values), jnp.stack(rows)


def _hessian(problem: Problem, point: Array, weights: Array) -> Array:
    if problem.hessian:
        return problem.hessian(point, weights)
    n, batch = problem.shape
    times = jax.linearize(jax.grad(lambda x: weighted(weights, problem.functions(x)).sum()), point)[1]
    directions = jnp.broadcast_to(np.eye(n, dtype=np.float32)[..., None], (n, n, batch))
    # Vectorising over directions saves calls, but in a large batch its transposes cost far more.
    if isinstance(batch, int) and batch >= _LARGE_BATCH:
        return jax.lax.map(times, directions)
    return jax.vmap(times)(directions)


def _newton(problem: Problem, at: _Iterate, values: Array, jacobian: Array, least: Array) -> _Iterate:
    (n, batch), m = problem.shape, len(values)
    count, cuts = m - len(problem.penalties), [n, 2 * n, 2 * n + m]
    low, high, under, violation = jnp.split(at.slacks, cuts)
    low_dual, high_dual, weights, unused = jnp.split(at.duals, cuts)
    target = jnp.maximum(at.centring * jnp.mean(at.slacks * at.duals, 0), least)

    gradient, identity = weighted(weights, jacobian), np.eye(n, dtype=np.float32)[..., None]
    hessian = _hessian(problem, at.point, weights)
    hessian += identity * (low_dual / low + high_dual / high)
    no_objective = jnp.zeros((count, batch))
    softness = under / weights + jnp.concatenate([no_objective, violation / unused])
    miss = (
        jnp.concatenate([no_objective + values[:count].max(0), target / unused]) - values - target / weights
    )
    # One objective keeps the weight 1. Several need a row for t, which keeps their weights' sum at 1.
    skip = int(count == 1)
    corner = -np.eye(m - skip, dtype=np.float32)[..., None] * softness[skip:]
    top = jnp.concatenate([hessian, jacobian[skip:].swapaxes(0, 1)], 1)
    matrix = jnp.concatenate([top, jnp.concatenate([jacobian[skip:], corner], 1)])
    right = jnp.concatenate([target / low - target / high - gradient, miss[skip:]])
    if count > 1:
        border = np.zeros((n + m + 1, n + m + 1, 1), np.float32)
        border[-1, n : n + count] = border[n : n + count, -1] = -1
        matrix, right = jnp.pad(matrix, ((0, 1), (0, 1), (0, 0))) + border, jnp.pad(right, ((0, 1), (0, 0)))
    step = _eliminate(matrix, right)
    move, reweigh = step[:n], jnp.pad(step[n : n + m - skip], ((skip, 0), (0, 0)))

    (box, rest), (box_dual, rest_dual) = jnp.split(at.slacks, [2 * n]), jnp.split(at.duals, [2 * n])
    box_move, rest_dual_move = jnp.concatenate([move, -move]), jnp.concatenate([reweigh, -reweigh[count:]])
    slack_move = jnp.concatenate([box_move, (target - rest * rest_dual_move) / rest_dual - rest])
    dual_move = jnp.concatenate([(target - box_dual * box_move) / box - box_dual, rest_dual_move])

    # Shorten the step where the functions curve up much faster than Newton's model says.
    length, dual_length = _longest(at.slacks, slack_move), _longest(at.duals, dual_move)
    bend = (
        weighted(weights, problem.functions(at.point + length * move))
        - weighted(weights, values)
        - length * jnp.sum(gradient * move, 0)
    )
    hessian_times_move = right[:n] - weighted(reweigh, jacobian)
    allowed = 0.8 * length * jnp.sum(move * hessian_times_move, 0)
    allowed += 1e-6 * weighted(weights, 1 + jnp.abs(values))
    length *= jnp.where(bend <= allowed, 1, 0.6 * allowed / bend)
    return _Iterate(
        jnp.clip(at.point + length * move, -1, 1),
        at.slacks + length * slack_move,
        at.duals + dual_length * dual_move,
        jnp.clip((1 - jnp.minimum(length, dual_length)) ** 2, 0.03, 0.5),
    )


def _gap(problem: Problem, point: Array, values: Array, weights: Array, jacobian: Array) -> Array:
    """The weighted sum lies below the objective, and its tangent plane below that: minimise the plane."""
    gradient, shifted = (
        weighted(weights, jacobian),
        jnp.concatenate(
            [(objectives := problem.split(values)[0]) - objectives.max(0), problem.split(values)[1]]
        ),
    )
    return (
        problem.objective(shifted)
        - weighted(weights, shifted)
        + jnp.sum(gradient * point + jnp.abs(gradient), 0)
    )


def solve_interior(problem: Problem) -> Solution:
    n, batch = problem.shape
    penalties = jnp.asarray(problem.penalties, np.float32).reshape(-1, 1)
    centre = jnp.zeros(problem.shape)
    values, jacobian = _measure(problem, centre)
    m, count = len(values), len(values) - len(penalties)
    # Start with multipliers that balance the objective's pull, and with every product equal.
    steepness = jnp.abs(jacobian).mean(1) + 1e-4
    pull = steepness[:count].max(0)
    multipliers = jnp.minimum(penalties / 2, pull / steepness[count:])
    product = pull + jnp.sum(multipliers * jnp.abs(values[count:]), 0) / n
    first = [jnp.broadcast_to(product, (2 * n, batch)), jnp.full((count, batch), 1 / count)]
    duals = jnp.concatenate([*first, multipliers, penalties - multipliers])
    start = _Iterate(centre, product / duals, duals, jnp.full(batch, 0.1, np.float32))

    def tolerance(best: _Best) -> Array:
        return _TOLERANCE * (0.1 + 0.1 * weighted(best.weights, jnp.abs(best.values)) + pull)

    def judged(at: _Iterate, values: Array, jacobian: Array) -> _Best:
        mix, multipliers = problem.split(at.duals[2 * n : 2 * n + m])
        weights = jnp.concatenate([mix / mix.sum(0), jnp.minimum(multipliers, penalties)])
        return _Best(at.point, values, weights, _gap(problem, at.point, values, weights, jacobian))

    def unfinished(carry: tuple[Any, ...]) -> Array:
        steps, *_, best = carry
        return (steps < _MOST_STEPS) & jnp.any(best.gap > tolerance(best))

    def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        steps, at, values, jacobian, best = carry
        at = _newton(problem, at, values, jacobian, tolerance(best) / (4 * (n + m)))
        values, jacobian = _measure(problem, at.point)
        here = judged(at, values, jacobian)
        # A finished problem keeps its answer, so that the rest of its batch cannot change it.
        better = (here.gap < best.gap) & (best.gap > tolerance(best))
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), here, best)
        return steps + 1, at, values, jacobian, best

    unknown = _Best(centre, values, jnp.zeros_like(values), jnp.full(batch, np.inf, np.float32))
    best = jax.lax.while_loop(unfinished, advance, (jnp.int32(0), start, values, jacobian, unknown))[-1]
    return conclude(problem, *best)
