"""The one training loop. It runs in chunks, and logs, saves and answers Ctrl-C between them."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from tailguard.core.compiling import jit
from tailguard.core.protocols import Agent, Collector
from tailguard.core.randomness import Phase, stream
from tailguard.maths.risk import cvar
from tailguard.nets.mlp import stack
from tailguard.training.learner import Learner, Learning
from tailguard.training.watcher import Watcher

_LOG_ROWS = 50
_SNAPSHOT_ROWS = 5
_CHUNK_STEPS = {True: 250_000, False: 1024}
_SAVE_SECONDS = 2.0
_SHORT_EPISODE = 100


@dataclass
class Progress:
    """Everything that a checkpoint holds."""

    learning: Learning
    lanes: Any
    iteration: int = 0
    snapshots: list[Any] = field(default_factory=list)
    """Frozen policies from earlier in training, oldest first."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    spent: list[float] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return int(self.learning.steps)


@contextlib.contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C sets the event, so that the chunk can end and be saved. A second acts at once."""
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield asked
        return

    def note(*_: Any) -> None:
        asked.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    before = signal.signal(signal.SIGINT, note)
    try:
        yield asked
    finally:
        signal.signal(signal.SIGINT, before)


def _member(stacked: Any, index: int) -> Any:
    return jax.tree.map(lambda x: np.asarray(x)[index], stacked)


class Loop:
    """Trains one seed, or several in step with each other on a compiled task."""

    def __init__(self, agent: Agent, collector: Collector, budget: int, watcher: Watcher) -> None:
        self.agent, self.collector, self.budget, self.watcher = agent, collector, budget, watcher
        self.learner = Learner(agent)
        self._advance = collector.chunks(self.learner.policy, self.learner.learn, agent.rollout, agent.twins)
        self._freeze = jit(agent.freeze)
        self._short_start: int = getattr(agent.settings, "short_start", 0)
        self._stride = agent.settings.lanes * (agent.rollout or agent.task.horizon)

    def start(self, seed: int) -> Progress:
        learning = self.learner.init(np.random.default_rng(stream(seed, Phase.WEIGHTS)), self.budget)
        return Progress(
            learning, self.collector.start(self.agent.settings.lanes), spent=[0.0] * len(learning.spent)
        )

    def freeze(self, progress: Progress) -> Any:
        return jax.tree.map(np.array, self._freeze(progress.learning.agent))

    def _finished(self, progress: Progress) -> bool:
        return progress.iteration > 0 and progress.steps + self._stride > self.budget

    def _cut_short(self, group: list[Progress]) -> int:
        """Abandons long episodes, and gives the iterations until that is next due."""
        rollout = self._stride // self.agent.settings.lanes
        period = max(_SHORT_EPISODE // rollout, 1)
        for each in group:
            each.lanes = self.collector.abandon(each.lanes, period * rollout)
        return period - group[0].iteration % period

    def _chunk(self, group: list[Progress], seeds: list[int]) -> None:
        """Its length depends on the steps so far and never on the clock, so a resumed run repeats it."""
        steps = max(each.steps for each in group)
        span = min(self.budget / _LOG_ROWS, _CHUNK_STEPS[self.agent.task.compiled])
        count = max(min(-int(-span // self._stride), (self.budget - steps) // self._stride), 1)
        if steps < self._short_start:
            count = min(count, self._cut_short(group))
        inputs = [
            (
                each.learning._replace(
                    budget=np.int32(self.budget), spent=np.zeros(len(each.spent), np.float32)
                ),
                each.lanes,
                stream(seed, Phase.TRAINING),
            )
            for each, seed in zip(group, seeds, strict=True)
        ]
        learning, lanes, words = inputs[0] if len(group) == 1 else stack(inputs)
        result = self._advance(learning, lanes, words, group[0].iteration, count)
        for index, each in enumerate(group):
            each.learning, each.lanes = result if len(group) == 1 else _member(result, index)
            each.iteration += count
            each.spent = (each.spent + np.asarray(each.learning.spent, float)).tolist()

    def _row(self, progress: Progress) -> dict[str, Any]:
        task, learning = self.agent.task, progress.learning
        episodes, logs = jax.tree.map(np.asarray, (learning.episodes, learning.logs))
        row: dict[str, Any] = {"step": progress.steps, "episodes": int(episodes.count)}
        if count := min(row["episodes"], len(episodes.returns)):
            row |= {
                "return": float(episodes.returns[:count].mean()),
                "length": float(episodes.lengths[:count].mean()),
            }
            for name, costs in zip(task.cost_names, episodes.costs[:count].T, strict=True):
                row[f"mean/{name}"] = float(costs.mean())
            for limit, costs in zip(task.limits, episodes.costs[:count].T, strict=False):
                row[f"cvar/{limit.name}"] = cvar(costs, limit.alpha)
        row |= {f"spent/{name}": total for name, total in zip(task.cost_names, progress.spent, strict=True)}
        for name, value in logs.items():
            keys = [f"{name}/{each.name}" for each in task.limits] if value.ndim else [name]
            row |= {key: float(x) for key, x in zip(keys, value.ravel(), strict=True) if np.isfinite(x)}
        return row

    def _record(self, progress: Progress, before: int, last: bool) -> dict[str, Any] | None:
        def crossed(marks: int) -> bool:
            return progress.steps * marks // self.budget > before * marks // self.budget

        if crossed(_LOG_ROWS // _SNAPSHOT_ROWS) and not last:
            progress.snapshots = [*progress.snapshots, self.freeze(progress)][-self.agent.snapshots :]
        if not (last or crossed(_LOG_ROWS)):
            return None
        if self._short_start and not last and not progress.learning.episodes.count:
            return None
        progress.rows.append(self._row(progress))
        return progress.rows[-1]

    def run(
        self,
        group: list[Progress],
        seeds: list[int],
        save: Callable[[], None],
        on_row: Callable[[int, dict[str, Any]], None],
    ) -> None:
        self.watcher.begin("training", self.budget, group[0].steps)
        due = time.monotonic() + _SAVE_SECONDS
        with _deferred_interrupt() as interrupted:
            while not any(map(self._finished, group)):
                before = [each.steps for each in group]
                self._chunk(group, seeds)
                last = any(map(self._finished, group))
                rows = [self._record(each, steps, last) for each, steps in zip(group, before, strict=True)]
                self.watcher.advance(group[0].steps - before[0], rows[0])
                try:
                    for index, row in enumerate(rows):
                        if row:
                            on_row(index, row)
                    if interrupted.is_set():
                        raise KeyboardInterrupt
                except BaseException:
                    save()
                    raise
                if last or time.monotonic() > due:
                    began = time.monotonic()
                    save()
                    # Saving takes at most a twentieth of the time.
                    due = time.monotonic() + max(_SAVE_SECONDS, 20 * (time.monotonic() - began))
        if interrupted.is_set():
            raise KeyboardInterrupt
