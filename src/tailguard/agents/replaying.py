"""Settings that the agents which learn from replay have in common."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from tailguard.core.protocols import Array
from tailguard.core.settings import AgentSettings, Count, Discount, Positive, Share, Size
from tailguard.core.task import LONG_EPISODE, Task
from tailguard.nets.mlp import Activation
from tailguard.parts.optimiser import annealed
from tailguard.parts.replay import Buffer

_SMALL_TASK = 8


class ReplaySettings(AgentSettings, frozen=True, kw_only=True):
    rollout: Size = 4
    """Steps of each lane between rounds of updates."""
    updates: Size = 8
    """Gradient steps in each round."""
    batch: Size = 128
    width: Size = 32
    activation: Activation = "relu"
    value_scale: Positive = 1.0
    """Multiplies the reward critics' outputs, so that large values need no large weights."""
    gamma: Discount = 0.99
    cost_gamma: Discount = 0.99
    n_step: Size = 3
    learning_rate: Positive = 3e-3
    tau: Share = 0.02
    """How fast the target networks follow."""
    replay: Count = 1_000_000
    recency: Positive = 1.0
    """A sample's age, as a share of the buffer, is a uniform number to this power."""
    short_start: Annotated[int, Meta(ge=0)] = 0
    """For this many steps, long episodes are abandoned early, so that a fallen robot does not fill replay."""

    def floats(self, task: Task) -> dict[str, float]:
        row = 2 * task.feature_size + 2 * task.actions.size + 4 + len(task.limits)
        return {
            "replay": 2 * row * max(self.replay, self.lanes * self.rollout * (self.n_step + 1)),
            "width": 40 * self.width * (self.width + task.feature_size + self.batch),
            "updates and batch": 3 * row * self.updates * self.batch * self.n_step,
        }

    def buffer(self, task: Task) -> Buffer:
        gammas = np.array([self.gamma] + [self.cost_gamma] * len(task.limits), np.float32)
        return Buffer(task, self.replay, self.lanes, self.rollout, self.n_step, gammas, self.recency)

    def allowance(self, task: Task) -> np.ndarray:
        """The discounted cost to go of spending each limit evenly over an episode."""
        return task.limit_values * np.float32(
            (1 - self.cost_gamma**task.horizon) / ((1 - self.cost_gamma) * task.horizon)
        )

    def rate(self, progress: Array) -> Array:
        return annealed(self.learning_rate, self.learning_rate / 10, progress)


def is_large(task: Task) -> bool:
    return task.feature_size + task.actions.size > _SMALL_TASK


def replay_defaults(task: Task, steps: int | None, chosen: dict[str, Any]) -> dict[str, Any]:
    """A short budget gets fewer lanes and more updates for each step."""
    steps = steps or (
        500_000 if is_large(task) and task.horizon > 250 else 200_000 if task.limits else 100_000
    )
    # With few lanes, one robot that tips over early fills much of replay.
    lanes = int(2 ** np.clip(np.floor(np.log2(steps / task.horizon / 40)), 3 if is_large(task) else 2, 4))
    values: dict[str, Any] = {
        "steps": steps,
        "lanes": lanes,
        "updates": int(np.clip(round(4 * lanes * 25_000 / steps), max(lanes // 2, 1), 4 * lanes)),
        "gamma": min(max(1 - 3 / task.horizon, 0.9), 0.99),
        # Later steps of a longer target hold exploration's costs, which the final policy will not have.
        "n_step": 1 if task.limits else 3,
        "window": int(np.clip(steps / task.horizon / 30, 16, 128)),
        "replay": min(max(steps, 200_000), 1_000_000, 200_000_000 // task.feature_size),
    }
    if is_large(task):
        values |= {
            "width": 96,
            "activation": "normalised-relu",
            "learning_rate": 1e-3,
            "value_scale": 10.0,
            "n_step": 2,
            "recency": 2.0,
        }
        values["updates"] = max(values["updates"], lanes * 3 // 2)
        if task.horizon > LONG_EPISODE:
            # Each lane must still have time for a whole episode.
            spare = steps - chosen.get("lanes", lanes) * task.horizon
            values["short_start"] = max(min(24_000, steps // 2, spare), 0)
    # Cost gets a shorter view than reward. That makes its critic sharper, and keeps a robot from learning
    # that falling over is the surest way to avoid cost.
    cost_gamma = 0.8 if is_large(task) else min(max(1 - 10 / task.horizon, 0.8), 0.99)
    return values | {"cost_gamma": chosen.get("gamma", cost_gamma)}
