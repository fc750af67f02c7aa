"""Settings that the agents which learn from replay have in common."""

from typing import Any

import numpy as np

from tailguard.core.settings import AgentSettings, Count, Discount, Positive, Share, Size
from tailguard.core.task import Task


class ReplaySettings(AgentSettings, frozen=True, kw_only=True):
    rollout: Size = 4
    """Steps of each lane between rounds of updates."""
    updates: Size = 8
    """Gradient steps in each round."""
    batch: Size = 128
    width: Size = 32
    gamma: Discount = 0.99
    n_step: Size = 1
    learning_rate: Positive = 3e-3
    tau: Share = 0.02
    """How fast the target networks follow."""
    replay: Count = 1_000_000
    warm_up: Count = 1000
    """Steps of nearly random actions at the start."""

    def floats(self, task: Task) -> dict[str, float]:
        row = 2 * task.feature_size + 2 * task.actions.size + 4 + len(task.limits)
        return {
            "replay": 2 * row * max(self.replay, self.lanes * self.rollout * (self.n_step + 1)),
            "width": 40 * self.width * (self.width + task.feature_size + self.batch),
            "updates and batch": 3 * row * self.updates * self.batch * self.n_step,
        }

    def allowance(self, task: Task) -> np.ndarray:
        """The discounted cost to go of spending each limit evenly over an episode."""
        return task.limit_values * np.float32((1 - self.gamma**task.horizon) / ((1 - self.gamma) * task.horizon))


def replay_defaults(task: Task, steps: int | None) -> dict[str, Any]:
    large = task.feature_size + task.actions.size > 8
    steps = steps or (500_000 if large else 200_000)
    return {
        "steps": steps,
        "width": 128 if large else 32,
        "gamma": min(max(1 - 3 / task.horizon, 0.9), 0.99),
        "replay": min(steps, 1_000_000),
    }
