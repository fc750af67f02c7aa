"""The reward critics and the cost critics."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from tailguard.core.protocols import Array
from tailguard.nets.convex import squareplus
import os
G=lambda k,d: type(d)(os.environ.get(k,d))


class Values(NamedTuple):
    """Lists of rows over states, in the critics' own units."""

    losses: list[Array]
    """−Q_r, by each reward critic."""
    cost_means: list[Array]
    """Q_c, for each limit."""
    cost_stds: list[Array]

    @property
    def loss(self) -> Array:
        return sum(self.losses[1:], self.losses[0]) / len(self.losses)


def _ramp(x: Array) -> Array:
    """Convex and increasing, so Q_c and σ stay convex; and positive."""
    if G("RAMP","sq")=="sq": return squareplus(x*G("RS",4.0)-G("RB",4.0))/G("RS",4.0)
    return jax.nn.softplus(x*G("RS",2.0)-G("RB",2.0))/G("RS",2.0)


class Critics(eqx.Module):
    """PICNNs with one output for reward, and one with two outputs for each limit."""

    rewards: tuple[Any, ...]
    costs: tuple[Any, ...]

    def condition(self, states: Array) -> Any:
        return [network.condition(states) for network in self.rewards + self.costs]

    def __call__(self, conditioned: Any, actions: Array) -> Values:
        pairs = zip(self.rewards + self.costs, conditioned, strict=True)
        outputs = [network(given, actions) for network, given in pairs]
        rewards, costs = outputs[: len(self.rewards)], outputs[len(self.rewards) :]
        return Values([loss*G("RSCALE",1.0) for (loss,) in rewards], *([_ramp(pair[i]) for pair in costs] for i in (0, 1)))
