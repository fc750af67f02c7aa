"""Partially input-convex networks (PICNNs): any function of the state, convex in the action.

`condition` runs the state's path, once for each solve. Calling the network with its result and
actions runs only the convex path. Weights on convex units pass through `squareplus`, so they are
positive whatever the parameters hold.
"""

from operator import mul
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array
from tailguard.nets.mlp import Activation, Linear, Mlp


def squareplus(x: Array, rounding: float = 1.0) -> Array:
    """A smooth, convex, increasing and positive ramp that needs no exponential."""
    return 0.5 * (x + jnp.sqrt(x * x + rounding))


def _times(matrix: Array, actions: Array) -> Array:
    # With one action the product is elementwise, and then fuses with its neighbours.
    return matrix * actions if len(actions) == 1 else matrix @ actions


class GatedPicnn(eqx.Module):
    """f(s, a) = c(s) + l(s)·a + Σⱼ wⱼ(s) g(Aⱼ·a + bⱼ(s)), with every wⱼ(s) > 0 and g(x) = √(x² + 1).

    All the depth is on the state's path, so a step of the solver costs little.
    """

    path: Mlp
    directions: Array
    outputs: int = eqx.field(static=True)

    def __init__(
        self,
        rng: np.random.Generator,
        states: int,
        actions: int,
        outputs: int,
        width: int,
        units: int,
        activation: Activation,
    ) -> None:
        sizes = [states, width, width, units + outputs * (units + actions + 1)]
        self.path = Mlp(rng, sizes, activation, last_gain=0.1)
        self.path.layers[-1].bias[:units] = rng.uniform(-1.5, 1.5, units)
        directions = rng.normal(size=(units, actions))
        self.directions = (2.0 * directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(
            np.float32
        )
        self.outputs = outputs

    def condition(self, states: Array) -> Any:
        units, actions = self.directions.shape
        cuts = np.cumsum([units, self.outputs * units, self.outputs * actions])
        shift, gates, slope, level = jnp.split(self.path(states), cuts)
        gates = squareplus(gates - 1.0) * (2.0 / units)
        return (
            shift,
            jnp.split(gates, self.outputs),
            jnp.split(slope, self.outputs),
            jnp.split(level, self.outputs),
        )

    def _bends(self, shift: Array, actions: Array) -> Array:
        inner = _times(self.directions, actions) + shift
        return jnp.sqrt(inner * inner + 1)

    def hessian(self, conditioned: Any, actions: Array, weights: list[Array]) -> Array:
        """Of the outputs' weighted sum. Each unit curves along its own direction only, and g″ = 1/g³."""
        shift, gates, *_ = conditioned
        curves = sum(map(mul, weights, gates, strict=True)) / self._bends(shift, actions) ** 3
        return jnp.tensordot(self.directions.T[:, None] * self.directions.T, curves, 1)

    def __call__(self, conditioned: Any, actions: Array) -> list[Array]:
        shift, *heads = conditioned
        bends = self._bends(shift, actions)
        return [
            jnp.sum(gates * bends, 0) + jnp.sum(slope * actions, 0) + level[0]
            for gates, slope, level in zip(*heads, strict=True)
        ]


class PaperPicnn(eqx.Module):
    """The paper's equation 6: two convex layers, to which the state adds only biases."""

    state_path: tuple[Linear, Linear]
    from_state: tuple[Linear, Linear, Linear]
    from_action: tuple[Array, ...]
    from_convex: tuple[Array, ...]

    def __init__(self, rng: np.random.Generator, states: int, actions: int, outputs: int, width: int) -> None:
        self.state_path = (Linear(rng, states, width), Linear(rng, width, width))
        self.from_state = (
            Linear(rng, states, width),
            Linear(rng, width, width),
            Linear(rng, width, outputs, 0.1),
        )
        self.from_action = tuple(
            Linear(rng, actions, size, gain).weight for size, gain in ((width, 1), (width, 1), (outputs, 0.1))
        )
        self.from_convex = tuple(
            rng.normal(-1, 1, (size, width)).astype(np.float32) for size in (width, outputs)
        )

    def condition(self, states: Array) -> Any:
        first = jnp.maximum(self.state_path[0](states), 0)
        second = jnp.maximum(self.state_path[1](first), 0)
        biases = [layer(x) for layer, x in zip(self.from_state, (states, first, second), strict=True)]
        return biases, [squareplus(weights) * (2 / weights.shape[1]) for weights in self.from_convex]

    def __call__(self, conditioned: Any, actions: Array) -> list[Array]:
        biases, positive = conditioned
        z = _times(self.from_action[0], actions) + biases[0]
        for bias, direct, weights in zip(biases[1:], self.from_action[1:], positive, strict=True):
            z = weights @ squareplus(z) + _times(direct, actions) + bias
        return list(z)
