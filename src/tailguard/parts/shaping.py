"""Reward shaping by a learned potential, which cures a discount's taste for one-off gains.

Some reward is only a change of posture: a lurch forward earns it, and straightening up gives it back. It
adds almost nothing to a long episode, yet can be most of a discounted sum. Adding Φ(s′) − Φ(s) to each
reward moves an episode's return only by Φ at its two ends. The Φ that leaves the rewards with the least
variance cancels that part, and keeps the part that a cycle of states can earn again and again.
"""

import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array
from tailguard.core.task import Task
from tailguard.nets.mlp import Mlp
from tailguard.parts.optimiser import Optimiser, Trained
from tailguard.parts.replay import Sample
from tailguard.parts.scales import Scales

_WIDTH = 32
_OUTPUT_SCALE = 10.0
"""A posture is worth many steps' reward."""


def fair_share(gamma: float, horizon: int) -> float:
    """Cancelling this share leaves a one-off gain the weight that it has over the whole episode."""
    return round(max(1 - 1 / ((1 - gamma) * horizon), 0), 3)


class Potential:
    def __init__(self, task: Task) -> None:
        self.sizes = [task.feature_size, _WIDTH, _WIDTH, 1]
        self.optimiser = Optimiser(self._network(np.random.default_rng(0)))

    def _network(self, rng: np.random.Generator) -> Mlp:
        return Mlp(rng, self.sizes, "silu", last_gain=0.1)

    def init(self, rng: np.random.Generator) -> Trained:
        return self.optimiser.init(self._network(rng))

    def learn(self, trained: Trained, sample: Sample, scales: Scales, rate: Array) -> tuple[Trained, Array]:
        """One gradient step, and each sample's Φ(s′) − Φ(s) in reward units."""
        states = scales.normaliser(jnp.concatenate([sample.observation, sample.next_observation]))
        reward, going_on = sample.signals[:, 0] / scales.reward_unit, sample.discounts[:, 0] > 0

        def variance(network: Mlp) -> tuple[Array, Array]:
            before, after = jnp.split(_OUTPUT_SCALE * network(states)[0], 2)
            # Every termination has one potential, so that no way of ending gains by shaping.
            change = jnp.where(going_on, after, before.mean()) - before
            weights = going_on / jnp.maximum(going_on.sum(), 1)
            return weights @ (reward + change - weights @ (reward + change)) ** 2, change

        trained, (_, change) = self.optimiser.descend(trained, variance, 2 * rate, has_aux=True)
        return trained, change
