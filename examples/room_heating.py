"""Heat a room with as little energy as possible, without letting it get cold.

One episode is a day in half hours. Cost is degree-hours below 20 °C.

    tailguard train examples/room_heating.py:Room --limit 1
"""

import gymnasium as gym
import numpy as np


class Room(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))  # inside and outside, °C
    action_space = gym.spaces.Box(0, 6, (1,))  # heater, kW

    def __init__(self, loss=0.2):
        self.loss = loss  # kW for each degree between inside and outside

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.inside, self.outside = self.np_random.uniform(20.5, 22), self.np_random.uniform(2, 10)
        return np.array([self.inside, self.outside], np.float32), {}

    def step(self, action):
        power, (draught, weather) = float(action[0]), self.np_random.normal(size=2)
        self.inside += 0.25 * (power - self.loss * (self.inside - self.outside)) + 0.15 * draught
        self.outside += 0.05 * (6 - self.outside) + 0.3 * weather
        self.time += 1
        observation = np.array([self.inside, self.outside], np.float32)
        return observation, -0.5 * power, False, self.time == 48, {"cost": 0.5 * max(20 - self.inside, 0)}


def thermostat(observation):
    """A plain proportional controller, for `tailguard certify`."""
    return [2.8 + 3 * (20.1 - observation[0])]
