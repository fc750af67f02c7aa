"""Reward shaping by a learned potential, which cures a discount's taste for one-off gains.

Some reward is only a change of posture: a lurch forward earns it, and straightening up gives it back. It
adds almost nothing to a long episode, yet can be most of a discounted sum. Adding Φ(s′) − Φ(s) to each
reward moves an episode's return only by Φ at its two ends. The Φ that leaves the rewards with the least
variance cancels that part, and keeps the part that a cycle of states can earn again and again.

Where one-off reward is not the bulk of it, the discount does little harm, and an inexact Φ only
adds noise. So it waits until Φ has cancelled most of the reward on fresh steps, and gives up if that is slow.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array, Batch
from tailguard.core.task import Task
from tailguard.nets.mlp import Mlp
from tailguard.parts.optimiser import Optimiser, Trained
from tailguard.parts.replay import Sample
from tailguard.parts.scales import Scales

_WIDTH = 32
_OUTPUT_SCALE = 10.0
"""A posture is worth many steps' reward."""
_MOST_LEFT = 0.1
"""Shaping starts once it leaves less than this share of the mean squared reward."""
_RECENT_STEPS = 2000
_TRIAL_STEPS = 50_000


class Shaping(NamedTuple):
    potential: Trained
    squares: Array
    """Recent mean squares of the reward, without shaping and with it."""
    started: Array


def fair_share(gamma: float, horizon: int) -> float:
    """Cancelling this share leaves a one-off gain the weight that it has over the whole episode."""
    return round(max(1 - 1 / ((1 - gamma) * horizon), 0), 3)


def _change(network: Mlp, scales: Scales, features: Array, next_features: Array, going_on: Array) -> Array:
    """Φ(s′) − Φ(s), in reward units."""
    states = scales.normaliser(jnp.concatenate([features, next_features]))
    before, after = jnp.split(_OUTPUT_SCALE * network(states)[0], 2)
    # Every termination has one potential, so that no way of ending gains by shaping.
    return jnp.where(going_on, after, before.mean()) - before


def _on_trial(scales: Scales) -> Array:
    return scales.reward.count[0] < _TRIAL_STEPS


class Potential:
    def __init__(self, task: Task) -> None:
        self.sizes = [task.feature_size, _WIDTH, _WIDTH, 1]
        self.optimiser = Optimiser(self._network(np.random.default_rng(0)))

    def _network(self, rng: np.random.Generator) -> Mlp:
        return Mlp(rng, self.sizes, "silu", last_gain=0.1)

    def init(self, rng: np.random.Generator) -> Shaping:
        return Shaping(self.optimiser.init(self._network(rng)), np.zeros(2, np.float32), np.False_)

    def watch(self, shaping: Shaping, batch: Batch, scales: Scales) -> Shaping:
        """Tries Φ on steps that it has not learned from."""
        network, reward = (
            self.optimiser.network(shaping.potential.vector),
            batch.reward.ravel() / scales.reward_unit,
        )
        before, after = (x.reshape(len(reward), -1) for x in (batch.observation, batch.next_observation))
        change = _change(network, scales, before, after, ~batch.terminated.ravel())
        fresh = jnp.mean(jnp.stack([reward, reward + change]) ** 2, 1)
        squares = shaping.squares + min(len(reward) / _RECENT_STEPS, 1) * (fresh - shaping.squares)
        passed = _on_trial(scales) & (squares[1] < _MOST_LEFT * squares[0])
        return shaping._replace(squares=squares, started=shaping.started | passed)

    def learn(self, shaping: Shaping, sample: Sample, scales: Scales, rate: Array) -> tuple[Shaping, Array]:
        """One gradient step, and each sample's Φ(s′) − Φ(s), or 0 until shaping has started."""
        return jax.lax.cond(
            shaping.started | _on_trial(scales),
            lambda: self._step(shaping, sample, scales, rate),
            lambda: (shaping, jnp.zeros(len(sample.place))),
        )

    def _step(self, shaping: Shaping, sample: Sample, scales: Scales, rate: Array) -> tuple[Shaping, Array]:
        reward, going_on = sample.signals[:, 0] / scales.reward_unit, sample.discounts[:, 0] > 0
        weights = going_on / jnp.maximum(going_on.sum(), 1)

        def variance(network: Mlp) -> tuple[Array, Array]:
            change = _change(network, scales, sample.observation, sample.next_observation, going_on)
            return weights @ (reward + change - weights @ (reward + change)) ** 2, change

        potential, (_, change) = self.optimiser.descend(shaping.potential, variance, 2 * rate, has_aux=True)
        return shaping._replace(potential=potential), change * shaping.started
