"""The reward critics and the cost critics."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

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

    def _outputs(self, conditioned: Any, actions: Array) -> list[list[Array]]:
        pairs = zip(self.rewards + self.costs, conditioned, strict=True)
        return [network(given, actions) for network, given in pairs]

    def _values(self, outputs: list[list[Array]]) -> Values:
        rewards, costs = outputs[: len(self.rewards)], outputs[len(self.rewards) :]
        return Values(
            [self.value_scale * loss for (loss,) in rewards], [(ramp(mean), ramp(std)) for mean, std in costs]
        )

    def __call__(self, conditioned: Any, actions: Array) -> Values:
        return self._values(self._outputs(conditioned, actions))

    def hessian(self, conditioned: Any, actions: Array, combine: Callable[[Values], Array]) -> Array:
        """Of a linear combination of the values, by the chain rule. Only gated networks have one."""
        outputs = self._outputs(conditioned, actions)
        # Each term of the combination holds one output, so one product gives every second derivative.
        firsts, seconds = jax.jvp(
            jax.grad(lambda outputs: combine(self._values(outputs)).sum()),
            (outputs,),
            (jax.tree.map(jnp.ones_like, outputs),),
        )
        terms = []
        for network, given, first in zip(self.rewards + self.costs, conditioned, firsts, strict=True):
            terms.append(network.hessian(given, actions, first))
        for index in range(len(self.rewards), len(outputs)):
            for head, second in enumerate(seconds[index]):
                gradient = jax.grad(lambda x: self._outputs(conditioned, x)[index][head].sum())(actions)  # noqa: B023
                terms.append(second * gradient * gradient[:, None])
        return sum(terms[1:], terms[0])
