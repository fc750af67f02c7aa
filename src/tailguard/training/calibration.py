"""Choosing the policy to certify: which snapshot, sampling or not, and how cautious.

The aim is that the certificate's upper bound, and not just its estimate, will land under each limit.
Every policy plays the same series of seeds, so that differences between them are not luck.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from tailguard.core.limits import Limit
from tailguard.maths.bounds import plan_bet, upper_bound
from tailguard.maths.risk import cvar
from tailguard.training.certificate import cap_for, fair_episodes
from tailguard.training.episodes import Outcomes, Sampler

_FIRST_STRIDE = 0.04
_FINEST_STRIDE = 0.002
_MOST_CAUTION = 7.0
_SEARCH_ROUNDS = 14
_FINAL_ROUNDS = 7
_BLEND_ROUNDS = 4
_LARGE_LEAD = 0.03


@dataclass
class Trial:
    """A policy, and the calibration episodes that it has played."""

    policy: Any
    outcomes: Outcomes

    @property
    def mean_return(self) -> float:
        return float(self.outcomes.returns.mean())


class Calibration:
    def __init__(self, sampler: Sampler, limits: tuple[Limit, ...], episodes: int, error: float) -> None:
        """`episodes` and `error` are those that each limit's certificate will have."""
        self.sampler, self.limits, self.episodes, self.error = sampler, limits, episodes, error
        self.values = np.array([each.limit for each in limits])
        few = max([episodes // (40 if limits else 10), *(math.ceil(4 / each.alpha) for each in limits)])
        self.few = sampler.whole_waves(max(few, 10))
        self.many = max(episodes // 5, self.few)

    def _try(self, policy: Any, episodes: int) -> Trial:
        return Trial(policy, self.sampler.run(policy, episodes))

    def _extend(self, trial: Trial) -> None:
        played = len(trial.outcomes.returns)
        more = self.sampler.run(trial.policy, played, skip=played)
        trial.outcomes = Outcomes.join([trial.outcomes, more])

    def _forecast(self, trial: Trial, doubt: float) -> np.ndarray:
        """The bound that each certificate would give, plus `doubt` standard errors of that forecast."""
        bounds = []
        for costs, limit in zip(trial.outcomes.costs.T, self.limits, strict=False):
            # A test that is too short is no reason to give up return: more episodes are the cure.
            episodes = max(self.episodes, fair_episodes(limit, self.error))
            bet, cap = plan_bet(costs, limit.alpha, episodes, self.error), cap_for(limit, costs.max())
            bound = upper_bound(
                np.minimum(costs, cap), limit.alpha, cap, bet, self.error, episodes / len(costs)
            )
            spread = np.maximum(costs - bet.quantile, 0).std() / limit.alpha / math.sqrt(len(costs))
            # A limit of 0 asks for no cost at all, whatever the bound can show.
            bounds.append(bound + doubt * spread if limit.limit else cvar(costs, limit.alpha))
        return np.array(bounds)

    def _excess(self, trial: Trial, doubt: float) -> np.ndarray:
        """The forecast against each limit, from −1 to 1. It passes at 0 and below."""
        forecast = np.maximum(self._forecast(trial, doubt), 0)
        return (forecast - self.values) / np.maximum(forecast + self.values, 1e-300)

    def promised(self, trial: Trial) -> bool:
        """Whether its own episodes suggested that it would be certified."""
        return bool((self._excess(trial, 0) <= 0).all())

    def _danger(self, trial: Trial) -> float:
        risks = [
            cvar(costs, limit.alpha)
            for costs, limit in zip(trial.outcomes.costs.T, self.limits, strict=False)
        ]
        return float(np.max(risks / np.maximum(self.values, 1e-20), initial=0))

    def _passes(self, trial: Trial, doubt: float) -> bool:
        """Plays more episodes until it is clear whether the trial passes."""
        while len(trial.outcomes.returns) < self.many and (self._excess(trial, -1.5) <= 0).all():
            self._extend(trial)
        return bool((self._excess(trial, doubt) <= 0).all())

    def latest(self, snapshots: list[Any]) -> Trial:
        """The last policy as training left it. Its episodes only fix the certificate's bets."""
        return self._try(snapshots[-1].variants()[0], self.few)

    def choose(self, snapshots: list[Any], doubt: float) -> Trial:
        """`snapshots` are oldest first."""
        policies = [variant for snapshot in reversed(snapshots) for variant in snapshot.variants()]
        trials = [self._try(policy, self.few) for policy in policies]
        if not self.limits:
            return self._best_return(trials, most=self.episodes)
        if hasattr(policies[0], "caution"):
            return self._search(self._most_promising(trials), doubt)
        ranked = sorted(trials, key=lambda trial: -trial.mean_return)
        safe = next((trial for trial in ranked if self._passes(trial, doubt)), None)
        return self._between(safe, trials, doubt) if safe else min(trials, key=self._danger)

    def _between(self, safe: Trial, trials: list[Trial], doubt: float) -> Trial:
        """Tries weights between `safe` and the least risky snapshot that earns more."""
        bolder = [each for each in trials if _clearly_better(each, safe)]
        if not bolder:
            return safe
        bold = min(bolder, key=self._danger).policy
        for _ in range(_BLEND_ROUNDS):
            halfway = jax.tree.map(lambda a, b: (a + b) / 2 if a.dtype.kind == "f" else a, safe.policy, bold)
            trial = self._try(halfway, self.few)
            if _clearly_better(trial, safe) and self._passes(trial, doubt):
                safe = trial
            else:
                bold = halfway
        return safe

    def _best_return(self, trials: list[Trial], most: int = 0) -> Trial:
        """The latest policy, unless an earlier one is clearly better. Luck alone should not pick.

        A lead that is large but in doubt, as when the best so far fails rarely, gets up to `most` episodes.
        """
        best = trials[0]
        for trial in trials[1:]:
            while 2 * len(gains := _gains(trial, best)) <= most and not _clearly_better(trial, best):
                if gains.mean() <= _LARGE_LEAD * abs(best.mean_return):
                    break
                self._extend(min(trial, best, key=lambda each: len(each.outcomes.returns)))
            if _clearly_better(trial, best):
                best = trial
        return best

    def _most_promising(self, trials: list[Trial]) -> Trial:
        """Caution can mend a little too much risk, but not a low return."""
        tolerable = max(2 * min(map(self._danger, trials)), 2)
        return self._best_return([trial for trial in trials if self._danger(trial) <= tolerable])

    def _along(self, start: Trial, direction: np.ndarray, doubt: float) -> tuple[Trial, float]:
        """The least caution along `direction` that looks like passing, and how finely that is known.

        Risk falls as caution rises, so the step grows until the verdict turns, and then halves.
        """
        trial, stride, tried = start, _FIRST_STRIDE, []
        ends: dict[bool, Trial] = {}
        for _ in range(_SEARCH_ROUNDS):
            excess = self._excess(trial, doubt * math.sqrt(len(trial.outcomes.returns) / self.many))
            passed = bool((excess <= 0).all())
            ends[passed] = trial
            tried.append((trial, passed))
            if len(ends) == 2:
                caution = (ends[True].policy.caution + ends[False].policy.caution) / 2
                stride = float(np.abs(caution - trial.policy.caution).max())
                if stride < _FINEST_STRIDE or (
                    passed and self.values.all() and excess[direction > 0].max() > -0.01
                ):
                    break
            else:
                caution = np.clip(
                    trial.policy.caution + direction * (-stride if passed else stride),
                    -_MOST_CAUTION,
                    _MOST_CAUTION,
                )
                if (caution == trial.policy.caution).all():
                    break
                stride *= 3
            trial = self._try(trial.policy.with_caution(caution), self.few * len(ends))
        passing = sorted(
            (each for each, passed in tried if passed), key=lambda each: each.policy.caution.sum()
        )
        # Less caution does not always earn more.
        best = self._best_return(passing) if passing else min((each for each, _ in tried), key=self._danger)
        # Nor is a threshold worth raising where that changes nothing: the shield would only grow weaker.
        best = next((each for each in reversed(passing) if not _gains(each, best).any()), best)
        return best, max(stride, _FINEST_STRIDE) if len(ends) == 2 else _FIRST_STRIDE

    def _search(self, trial: Trial, doubt: float) -> Trial:
        """Moves every limit's caution together, then eases each one alone, then confirms on more episodes."""
        count = len(self.limits)
        for direction in [np.ones(count), *np.eye(count)[: count * (count > 1)]]:
            trial, stride = self._along(trial, direction, doubt)
            if not self.promised(trial):
                return trial
        if not self.values.all():
            # Some episodes without cost say little about how near the next one came, so step well back.
            trial = self._try(
                trial.policy.with_caution(trial.policy.caution + doubt * (self.values == 0)), self.few
            )
        for _ in range(_FINAL_ROUNDS):
            if self._passes(trial, doubt):
                break
            trial, stride = (
                self._try(trial.policy.with_caution(trial.policy.caution + stride), self.few),
                2 * stride,
            )
        return trial


def _gains(trial: Trial, other: Trial) -> np.ndarray:
    count = min(len(trial.outcomes.returns), len(other.outcomes.returns))
    return trial.outcomes.returns[:count] - other.outcomes.returns[:count]


def _clearly_better(trial: Trial, other: Trial) -> bool:
    gains = _gains(trial, other)
    return bool(gains.mean() > 2.5 * gains.std() / math.sqrt(len(gains)))
