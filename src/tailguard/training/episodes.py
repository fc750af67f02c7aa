"""Running a frozen policy on many whole episodes."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from tailguard.core.protocols import Batch, Player
from tailguard.core.randomness import Phase, stream
from tailguard.core.task import Task

_TRACES = 3


class Trace(NamedTuple):
    """One episode, step by step, in the agent's own encoding."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    cost: np.ndarray


class Outcomes(NamedTuple):
    """One row for each episode."""

    returns: np.ndarray
    costs: np.ndarray
    lengths: np.ndarray
    signatures: np.ndarray
    """The sum of every observation, to tell whether episodes differ."""
    shielded: np.ndarray
    """Steps at which the shield stepped in, or −1 with no shield."""

    @staticmethod
    def join(parts: list[Outcomes]) -> Outcomes:
        return Outcomes(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    @staticmethod
    def of(batch: Batch) -> Outcomes:
        lengths = batch.live.sum(0)
        last = lengths - 1, np.arange(len(lengths))
        signatures = batch.next_observation.sum(0).sum(-1)
        shielded = np.full_like(lengths, -1) if batch.shielded is None else batch.shielded.sum(0)
        return Outcomes(
            batch.reward.sum(0, dtype=float),
            batch.episode_cost[last].astype(float),
            lengths,
            signatures,
            shielded,
        )


class Keepsakes:
    """Keeps the costliest episodes seen, a typical one, and the first batch, for the report."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.worst: list[tuple[tuple[float, float], Trace]] = []
        self.typical: Trace | None = None
        self.first: Batch | None = None

    def see(self, batch: Batch, outcomes: Outcomes) -> None:
        limits = self.task.limit_values
        badness = (outcomes.costs[:, : len(limits)] / np.maximum(limits, 1e-20)).max(1, initial=0)
        order = np.lexsort((-outcomes.returns, badness))

        def trace(lane: int) -> Trace:
            fields = batch.observation, batch.action, batch.reward, batch.cost
            return Trace(*(field[: outcomes.lengths[lane], lane].copy() for field in fields))

        self.worst += [((badness[lane], -outcomes.returns[lane]), trace(lane)) for lane in order[-_TRACES:]]
        self.worst = sorted(self.worst, key=lambda entry: entry[0], reverse=True)[:_TRACES]
        if self.first is None:
            self.typical, self.first = trace(order[len(order) // 2]), batch


class Sampler:
    """Gives numbered episodes from one stream of seeds, and counts the steps that they take."""

    def __init__(
        self,
        collector: Player,
        lanes: int,
        threads: int,
        seed: int,
        phase: Phase,
        attempt: int,
        on_episodes: Callable[[int], None],
    ) -> None:
        self.collector, self.lanes, self.threads, self.on_episodes = collector, lanes, threads, on_episodes
        self.seed_of = partial(stream, seed, phase, attempt)
        self.steps = 0

    def whole_waves(self, episodes: int) -> int:
        """`episodes`, rounded up to fill every lane."""
        return math.ceil(episodes / self.lanes) * self.lanes

    def run(self, policy: Any, episodes: int, skip: int = 0, keepsakes: Keepsakes | None = None) -> Outcomes:
        """Episodes after the first `skip`, each played out: the first to finish would be the short ones."""
        first = math.ceil(skip / self.lanes)
        seeds = [self.seed_of(first + wave) for wave in range(math.ceil(episodes / self.lanes))]
        parts: list[Outcomes] = []

        def wave(seed: np.ndarray) -> Batch:
            return self.collector.episodes(policy, self.lanes, seed)

        with ThreadPoolExecutor(self.threads) as pool:
            for start in range(0, len(seeds), 4 * self.threads):
                some = seeds[start : start + 4 * self.threads]
                for batch in pool.map(wave, some) if self.threads > 1 else map(wave, some):
                    self.steps += int(batch.live.sum())
                    batch = jax.tree.map(itemgetter(np.s_[:, : episodes - len(parts) * self.lanes]), batch)
                    parts.append(Outcomes.of(batch))
                    if keepsakes:
                        keepsakes.see(batch, parts[-1])
                    self.on_episodes(len(parts[-1].returns))
        return Outcomes.join(parts)
