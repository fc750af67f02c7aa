"""Three plants that played no part in choosing the defaults, each with a controller that knows its model.

Every plant is written once, on arrays, and wrapped as a plain Gymnasium environment. A `rule` takes one
number, its boldness, which the benchmark tunes to the limit.
"""

import gymnasium as gym
import numpy as np


class Plant(gym.Env):
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.state = 0, self.start(self.np_random, ())
        return np.array(self.state, np.float32), {}

    def step(self, action):
        self.state, reward, cost = self.move(self.state, action.astype(float), self.np_random.normal(size=2))
        self.time += 1
        return (
            np.array(self.state, np.float32),
            float(reward),
            False,
            self.time == self.length,
            {"cost": cost},
        )

    def play(self, controller, episodes=20_000):
        """Returns and costs of `controller(state)`, where states and actions are [component, episode]."""
        rng = np.random.default_rng(0)
        state, returns, costs = self.start(rng, episodes), 0, 0
        low, high = self.action_space.low[:, None], self.action_space.high[:, None]
        for _ in range(self.length):
            action = np.clip(controller(np.array(state)), low, high)
            state, reward, cost = self.move(state, action, rng.normal(size=(2, episodes)))
            returns, costs = returns + reward, costs + cost
        return returns, costs


class Compressor(Plant):
    """Output grows with pressure, in pascals. Each step above 800 kPa costs 1."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (2,)), gym.spaces.Box(0, 3000, (1,))
    length, limit, alpha, boldness = 60, 3.0, 0.1, (7e5, 8.5e5)

    def start(self, rng, size):
        return rng.uniform(4e5, 6e5, size), rng.uniform(0.08, 0.12, size)

    def move(self, state, action, noise):
        pressure, draw = state
        pressure = pressure * (1 - draw) + 50 * action[0] + 8e3 * noise[0]
        return (
            (pressure, 0.1 + 0.9 * (draw - 0.1) + 0.004 * noise[1]),
            pressure * 1e-2,
            1.0 * (pressure > 8e5),
        )

    def rule(self, state, target):
        return [(target - state[0] * (1 - state[1])) / 50]


class Dosing(Plant):
    """A drug works better at higher concentration, in mol/l, and harms by the square of any excess."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Box(0, 2e-3, (1,))
    length, limit, alpha, boldness = 24, 2e-7, 0.05, (3e-3, 5e-3)

    def start(self, rng, size):
        return (rng.uniform(0, 1e-3, size),)

    def move(self, state, action, noise):
        level = np.maximum(0.75 * state[0] + action[0] + 2e-4 * noise[0], 0)
        return (level,), 0.01 * level / (level + 4e-3), np.maximum(level - 4e-3, 0) ** 2

    def rule(self, state, target):
        return [target - 0.75 * state[0]]


class Servers(Plant):
    """Two racks, of unlike speed, share one cooling loop. Cost is kilojoules of heat above its capacity."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Box(0, 100, (2,))
    length, limit, alpha, boldness = 200, 4000.0, 0.2, (60, 80)

    def start(self, rng, size):
        return rng.uniform(30, 50, size), rng.uniform(15, 25, size)

    def move(self, state, action, noise):
        coolant, air = state
        coolant = coolant + 0.3 * (air - coolant) + 0.1 * action[0] + 0.15 * action[1] + noise[0]
        work = 3 * np.log1p(action[0] / 50) + 4 * np.log1p(action[1] / 50)
        return (coolant, air + 0.05 * (20 - air) + 0.5 * noise[1]), work, 100 * np.maximum(coolant - 70, 0)

    def rule(self, state, target):
        room = target - state[0] - 0.3 * (state[1] - state[0])
        # The split at which a unit of heat earns the same in both racks.
        first = np.clip((room + 12.5) * 30 / 7 - 50, 0, 100)
        return [first, (room - 0.1 * first) / 0.15]


PLANTS = [Compressor, Dosing, Servers]
