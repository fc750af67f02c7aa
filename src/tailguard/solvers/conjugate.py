"""Conjugate gradients: a linear solve that needs only products with the matrix."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from tailguard.core.protocols import Array


def conjugate_gradients(times: Callable[[Array], Array], right: Array, steps: int) -> Array:
    """Unlike JAX's own, this traces `times` once, which halves the time to compile."""

    def step(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        solution, residual, direction = carry
        product, size = times(direction), residual @ residual
        length = size / jnp.maximum(direction @ product, 1e-30)
        residual = residual - length * product
        return (
            solution + length * direction,
            residual,
            residual + residual @ residual / jnp.maximum(size, 1e-30) * direction,
        )

    return jax.lax.fori_loop(0, steps, step, (jnp.zeros_like(right), right, right))[0]
