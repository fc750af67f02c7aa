"""From snapshots of training to one policy and its certificate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tailguard.core.limits import DEFAULT_ALPHA, Limit
from tailguard.core.protocols import Player
from tailguard.core.randomness import Phase
from tailguard.core.task import Task
from tailguard.maths.bounds import plan_bet
from tailguard.maths.risk import cvar
from tailguard.training.calibration import Calibration, Trial
from tailguard.training.certificate import (
    Certificate,
    LimitResult,
    check_cap,
    fair_episodes,
    fewest_episodes,
    judge,
    judge_alone,
    overall,
)
from tailguard.training.episodes import Keepsakes, Outcomes, Sampler
from tailguard.training.watcher import Watcher

_DOUBTS = (1.0, 3.0, 6.0)
"""For each try: the standard errors of room that calibration leaves."""
_LONGEST_TEST = 4
"""An inconclusive test goes on for up to this many times its planned episodes."""


def planned_episodes(task: Task, episode_length: float, slow: bool) -> int:
    """As many as are cheap, and never too few for a verdict."""
    if not task.limits:
        return 1000 if task.compiled else 100
    host_steps = 1e5 if slow else 2.5e6 if episode_length <= 250 else 1e6
    steps, most = (4e6, 20_000) if task.compiled else (host_steps, 10_000)
    fewest = max(math.ceil(100 / each.alpha) for each in task.limits)
    return max(min(int(steps / episode_length) // 100 * 100, most), fewest)


class Certified(NamedTuple):
    policy: Any
    certificate: Certificate
    outcomes: Outcomes
    keepsakes: Keepsakes
    calibration_steps: int
    certification_steps: int


@dataclass
class Examiner:
    """Runs frozen policies on fresh episodes, and says what they show."""

    task: Task
    collector: Player
    watcher: Watcher
    seed: int
    episodes: int
    confidence: float
    threads: int = 1
    rivals: int = 1
    """Runs that share the confidence, because the user may pick the best of them."""
    calibrate: bool = True

    @property
    def lanes(self) -> int:
        return self.collector.episode_lanes(max(self.episodes // 20, 20))

    def _sampler(self, phase: Phase, attempt: int) -> Sampler:
        return Sampler(
            self.collector, self.lanes, self.threads, self.seed, phase, attempt, self.watcher.advance
        )

    def _error(self, attempt: int) -> float:
        """Try j has a 2⁻ʲ share of the chance of error, so that any number of tries keeps the confidence."""
        return (1 - self.confidence) / 2.0**attempt / self.rivals / max(len(self.task.limits), 1)

    def certify(self, snapshots: list[Any], next_attempt: Callable[[], int]) -> Certified:
        calibration_steps = certification_steps = 0
        for doubt in _DOUBTS:
            attempt = next_attempt()
            calibrating, testing = (
                self._sampler(phase, attempt) for phase in (Phase.CALIBRATION, Phase.CERTIFICATION)
            )
            calibration = Calibration(calibrating, self.task.limits, self.episodes, self._error(attempt))
            self.watcher.begin(
                "calibrating", (len(snapshots) * 2 + 24) * calibration.few if self.task.limits else 0
            )
            trial = calibration.choose(snapshots, doubt) if self.calibrate else calibration.latest(snapshots)
            certificate, outcomes, keepsakes = self._test(trial, testing, self._error(attempt))
            calibration_steps += calibrating.steps
            certification_steps += testing.steps
            if not (self.calibrate and calibration.promised(trial)) or all(
                result.verdict == "met" or not self._reachable(limit, result, self._error(attempt))
                for limit, result in zip(self.task.limits, certificate.limits, strict=True)
            ):
                break
        return Certified(
            trial.policy, certificate, outcomes, keepsakes, calibration_steps, certification_steps
        )

    def _reachable(self, limit: Limit, result: LimitResult, error: float) -> bool:
        """More caution cannot help a policy that had no cost at all, nor a test that is too short."""
        needed = max(fewest_episodes(limit), fair_episodes(limit, error))
        return result.worst > 0 and needed <= _LONGEST_TEST * self.episodes

    def _test(self, trial: Trial, sampler: Sampler, error: float) -> tuple[Certificate, Outcomes, Keepsakes]:
        limits, pilot, keepsakes = self.task.limits, trial.outcomes.costs.T, Keepsakes(self.task)
        for limit, costs in zip(limits, pilot, strict=False):
            check_cap(limit, costs)
        bets = [plan_bet(pilot[i], each.alpha, self.episodes, error) for i, each in enumerate(limits)]
        parts: list[Outcomes] = []
        wanted, skip = self.episodes, 0
        while True:
            self.watcher.begin("certifying", wanted)
            parts.append(sampler.run(trial.policy, wanted, skip, keepsakes))
            skip += sampler.whole_waves(wanted)
            outcomes = Outcomes.join(parts)
            results = [
                judge(limit, costs, costs, bet, float(max(costs.max(), earlier.max())), error)
                for limit, bet, costs, earlier in zip(limits, bets, outcomes.costs.T, pilot, strict=False)
            ]
            # The bets stay as they were, so looking again costs no confidence.
            done, most = len(outcomes.returns), _LONGEST_TEST * self.episodes
            needs = [
                each.episodes_to_decide or math.inf for each in results if each.verdict == "inconclusive"
            ]
            if overall(results) != "inconclusive" or done >= most or max(needs) > 4 * most:
                return self._certificate(results, outcomes), outcomes, keepsakes
            wanted = done

    def evaluate(self, policy: Any) -> Certificate:
        """Fresh episodes with no calibration. It has the certificate's form, but replaces none."""
        self.watcher.begin("evaluating", self.episodes)
        outcomes = self._sampler(Phase.EVALUATION, 0).run(policy, self.episodes)
        pairs = zip(self.task.limits, outcomes.costs.T, strict=False)
        return self._certificate(
            [judge_alone(limit, costs, self._error(0)) for limit, costs in pairs], outcomes
        )

    def _certificate(self, results: list[LimitResult], outcomes: Outcomes) -> Certificate:
        count, alphas = len(outcomes.returns), {each.name: each.alpha for each in self.task.limits}
        return Certificate(
            verdict=overall(results),
            limits=results,
            confidence=self.confidence,
            episodes=count,
            mean_length=float(outcomes.lengths.mean()),
            mean_return=float(outcomes.returns.mean()),
            return_error=float(outcomes.returns.std() / math.sqrt(max(count - 1, 1))),
            identical=count > 1 and all(np.allclose(column, column[0], 1e-6, 0) for column in outcomes),
            shielded=float(outcomes.shielded.sum() / outcomes.lengths.sum())
            if outcomes.shielded[0] >= 0
            else None,
            costs={
                name: {"mean": float(costs.mean()), "cvar": cvar(costs, alphas.get(name, DEFAULT_ALPHA))}
                for name, costs in zip(self.task.cost_names, outcomes.costs.T, strict=True)
            },
        )
