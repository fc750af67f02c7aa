"""A cheap, approximate answer from a good first guess. It gives no bound."""

import jax
import jax.numpy as jnp

from tailguard.core.protocols import Array
from tailguard.solvers.line import bracket
from tailguard.solvers.problem import Problem

_STEPS = 6
_FIRST_STRIDE = 0.25


def improve(problem: Problem, guess: Array) -> Array:
    """Steps against the gradient's sign. A coordinate's stride grows while its sign holds."""
    if len(guess) == 1:
        left, width = bracket(problem, bits=9)
        return left[None] + width / 2

    def step(carry: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
        point, stride, last_sign, best, lowest = carry
        value, pull_back = jax.vjp(lambda x: problem.objective(problem.functions(x)), point)
        sign = jnp.sign(pull_back(jnp.ones_like(value))[0])
        stride = stride * jnp.where(sign * last_sign < 0, 0.5, 1.2)
        best, lowest = jnp.where(value < lowest, point, best), jnp.minimum(value, lowest)
        return (jnp.clip(point - stride * sign, -1, 1), stride, sign, best, lowest), None

    start = (
        guess,
        jnp.full_like(guess, _FIRST_STRIDE),
        jnp.zeros_like(guess),
        guess,
        jnp.full_like(guess[0], jnp.inf),
    )
    return jax.lax.scan(step, start, length=_STEPS)[0][3]
