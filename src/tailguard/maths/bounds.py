"""Confidence bounds on CVaR that hold at every sample size, by betting (Waudby-Smith and Ramdas).

To test that non-negative values have mean at most m, stake a share b of one's capital on each:
capital is multiplied by 1 − b + b·x/m. If the claim is true, the chance that capital ever grows
1/δ-fold is at most δ. The smallest m that survives is a lower bound on the mean. Capital is
split over a few fixed stakes, so the order of the values does not matter and more may be added later.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy  # It loads `special` on first use, which saves a run with no limit half a second.

from tailguard.maths.risk import tail

_LARGEST_STAKE = 0.95
_STAKE_FACTORS = np.array([1, 3, 1 / 3, 1 / 10])
_STAKE_WEIGHTS = np.array([0.7, 0.1, 0.1, 0.1])
_LEVELS = 2048


class Bet(NamedTuple):
    """What is fixed on pilot episodes, before the fresh ones are seen."""

    quantile: float
    rate: float
    """The best stake for each unit of the range that costs can span."""


def plan_bet(pilot: np.ndarray, alpha: float, episodes: int, error: float) -> Bet:
    if len(pilot) == 0:
        return Bet(0.0, math.inf)
    quantile = 0.0 if alpha >= 1 else float(tail(pilot, alpha)[0])
    spread = float(np.maximum(pilot - quantile, 0).std())
    return Bet(quantile, math.sqrt(-2 * math.log(error) / episodes) / spread if spread else math.inf)


def _mean_at_least(
    values: np.ndarray,
    counts: np.ndarray,
    stakes: np.ndarray,
    weights: np.ndarray,
    error: float,
    halvings: int,
) -> np.ndarray:
    """A lower bound on the mean of each row of `values`, whose columns occur `counts` times."""
    low, high = np.zeros(len(values)), np.maximum(values @ counts / counts.sum(), 1e-300)
    for _ in range(halvings):
        middle = (low + high) / 2
        growth = np.log1p(stakes[:, None, None] * (values / middle[:, None] - 1)) @ counts
        refuted = np.logaddexp.reduce(growth + np.log(weights)[:, None]) >= -math.log(error)
        low, high = np.where(refuted, middle, low), np.where(refuted, high, middle)
    return low


def upper_bound(
    costs: np.ndarray, alpha: float, cap: float, bet: Bet, error: float, repeats: float = 1
) -> float:
    """Bounds t + E[(C − t)₊]/α, which is at least the CVaR for any t, given that C ≤ cap.

    With `repeats`, it is the bound that so many times as many such episodes would give.
    """
    span = cap - bet.quantile
    if span <= 0:
        return cap
    excess = np.maximum(costs - bet.quantile, 0)
    counts: np.ndarray = np.ones(len(excess))
    if len(excess) > _LEVELS:
        # Moving each value to its two neighbours on a grid keeps the mean and, the logarithm being
        # concave, can only lower the capital. So the bound stays valid, and costs one pass.
        grid = max(excess.max(), 1e-300) / _LEVELS
        share, level = np.modf(excess / grid)
        index = level.astype(int)
        counts = np.bincount(index, 1 - share, _LEVELS + 2) + np.bincount(index + 1, share, _LEVELS + 2)
        excess = np.minimum(np.arange(_LEVELS + 2) * grid, excess.max())
    stakes = np.minimum(min(bet.rate * span, 1) * _STAKE_FACTORS, _LARGEST_STAKE)
    room = _mean_at_least((span - excess)[None], counts * repeats, stakes, _STAKE_WEIGHTS, error, 45)[0]
    return float(min(bet.quantile + (span - room) / alpha, cap))


def lower_bound(costs: np.ndarray, alpha: float, error: float) -> float:
    """Bounds the minimum over every t of t + E[(C − t)₊]/α. It needs no cap."""
    size = len(costs)
    # Rounding costs down to some of their order statistics can only lower the bound.
    ranks = np.unique(
        np.concatenate([np.geomspace(1, size, 128), np.linspace(1, size, 128), [size]]).astype(int)
    )
    values, counts = np.sort(costs)[size - ranks], np.diff(ranks, prepend=0).astype(float)
    grid = np.unique(np.concatenate([np.linspace(0, values[0], 32), values[::3]]))
    if alpha >= 1:
        grid = np.zeros(2)
    stakes = np.geomspace(min(0.3 / math.sqrt(size), 0.5), _LARGEST_STAKE, 8)
    excess = np.maximum(values - grid[1:, None], 0)
    means = _mean_at_least(excess, counts, stakes, np.full(8, 1 / 8), error, 16)
    # Between two grid points, t is at least the left one and the mean at least that at the right one.
    return float(np.min(grid[:-1] + means / alpha)) if len(grid) > 1 else 0.0


def chance_at_most(events: int, trials: int, error: float) -> float:
    """The Clopper–Pearson upper bound on a probability."""
    return (
        1.0 if events >= trials else float(scipy.special.betaincinv(events + 1, trials - events, 1 - error))
    )
