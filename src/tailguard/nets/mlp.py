"""A multi-layer perceptron. Weights are drawn with NumPy, so that making a network compiles nothing."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array


class Linear(eqx.Module):
    weight: Array
    bias: Array

    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int, gain: float = 1.0) -> None:
        self.weight = rng.normal(0, gain / np.sqrt(inputs), (outputs, inputs)).astype(np.float32)
        self.bias = np.zeros(outputs, np.float32)

    def __call__(self, x: Array) -> Array:
        return self.weight @ x + self.bias[..., None]


def _normalised_relu(x: Array) -> Array:
    return jnp.maximum(x * jax.lax.rsqrt(jnp.mean(x * x, axis=-2, keepdims=True) + 1e-6), 0)


def _smooth_relu(x: Array) -> Array:
    return x * (0.5 + 0.5 * jnp.tanh(0.5 * x))


Activation = Literal["tanh", "relu", "silu", "normalised-relu"]
_ACTIVATIONS = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "silu": _smooth_relu,
    "normalised-relu": _normalised_relu,
}


class Mlp(eqx.Module):
    """With no hidden sizes it is a linear map."""

    layers: tuple[Linear, ...]
    activation: Activation = eqx.field(static=True)

    def __init__(
        self,
        rng: np.random.Generator,
        sizes: Sequence[int],
        activation: Activation = "tanh",
        last_gain: float = 1.0,
    ) -> None:
        *hidden, last = pairwise(sizes)
        self.layers = (*(Linear(rng, *pair) for pair in hidden), Linear(rng, *last, last_gain))
        if hidden and activation != "tanh":
            self.layers[0].bias[:] = rng.normal(0, 0.5, sizes[1])
        self.activation = activation

    def __call__(self, x: Array) -> Array:
        for layer in self.layers[:-1]:
            x = _ACTIVATIONS[self.activation](layer(x))
        return self.layers[-1](x)


def stack(trees: Sequence[Any]) -> Any:
    """Several pytrees of one shape as one, with a new first axis. Stacked networks run side by side."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
