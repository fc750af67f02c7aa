"""Learning the cost to go as a Gaussian, by the 2-Wasserstein distance."""

import jax
import jax.numpy as jnp

from tailguard.core.protocols import Array
from tailguard.maths.risk import deviation_target, wasserstein_loss
from tailguard.nets.convex import squareplus

_LEAST_STD = 0.05


def ramp(x: Array) -> Array:
    """Makes a network's output positive. It is convex and increasing, so a convex output stays convex."""
    return squareplus(x - 1, rounding=1 / 16)


def gaussian_loss(now: Array, after: Array, cost: Array, discount: Array) -> Array:
    """`now` and `after` are (mean, deviation), before and after `cost`. Termination is a discount of 0."""
    mean, std = jax.lax.stop_gradient((now[0], now[1]))
    mean_target = cost + discount * after[0]
    variance = (mean_target - mean) ** 2 + (discount * after[1]) ** 2
    std_target = deviation_target(std, variance, jnp.maximum(std, _LEAST_STD))
    # Precision matters near the threshold, not deep inside danger. The weight moves no fixed point.
    return wasserstein_loss(now[0], now[1], mean_target, std_target) / (1 + mean + std)
