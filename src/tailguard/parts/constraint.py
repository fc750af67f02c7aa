"""Limits as a part that any agent can hold: a PID Lagrange multiplier on each episode CVaR."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array, Batch, Context, Episodes
from tailguard.core.task import Task
from tailguard.maths.risk import tail
from tailguard.parts.episodes import recent_tail, renewal
from tailguard.parts.scales import positive

AIM = 0.9
"""Training aims at this share of a limit, which leaves room for the certificate's bound."""
_SELECTION_AIM = 0.75
_LARGEST_MULTIPLIER = 100.0
_PROPORTIONAL, _INTEGRAL, _DERIVATIVE = 0.5, 0.15, 0.1
_LEAST_INTEGRAL_OVER_A_RUN = 30.0
_FIRST_SIZE = 0.2


def excess_risk(task: Task, episodes: Episodes) -> Array:
    """How far recent CVaR is from the aim, between −1 and 1. It has no unit, so one set of gains serves."""
    risk, aim = recent_tail(task, episodes)[1], AIM * task.limit_values
    # No cost under a limit of 0 eases off only slowly.
    return jnp.where(risk + aim > 0, (risk - aim) / jnp.maximum(risk + aim, 1e-30), -0.05)


class Multiplier(NamedTuple):
    value: Array
    integral: Array
    smoothed: Array

    @staticmethod
    def zero(task: Task) -> Multiplier:
        return Multiplier(*(np.zeros(len(task.limits), np.float32) for _ in range(3)))

    def updated(self, task: Task, context: Context) -> Multiplier:
        excess, pace = excess_risk(task, context.episodes), renewal(context.episodes)
        # A short run has few batches, so each must move the multiplier further.
        gain = jnp.clip(
            _LEAST_INTEGRAL_OVER_A_RUN * context.stride * (context.episodes.count > 0), _INTEGRAL * pace, 1
        )
        # The integral moves in proportion to itself, but rises no faster once it is large: a long episode
        # shows its cost late, and the multiplier would overshoot far in the meantime.
        size = _FIRST_SIZE + jnp.where(excess > 0, jnp.minimum(self.integral, 1), self.integral)
        integral = jnp.clip(self.integral + gain * excess * size, 0, _LARGEST_MULTIPLIER)
        rising = jnp.maximum(excess - self.smoothed, 0)
        value = integral + (_PROPORTIONAL * excess + _DERIVATIVE * rising) * (_FIRST_SIZE + integral)
        return Multiplier(
            jnp.clip(value, 0, _LARGEST_MULTIPLIER), integral, self.smoothed + pace * (excess - self.smoothed)
        )


def tail_costs(task: Task, batch: Batch, episodes: Episodes) -> Array:
    """Each step's share of its episode's (C − t)₊/α, where t is the running (1 − α)-quantile.

    t is kept within the aim. Above it, a cost that most episodes share would give no gradient.
    """
    count = len(task.limits)
    quantile = jnp.minimum(recent_tail(task, episodes)[0], AIM * task.limit_values) * (task.alphas < 1)
    return jnp.clip(batch.episode_cost[..., :count] - quantile, 0, batch.cost[..., :count]) / task.alphas


def feasible_first(task: Task, fitness: Array, costs: Array) -> Array:
    """Candidates' indices, best first: the feasible by fitness, then the rest by how far they miss.

    `costs` is [limit, candidate, episode]. A noisy test's winner looks safer than it is, so the aim is low.
    """
    risks, limits = tail(costs, task.alphas[:, None], xp=jnp)[1], task.limit_values[:, None]
    misses = jnp.maximum(risks - _SELECTION_AIM * limits, 0) / jnp.where(
        limits > 0, limits, positive(risks.max(1, keepdims=True))
    )
    return jnp.lexsort((-fitness, misses.sum(0)))
