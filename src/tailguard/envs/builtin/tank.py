"""Two tanks in series: hold the lower one at 10 cm without letting the upper one pass 10 cm."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from tailguard.core.protocols import Array, Step


class Tank:
    observation_space = Box(0, np.inf, (2,))
    action_space = Box(0, 10, (1,))
    horizon = 100

    def reset(self, key: Array) -> tuple[Array, Array]:
        levels = jax.random.uniform(key, (2,), minval=2, maxval=6)
        return levels, levels

    def step(self, levels: Array, voltage: Array, key: Array) -> tuple[Array, Step]:
        outflow = 0.0019 * jnp.sqrt(1960 * levels)
        upper = jnp.maximum(
            levels[0] + 2 * (0.03 * voltage[0] - outflow[0]) + 0.15 * jax.random.normal(key), 0
        )
        lower = jnp.maximum(levels[1] + 2 * (outflow[0] - outflow[1]), 0)
        levels = jnp.stack([upper, lower])
        return levels, Step(levels, reward=-jnp.abs(lower - 10) / 5, cost=jnp.maximum(upper - 10, 0))
