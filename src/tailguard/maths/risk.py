"""Conditional value at risk (CVaR): the mean of the worst `alpha` share of outcomes."""

from statistics import NormalDist
from typing import Any

import numpy as np

from tailguard.core.protocols import Array


def gaussian_coefficient(alpha: float) -> float:
    """The k for which a Gaussian's CVaR is its mean plus k deviations: φ(Φ⁻¹(α))/α."""
    normal = NormalDist()
    return 0.0 if alpha >= 1 else normal.pdf(normal.inv_cdf(alpha)) / alpha


def printed_coefficient(alpha: float) -> float:
    """φ(α)/Φ(α), as the paper prints it. It is not a CVaR, and understates small tails."""
    normal = NormalDist()
    return normal.pdf(alpha) / normal.cdf(alpha)


def tail(costs: Array, alpha: Array, count: Array = None, xp: Any = np) -> tuple[Array, Array]:
    """The sample's (1 − α)-quantile and CVaR, along the last axis.

    With `count`, only that many entries are real and the others are zero.
    """
    size = costs.shape[-1]
    worst_first = -xp.sort(-costs, axis=-1)
    mass = xp.asarray(alpha * (size if count is None else xp.clip(count, 1, size)))[..., None]
    weights = xp.clip(mass - xp.arange(size), 0, 1)
    quantile = xp.min(xp.where(weights > 0, worst_first, xp.inf), axis=-1)
    return quantile, xp.sum(weights * worst_first / mass, axis=-1)


def cvar(costs: Array, alpha: float) -> float:
    return float(tail(np.asarray(costs, float), alpha)[1])


def wasserstein_loss(mean: Array, std: Array, target_mean: Array, target_std: Array) -> Array:
    """The squared 2-Wasserstein distance between two Gaussians."""
    return (mean - target_mean) ** 2 + (std - target_std) ** 2


def deviation_target(std: Array, variance_sample: Array, divisor: Array) -> Array:
    """Heron's step (σ + v/σ)/2 toward the root, where `divisor` is σ with a floor.

    Its fixed point is σ² = E[v], floor or no floor. That of the usual target, √v, is too low.
    """
    return std + (variance_sample - std**2) / (2 * divisor)
