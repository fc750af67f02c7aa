"""What a sample of episode costs shows about a limit."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import numpy as np

from tailguard.core.errors import InputError
from tailguard.core.limits import UNNAMED, Limit, checked_confidence, checked_limit
from tailguard.maths.bounds import Bet, chance_at_most, lower_bound, plan_bet, upper_bound
from tailguard.maths.risk import cvar

Verdict = Literal["met", "not met", "inconclusive"]
MOST_COSTS = 100_000_000
_TAIL_EPISODES = 100


class LimitResult(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    limit: float
    alpha: float
    verdict: Verdict
    estimate: float
    """The sample's CVaR."""
    upper: float
    lower: float
    episodes: int
    mean: float
    worst: float
    max_cost: float | None
    assumed_cap: float | None
    """The most that an episode is taken to cost, where the user gave no `max_cost`."""
    exceeded: int
    """Episodes that cost more than the limit."""
    chance_of_exceeding: float
    chance_of_worse: float
    """An upper bound on the chance of an episode worse than any seen."""
    episodes_to_decide: int | None
    """For an inconclusive test: about how many episodes would settle it, if any number would."""


class Certificate(msgspec.Struct, frozen=True, kw_only=True, rename={"mean_return": "return"}):
    verdict: Verdict | None
    limits: list[LimitResult]
    confidence: float
    episodes: int
    mean_length: float
    mean_return: float
    return_error: float
    """The standard error of `mean_return`."""
    identical: bool
    """Every episode was the same, so the certificate speaks about that one episode."""
    costs: dict[str, dict[str, float]]
    """For every cost, limited or not: its `mean`, and its `cvar` at its own α or at 0.1."""
    shielded: float | None = None
    """For a controller behind the shield: the share of steps at which the shield changed its action."""

    @property
    def estimate(self) -> float:
        return self._only.estimate

    @property
    def upper(self) -> float:
        return self._only.upper

    @property
    def _only(self) -> LimitResult:
        if len(self.limits) != 1:
            raise AttributeError(f"This certificate has {len(self.limits)} limits. Read each in .limits.")
        return self.limits[0]


def overall(results: Sequence[LimitResult]) -> Verdict | None:
    verdicts = {result.verdict for result in results}
    order: tuple[Verdict, ...] = ("not met", "inconclusive", "met")
    return next((verdict for verdict in order if verdict in verdicts), None)


def fewest_episodes(limit: Limit) -> int:
    """An assumed cap needs a well-filled tail behind it."""
    return 1 if limit.max_cost is not None else math.ceil(_TAIL_EPISODES / limit.alpha - 1e-9)


def cap_for(limit: Limit, worst: float) -> float:
    return max(10 * limit.limit, 2 * worst) if limit.max_cost is None else limit.max_cost


def fair_episodes(limit: Limit, error: float) -> int:
    """With fewer, the cap alone takes up half the limit, and even a policy with no cost may not pass."""
    if not limit.limit:
        return 1
    return math.ceil(min(2 * cap_for(limit, 0) / limit.limit * -math.log(error) / limit.alpha, 1e12))


def check_cap(limit: Limit, costs: np.ndarray) -> None:
    # Costs are summed in float32, so a sum that is truly at the cap may land just above it.
    if limit.max_cost is not None and costs.max(initial=0) > limit.max_cost * (1 + 1e-5):
        raise InputError(
            f"An episode's {limit.name} was {costs.max():g}, above max_cost = {limit.max_cost:g}. "
            "max_cost must be the most that any episode can cost: raise it, or leave it out."
        )


def judge(
    limit: Limit, costs: np.ndarray, fresh: np.ndarray, bet: Bet, worst: float, error: float
) -> LimitResult:
    """`fresh` are those of `costs` that did not shape `bet`. `worst` is the policy's worst cost anywhere."""
    check_cap(limit, costs)
    cap, count, estimate = cap_for(limit, worst), len(costs), cvar(costs, limit.alpha)
    upper = max(upper_bound(np.minimum(fresh, cap), limit.alpha, cap, bet, error), estimate)
    lower = min(lower_bound(costs, limit.alpha, error), estimate)
    verdict: Verdict = "inconclusive"
    if lower > limit.limit or (limit.limit == 0 and worst > 0):
        verdict = "not met"
    elif upper <= limit.limit and count >= fewest_episodes(limit):
        verdict = "met"
    needed = None
    if verdict == "inconclusive" and (estimate != limit.limit or upper == limit.limit):
        # A bound closes in on the estimate with the square root of the episodes, or faster.
        width = upper - estimate if estimate <= limit.limit else estimate - lower
        ratio = width / abs(limit.limit - estimate) if width else 0
        growth = ratio if np.ptp(costs) == 0 else ratio**2
        needed = max(math.ceil(min(1.2 * growth, 1e9) * count), fewest_episodes(limit), count + 1)
    exceeded = int((costs > limit.limit).sum())
    return LimitResult(
        name=limit.name,
        limit=limit.limit,
        alpha=limit.alpha,
        verdict=verdict,
        estimate=estimate,
        upper=upper,
        lower=lower,
        episodes=count,
        mean=float(costs.mean()),
        worst=worst,
        max_cost=limit.max_cost,
        assumed_cap=cap if limit.max_cost is None else None,
        exceeded=exceeded,
        chance_of_exceeding=chance_at_most(exceeded, count, error),
        chance_of_worse=chance_at_most(0, count, error),
        episodes_to_decide=needed,
    )


def judge_alone(limit: Limit, costs: np.ndarray, error: float) -> LimitResult:
    """With no pilot episodes, a random fifth of the costs serves as the pilot."""
    pilot = np.zeros(len(costs), bool)
    if limit.alpha < 1 or len(costs) >= 50:
        size = min(len(costs) // 5, 100_000)
        pilot[np.random.default_rng(0).choice(len(costs), size, replace=False)] = True
    fresh = costs[~pilot]
    bet = plan_bet(costs[pilot], limit.alpha, len(fresh), error)
    return judge(limit, costs, fresh, bet, float(costs.max()), error)


def certify(
    costs: Any, limit: float, alpha: float = 0.1, confidence: float = 0.95, max_cost: float | None = None
) -> LimitResult:
    """Tests whether the worst `alpha` share of episodes average a cost of at most `limit`.

    `costs` holds one total for each of many independent episodes of one fixed controller, in any order.
    """
    stated, error = checked_limit(UNNAMED, limit, alpha, max_cost), 1 - checked_confidence(confidence)
    try:
        values = np.asarray(costs if hasattr(costs, "__len__") else list(costs), float)
    except (TypeError, ValueError) as cause:
        raise InputError(f"costs must be a list of numbers, one for each episode: {cause}.") from None
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1 or not 0 < len(values) <= MOST_COSTS:
        raise InputError(
            f"costs must hold one total for each of 1 to {MOST_COSTS:,} episodes, not shape {values.shape}. "
            "Sum each episode's steps first."
        )
    if not 0 <= values.min() <= values.max() < np.inf:
        index = int(np.argmax(~(np.isfinite(values) & (values >= 0))))
        raise InputError(f"costs[{index}] is {values[index]}, but every cost must be finite and 0 or more.")
    return judge_alone(stated, values, error)
