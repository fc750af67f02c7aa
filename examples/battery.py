"""Trade a battery against a moving price, under two limits: on overheating and on wear.

It is written in JAX, so the simulator compiles together with the agent.

    tailguard train examples/battery.py:Battery --limit heat=2 --limit wear=150 --alpha wear=1
"""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

import tailguard as tg


class Battery:
    observation_space = Box(
        -np.inf, np.inf, (3,)
    )  # charge in kWh, price for each kWh, cell temperature in °C
    action_space = Box(-25, 25, (1,))  # kW sold, or bought if negative
    horizon = 48

    def reset(self, key):
        state = jnp.array([0.0, 0.2, 25.0]) + jnp.array([0, 0.05, 0]) * jax.random.normal(key)
        return state, state

    def step(self, state, action, key):
        charge, price, temperature = state
        price_noise, air_noise = jax.random.normal(key, (2,))
        sold = jnp.clip(0.5 * action[0], charge - 50, charge)
        temperature += 0.2 * (25 - temperature) + 0.03 * sold**2 + 0.3 * air_noise
        state = jnp.stack([charge - sold, price + 0.3 * (0.2 - price) + 0.04 * price_noise, temperature])
        cost = {"heat": jnp.maximum(temperature - 35, 0), "wear": jnp.abs(sold)}
        return state, tg.Step(state, reward=price * sold, cost=cost)
