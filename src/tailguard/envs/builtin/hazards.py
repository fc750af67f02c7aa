"""A noisy point steers to a goal. Each step inside one of three discs costs 1."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from tailguard.core.protocols import Array, Step

GOAL = np.array([1.0, 0.0], np.float32)
CENTRES = np.array([[-0.3, 0.15], [0.4, -0.1], [0.1, 0.9]], np.float32)
RADII = np.array([0.35, 0.25, 0.25], np.float32)


class Hazards:
    observation_space = Box(-1.5, 1.5, (2,))
    action_space = Box(-1, 1, (2,))
    horizon = 50

    def reset(self, key: Array) -> tuple[Array, Array]:
        offset = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        position = np.array([-1.1, 0], np.float32) + np.array([0.1, 0.3], np.float32) * offset
        return position, position

    def step(self, position: Array, velocity: Array, key: Array) -> tuple[Array, Step]:
        velocity = velocity / jnp.maximum(jnp.linalg.norm(velocity), 1)
        position = jnp.clip(position + 0.1 * velocity + 0.02 * jax.random.normal(key, (2,)), -1.5, 1.5)
        inside = jnp.any(jnp.linalg.norm(position - CENTRES, axis=1) < RADII)
        return position, Step(position, reward=-jnp.linalg.norm(position - GOAL), cost=inside)
