"""What an agent may know about the problem that it is solving."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tailguard.core.codecs import ActionCodec, ObservationCodec
from tailguard.core.limits import Limit

LONG_EPISODE = 300
"""Beyond this horizon, the default discount sees less than a third of an episode ahead."""


@dataclass(frozen=True, eq=False)
class Task:
    observation_space: Any
    action_space: Any
    horizon: int
    cost_names: tuple[str, ...] = ()
    """The columns of every cost vector. Those with a limit come first, in the order of `limits`."""
    limits: tuple[Limit, ...] = ()
    compiled: bool = True
    memory: bool = False
    """Whether the policy also sees the episode's cost and time so far."""

    @cached_property
    def observations(self) -> ObservationCodec:
        return ObservationCodec(self.observation_space)

    @cached_property
    def actions(self) -> ActionCodec:
        return ActionCodec(self.action_space)

    @property
    def feature_size(self) -> int:
        return self.observations.size + (len(self.limits) + 1 if self.memory else 0)

    @property
    def limit_values(self) -> np.ndarray:
        return np.array([each.limit for each in self.limits], np.float32)

    @property
    def alphas(self) -> np.ndarray:
        return np.array([each.alpha for each in self.limits], np.float32)

    def history(self, spent: Any, time: Any, xp: Any = np) -> Any:
        """The share of each limit that the episode has spent, and the share of its time."""
        limits = self.limit_values
        share = spent[..., : len(limits)] / np.maximum(limits, np.float32(1e-20))
        return xp.concatenate([xp.minimum(share, 3), time[..., None] / self.horizon], -1).astype(np.float32)

    def features(self, observations: Any, spent: Any, time: Any, xp: Any = np) -> Any:
        """What the policy sees."""
        return (
            xp.concatenate([observations, self.history(spent, time, xp)], -1) if self.memory else observations
        )
