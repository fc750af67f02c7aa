"""Policies with parameters of their own: softmax or Gaussian, linear or neural."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array
from tailguard.core.task import Task
from tailguard.maths.distributions import Gaussian, Softmax
from tailguard.nets.mlp import Activation, Mlp
from tailguard.parts.scales import Normaliser

_LEAST_STD = 0.1
"""With no floor the spread can vanish before a multiplier has risen, and learning then stops for good."""


class Actor(eqx.Module):
    """It starts out the same in every state. A `squashed` Gaussian has a spread that depends on the state."""

    network: Mlp
    log_std: Array
    counts: tuple[int, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)
    squashed: bool = eqx.field(static=True)

    def __init__(
        self,
        rng: np.random.Generator,
        task: Task,
        hidden: list[int],
        std: float,
        activation: Activation = "tanh",
        squashed: bool = False,
    ) -> None:
        self.counts, self.size = task.actions.counts, task.actions.size
        self.squashed = squashed and not self.counts
        outputs = sum(self.counts) or self.size * (1 + self.squashed)
        self.network = Mlp(rng, [task.feature_size, *hidden, outputs], activation, last_gain=0)
        self.log_std = np.full((0 if self.counts else self.size, 1), np.log(std), np.float32)

    def __call__(self, states: Array) -> Any:
        outputs = self.network(states)
        if self.counts:
            return Softmax.of(outputs, self.counts)
        if self.squashed:
            return Gaussian(outputs[: self.size], jnp.clip(outputs[self.size :] + self.log_std, -8, 1.5))
        return Gaussian(outputs, jnp.log(_LEAST_STD + jnp.exp(self.log_std)))


class ActorPolicy(eqx.Module):
    actor: Actor
    normaliser: Normaliser
    sampling: Array = np.True_
    """Whether it draws an action, or takes the most likely one."""

    @property
    def noise_size(self) -> int:
        return self.actor.size

    def variants(self) -> list[ActorPolicy]:
        """Discrete tasks may need randomness, so there sampling comes first and wins a tie."""
        forms = [replace(self, sampling=np.array(flag)) for flag in (False, True)]
        return forms[:1] if not self.sampling else forms[::-1] if self.actor.counts else forms

    def __call__(self, features: Array, noise: Array) -> Array:
        distribution = self.actor(self.normaliser(features))
        actions = jnp.where(self.sampling, distribution.sample(noise.T), distribution.mode())
        return (jnp.tanh(actions) if self.actor.squashed else actions).T
