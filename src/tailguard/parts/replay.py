"""A replay buffer that keeps each lane in order, so that it can give multi-step returns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array, Batch
from tailguard.core.randomness import to_normal
from tailguard.core.task import Task


class Replay(NamedTuple):
    table: Array
    """[row, lane, column]: one array, so that a sample is one gather."""
    written: Array


class Sample(NamedTuple):
    observation: Array
    action: Array
    signals: Array
    """Discounted sums over the steps taken: the reward, then each limited cost."""
    next_observation: Array
    discounts: Array
    """What each value after those steps counts for: 0 after a termination, but not after a time limit."""
    place: Array
    """The flat index of the last step."""


class Buffer:
    def __init__(
        self,
        task: Task,
        capacity: int,
        lanes: int,
        rollout: int,
        steps: int,
        gammas: Array,
        recency: float = 1,
    ) -> None:
        """`gammas` has a discount for the reward, and then one for each limited cost."""
        self.task, self.lanes, self.steps, self.gammas = task, lanes, steps, gammas
        self.recency = recency
        self.rows = max(capacity // (lanes * rollout), steps + 1) * rollout
        self.cuts = np.cumsum(
            [task.feature_size, task.actions.size, task.feature_size, 1, 1, 1, 1 + len(task.limits)]
        )

    def init(self) -> Replay:
        return Replay(np.zeros((self.rows, self.lanes, self.cuts[-1]), np.float32), np.int32(0))

    def add(self, replay: Replay, batch: Batch) -> Replay:
        # With the time in its features, a policy can tell that nothing follows the last step.
        final = batch.done if self.task.memory else batch.terminated
        flags = jnp.stack([final, batch.done, batch.time, batch.reward], -1)
        columns = [batch.observation, batch.action, batch.next_observation, flags]
        block = jnp.concatenate([*columns, batch.cost[..., : len(self.task.limits)]], -1, dtype=np.float32)
        table = jax.lax.dynamic_update_slice_in_dim(replay.table, block, replay.written % self.rows, 0)
        return Replay(table, replay.written + len(block))

    def draw(self, replay: Replay, key: Array, count: int, size: int, noises: int) -> tuple[Sample, Array]:
        """`count` samples of `size` steps, each with `noises` rows of normal noise."""
        words = jax.random.bits(key, (count, 1 + noises, size), np.uint32)
        stored = (jnp.minimum(replay.written, self.rows) * self.lanes).astype(np.uint32)
        places = (words[:, 0] % stored).astype(np.int32).ravel()
        if self.recency != 1:
            ages = (stored * (places / stored) ** self.recency).astype(np.int32)
            places = (replay.written % self.rows * self.lanes - 1 - ages) % stored.astype(np.int32)
        flat = self.sample(replay, places)
        return jax.tree.map(lambda x: x.reshape(count, size, *x.shape[1:]), flat), to_normal(words[:, 1:])

    def sample(self, replay: Replay, places: Array) -> Sample:
        table = replay.table.reshape(self.rows * self.lanes, -1)
        following = (places + self.lanes * np.arange(self.steps)[:, None]) % len(table)
        final, done, time, signals = jnp.split(table[following, self.cuts[2] :], [1, 2, 3], -1)
        # A run of steps stops at an episode's end, at the newest row, and where a resumed run began anew.
        newest = following // self.lanes == (replay.written - 1) % self.rows
        going = (done[:-1, :, 0] == 0) & ~newest[:-1] & (time[1:, :, 0] == time[:-1, :, 0] + 1)
        taken = [jnp.ones(len(places), bool)]
        for more in going:
            taken.append(taken[-1] & more)
        included = jnp.stack(taken)
        count = included.sum(0, dtype=np.int32)
        weights = included[..., None] * self.gammas ** np.arange(self.steps, dtype=np.float32)[:, None, None]
        last = (places + self.lanes * (count - 1)) % len(table)
        observation, action = jnp.split(table[places, : self.cuts[1]], self.cuts[:1], -1)
        return Sample(
            observation,
            action.astype(self.task.actions.dtype),
            jnp.sum(weights * signals, 0),
            table[last, self.cuts[1] : self.cuts[2]],
            self.gammas * jnp.min(jnp.where(included[..., None], weights * (1 - final), 1), 0),
            last,
        )
