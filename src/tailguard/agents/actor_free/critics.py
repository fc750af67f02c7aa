"""The reward critics and the cost critics."""

from typing import Any, NamedTuple

import equinox as eqx

from tailguard.core.protocols import Array
from tailguard.parts.cost_critic import ramp


class Values(NamedTuple):
    """Rows over states, in the critics' own units."""

    losses: list[Array]
    """−Q_r, by each reward critic."""
    costs: list[tuple[Array, Array]]
    """Q_c and σ, for each limit."""

    @property
    def loss(self) -> Array:
        return sum(self.losses[1:], self.losses[0]) * (1 / len(self.losses))


class Critics(eqx.Module):
    """PICNNs with one output for reward, and one with two outputs for each limit."""

    rewards: tuple[Any, ...]
    costs: tuple[Any, ...]
    value_scale: float = eqx.field(static=True)

    def condition(self, states: Array) -> Any:
        return [network.condition(states) for network in self.rewards + self.costs]

    def __call__(self, conditioned: Any, actions: Array) -> Values:
        pairs = zip(self.rewards + self.costs, conditioned, strict=True)
        outputs = [network(given, actions) for network, given in pairs]
        rewards, costs = outputs[: len(self.rewards)], outputs[len(self.rewards) :]
        return Values(
            [self.value_scale * loss for (loss,) in rewards], [(ramp(mean), ramp(std)) for mean, std in costs]
        )
