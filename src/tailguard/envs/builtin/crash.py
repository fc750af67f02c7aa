"""Drive far on a road whose grip drifts. Speed near the grip risks a crash, which costs 100."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from tailguard.core.protocols import Array, Step


class Crash:
    observation_space = Box(0, np.inf, (2,))
    action_space = Box(-1, 1, (1,))
    horizon = 50

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jnp.stack([0.5, jax.random.uniform(key, minval=1.5, maxval=2.5)])
        return state, state

    def step(self, state: Array, throttle: Array, key: Array) -> tuple[Array, Step]:
        skid, drift = jax.random.uniform(key, (2,))
        speed = jnp.clip(state[0] + 0.3 * throttle[0], 0, 3)
        crashed = skid < jax.nn.sigmoid((speed - state[1]) / 0.1)
        grip = 2 + 0.9 * (state[1] - 2) + 0.4 * (drift - 0.5)
        state = jnp.stack([speed, grip])
        return state, Step(state, jnp.where(crashed, 0, speed), cost=100.0 * crashed, terminated=crashed)
