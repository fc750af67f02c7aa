"""Gradient steps on a network's parameters, held as one flat vector so that a step is a few operations."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tailguard.core.protocols import Array


class Trained(NamedTuple):
    vector: Array
    adam: optax.ScaleByAdamState


class Optimiser:
    """Adam, or plain steps, for networks shaped like `example`."""

    def __init__(self, example: Any, adam: bool = True, max_norm: float | None = None) -> None:
        self.structure: Any = jax.tree.structure(example)
        self.shapes = [np.shape(leaf) for leaf in jax.tree.leaves(example)]
        self.cuts = np.cumsum([math.prod(shape) for shape in self.shapes])[:-1]
        self.adam, self.max_norm = adam, max_norm

    def init(self, network: Any) -> Trained:
        vector = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(network)], dtype=np.float32)
        return Trained(
            vector, optax.ScaleByAdamState(np.int32(0), np.zeros_like(vector), np.zeros_like(vector))
        )

    def network(self, vector: Array) -> Any:
        xp: Any = np if isinstance(vector, np.ndarray) else jnp
        pieces = zip(xp.split(vector, self.cuts), self.shapes, strict=True)
        return self.structure.unflatten(piece.reshape(shape) for piece, shape in pieces)

    def descend(
        self, trained: Trained, loss: Callable[[Any], Any], rate: Array, has_aux: bool = False
    ) -> tuple[Trained, Any]:
        value, gradient = jax.value_and_grad(lambda vector: loss(self.network(vector)), has_aux=has_aux)(
            trained.vector
        )
        if self.max_norm is not None:
            gradient = gradient / jnp.maximum(jnp.linalg.norm(gradient) / self.max_norm, 1)
        adam: Any = trained.adam
        if self.adam:
            gradient, adam = optax.scale_by_adam().update(gradient, adam)
        return Trained(trained.vector - rate * gradient, adam), value


def annealed(first: float, last: float, progress: Array) -> Array:
    return first + (last - first) * jnp.minimum(progress, 1)
