"""Pendulum and cart-pole, with the dynamics of Gymnasium's Pendulum-v1 and CartPole-v1."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from tailguard.core.protocols import Array, Step


class Pendulum:
    observation_space = Box(np.array([-1, -1, -8], np.float32), np.array([1, 1, 8], np.float32))
    action_space = Box(-2, 2, (1,))
    horizon = 200

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (2,), minval=-1, maxval=1) * np.array([math.pi, 1], np.float32)
        return state, self._observe(state)

    def step(self, state: Array, torque: Array, key: Array) -> tuple[Array, Step]:
        angle, speed = state
        from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
        reward = -(from_upright**2 + 0.1 * speed**2 + 0.001 * torque[0] ** 2)
        speed = jnp.clip(speed + 0.05 * (15 * jnp.sin(angle) + 3 * torque[0]), -8, 8)
        state = jnp.stack([angle + 0.05 * speed, speed])
        return state, Step(self._observe(state), reward)

    def _observe(self, state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])


class CartPole:
    observation_space = Box(-np.inf, np.inf, (4,))
    action_space: Discrete = Discrete(2)
    horizon = 500

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Step]:
        _, velocity, angle, spin = state
        pole_mass, total_mass, half_length = 0.1, 1.1, 0.5
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = (20.0 * action - 10 + pole_mass * half_length * spin**2 * sin) / total_mass
        swing = (9.8 * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos**2 / total_mass))
        acceleration = push - pole_mass * half_length * swing * cos / total_mass
        state = state + 0.02 * jnp.stack([velocity, acceleration, spin, swing])
        fell = (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > math.radians(12))
        return state, Step(state, reward=1.0, terminated=fell)
