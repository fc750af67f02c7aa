"""Distributions over actions. Arrays are columns, [component, sample]."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array

_HALF_LOG_TAU = math.log(math.tau) / 2


def to_uniform(noise: Array) -> Array:
    """Standard normal noise as uniform noise on [0, 1]."""
    return 0.5 + 0.5 * jax.lax.erf(noise * np.float32(0.5**0.5))


def one_hot(actions: Array, counts: tuple[int, ...]) -> Array:
    """The components' one-hot codes, one under another."""
    codes = [actions[i] == np.arange(count, dtype=np.int32)[:, None] for i, count in enumerate(counts)]
    return jnp.concatenate(codes).astype(np.float32)


class Gaussian(NamedTuple):
    mean: Array
    log_std: Array

    def sample(self, noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * noise

    def mode(self) -> Array:
        return self.mean

    def log_probability(self, actions: Array) -> Array:
        distance = (actions - self.mean) * jnp.exp(-self.log_std)
        return jnp.sum(-(distance**2) / 2 - self.log_std - _HALF_LOG_TAU, 0)

    def entropy(self) -> Array:
        return jnp.sum(self.log_std + 0.5 + _HALF_LOG_TAU, 0)

    def kl(self, other: Gaussian) -> Array:
        spread = (jnp.exp(2 * self.log_std) + (self.mean - other.mean) ** 2) * jnp.exp(-2 * other.log_std)
        return jnp.sum(other.log_std - self.log_std + (spread - 1) / 2, 0)


class Softmax(NamedTuple):
    """Independent choices, one for each component of the action."""

    logs: list[Array]
    """For each component, the log-probability of each value."""

    @staticmethod
    def of(logits: Array, counts: tuple[int, ...]) -> Softmax:
        return Softmax([jax.nn.log_softmax(part, 0) for part in jnp.split(logits, np.cumsum(counts)[:-1])])

    @property
    def probabilities(self) -> Array:
        return jnp.exp(jnp.concatenate(self.logs))

    def sample(self, noise: Array) -> Array:
        chosen = []
        for logs, uniform in zip(self.logs, to_uniform(noise), strict=True):
            below = np.tri(len(logs) - 1, len(logs), dtype=np.float32) @ jnp.exp(logs)
            chosen.append(jnp.sum(below < uniform, 0, dtype=np.int32))
        return jnp.stack(chosen)

    def mode(self) -> Array:
        return jnp.stack([jnp.argmax(logs, 0).astype(np.int32) for logs in self.logs])

    def log_probability(self, actions: Array) -> Array:
        return jnp.sum(one_hot(actions, tuple(map(len, self.logs))) * jnp.concatenate(self.logs), 0)

    def entropy(self) -> Array:
        return -jnp.sum(self.probabilities * jnp.concatenate(self.logs), 0)

    def kl(self, other: Softmax) -> Array:
        return jnp.sum(self.probabilities * (jnp.concatenate(self.logs) - jnp.concatenate(other.logs)), 0)
