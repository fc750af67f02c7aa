"""The estimators and objectives behind policy-gradient steps."""

import jax
import jax.numpy as jnp

from tailguard.core.protocols import Array


def generalised_advantages(errors: Array, decays: Array) -> Array:
    """Âₜ = δₜ + decayₜ·Âₜ₊₁ along the first axis. The decay is γλ, and 0 at an episode's end."""

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = step[0] + step[1] * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, decays), reverse=True)[1]


def clipped_objective(ratio: Array, advantage: Array, epsilon: float) -> Array:
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - epsilon, 1 + epsilon) * advantage)
