"""Scales learned from the data, so that no unit of the user's matters."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array, Batch
from tailguard.core.task import Task

_CLIP = 10.0


class Moments(NamedTuple):
    count: Array
    mean: Array
    variance: Array

    @staticmethod
    def empty(size: int) -> Moments:
        return Moments(*(np.zeros(size, np.float32) for _ in range(3)))

    def updated(self, values: Array, weights: Array) -> Moments:
        """Takes in rows of `values`, where `weights` (which broadcasts to them) is 1."""
        axes = tuple(range(values.ndim - 1))
        weights = jnp.broadcast_to(weights, values.shape)
        # Sums are taken about a point among the values, so a large offset costs no precision.
        origin = jnp.where(self.count > 0, self.mean, values[(0,) * len(axes)])
        offsets, count = jnp.where(weights, values - origin, 0), self.count + weights.sum(axes)
        shift = offsets.sum(axes) / jnp.maximum(count, 1)
        squares = (self.variance * self.count + jnp.sum(offsets**2, axes)) / jnp.maximum(count, 1)
        return Moments(count, origin + shift, jnp.maximum(squares - shift**2, 0))

    @property
    def magnitude(self) -> Array:
        """The root mean square."""
        return jnp.sqrt(self.variance + self.mean**2)


class Normaliser(NamedTuple):
    mean: Array
    factor: Array

    def __call__(self, features: Array) -> Array:
        """From rows of features to the columns that networks take."""
        return jnp.clip((features - self.mean) * self.factor, -_CLIP, _CLIP).T


class Scales(NamedTuple):
    observation: Moments
    reward: Moments
    cost: Moments
    """Of the steps that have a cost."""

    @staticmethod
    def empty(task: Task) -> Scales:
        return Scales(Moments.empty(task.feature_size), Moments.empty(1), Moments.empty(len(task.limits)))

    def updated(self, batch: Batch) -> Scales:
        live, cost = batch.live[..., None], batch.cost[..., : len(self.cost.mean)]
        return Scales(
            self.observation.updated(batch.observation, live),
            self.reward.updated(batch.reward[..., None], live),
            self.cost.updated(cost, live & (cost > 0)),
        )

    @property
    def normaliser(self) -> Normaliser:
        """A feature that has never varied maps to zero."""
        spread = jnp.sqrt(self.observation.variance)
        return Normaliser(self.observation.mean, jnp.where(spread > 0, 1 / positive(spread), 0))

    @property
    def reward_unit(self) -> Array:
        return positive(self.reward.magnitude[0])

    def cost_units(self, allowance: Array) -> Array:
        """The `allowance`, unless that is small beside the cost of one bad step."""
        return positive(jnp.maximum(allowance, jnp.where(self.cost.count > 0, self.cost.mean, 0) / 4))


def positive(scale: Array) -> Array:
    """`scale`, or 1 where there is none yet."""
    return jnp.where(scale > 0, scale, 1)
