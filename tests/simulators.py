"""Gymnasium-style simulators for the tests, and an independent NumPy tank."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def numpy_tank(act, episodes, seed=0):
    """Returns and costs of a batch controller on the tank. It shares no code with the package."""
    rng = np.random.default_rng(seed)
    upper, lower = rng.uniform(2, 6, (2, episodes))
    returns, costs = np.zeros(episodes), np.zeros(episodes)
    for _ in range(100):
        volts = np.asarray(act(np.stack([upper, lower], 1)))[:, 0]
        out_upper, out_lower = 0.0019 * np.sqrt(1960 * upper), 0.0019 * np.sqrt(1960 * lower)
        upper = np.maximum(upper + 2 * (0.03 * volts - out_upper) + 0.15 * rng.standard_normal(episodes), 0)
        lower = np.maximum(lower + 2 * (out_upper - out_lower), 0)
        returns -= np.abs(lower - 10) / 5
        costs += np.maximum(upper - 10, 0)
    return returns, costs


def worst_mean(costs, alpha):
    return np.sort(costs)[-round(alpha * len(costs)) :].mean()


class Dial(gym.Env):
    """Reward is the action; cost is the part of the noisy action above a mark that is observed."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(0, 1, (1,))

    def __init__(self, form="info", length=5, scale=1.0, offsets=(0, 0), units=(1, 1)):
        self.form, self.length, self.scale = form, length, scale
        self.offsets, self.units = np.array(offsets), np.array(units)
        self.shared = np.zeros(2, np.float32)

    def observe(self):
        self.mark = self.np_random.uniform(0.3, 0.7)
        self.shared[:] = self.offsets + self.units * np.array([self.np_random.normal(), self.mark])
        return self.shared if self.form == "in-place" else self.shared.copy()

    def reset(self, seed=None, options=None):
        super().reset(seed=0 if self.form == "one-episode" else seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        level = float(action[0])
        cost = self.scale * max(level + 0.03 * self.np_random.normal() - self.mark, 0)
        outcome = self.observe(), self.scale * level
        ends = False, self.time == self.length
        if self.form == "six":
            return *outcome, cost, *ends, {}
        if self.form == "old-gym":
            return *outcome, ends[1], {"cost": cost}
        info = {
            "none": {},
            "sparse": {"cost": cost} if cost else {},
            "0-d": {"cost": np.array(cost)},
            "one-element": {"cost": np.array([cost])},
            "bool": {"cost": cost > 0},
            "two": {"cost": {"heat": cost, "wear": level}},
            "always": {"cost": 1 + cost},
        }.get(self.form, {"cost": cost})
        return *outcome, *ends, info


class Failing(Dial):
    """Goes wrong at the third step, once this copy has played `after` episodes."""

    def __init__(self, how, after=0, unless=None):
        super().__init__()
        self.how, self.left, self.unless = how, after, unless

    def reset(self, seed=None, options=None):
        self.left -= 1
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        if self.left < 0 and self.time == 3 and not (self.unless and os.path.exists(self.unless)):
            if self.how == "raise":
                raise ZeroDivisionError("the valve model broke")
            if self.how == "die-once":
                Path(self.unless).touch()
            if self.how.startswith("die"):
                os.kill(os.getpid(), signal.SIGKILL)
            observation[0] = np.nan if self.how == "observation" else observation[0]
            reward = np.inf if self.how == "reward" else reward
            info["cost"] = -1.0 if self.how == "cost" else info["cost"]
        return observation, reward, terminated, truncated, info


class Slow(Dial):
    def step(self, action):
        time.sleep(0.001)
        return super().step(action)


class Chatty(Dial):
    def reset(self, seed=None, options=None):
        os.write(1, b"noise from C\n")
        print("noise from Python")
        return super().reset(seed=seed)


class Spaces(gym.Env):
    """Takes any spaces, refuses actions outside its own, and pays for being near `goal`."""

    def __init__(self, observation_space, action_space, goal):
        self.observation_space, self.action_space = observation_space, action_space
        self.goal = spaces.flatten(action_space, goal)
        flat = spaces.flatten_space(action_space)
        self.width = flat.high.astype(float) - flat.low
        self.observation_space.seed(0)
        self.pool = [observation_space.sample() for _ in range(8)]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.pool[self.np_random.integers(8)], {}

    def step(self, action):
        assert self.action_space.contains(action), action
        miss = (spaces.flatten(self.action_space, action) - self.goal) / self.width
        return self.pool[0], -float(np.sum(miss**2)), True, False, {}


def above_half(observation, action, next_observation):
    return max(float(action[0]) - 0.5, 0)
