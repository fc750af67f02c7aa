"""The open simulator and the watcher that one job uses, and closes when it ends."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from tailguard.api.progress import make_watcher
from tailguard.core.protocols import Collector
from tailguard.core.task import Task
from tailguard.envs.probe import Findings
from tailguard.envs.source import Source
from tailguard.rollout.compiled import CompiledCollector
from tailguard.rollout.host import HostCollector, usable_cores
from tailguard.runs.config import Config
from tailguard.training.certification import Examiner, planned_episodes
from tailguard.training.watcher import Watcher


class Session(NamedTuple):
    task: Task
    collector: Collector
    watcher: Watcher

    def examiner(self, config: Config, episode_length: float) -> Examiner:
        task, options = self.task, config.options
        compiled = isinstance(self.collector, CompiledCollector)
        episodes = options.episodes or planned_episodes(
            task, task.horizon if compiled else episode_length, config.slow
        )
        threads = usable_cores() if compiled else 1
        return Examiner(
            task,
            self.collector,
            self.watcher,
            config.seed,
            episodes,
            options.confidence,
            threads,
            config.rivals,
            options.calibrate,
        )


@contextmanager
def open_session(
    task: Task, source: Source, found: Findings, workers: int | None, progress: bool
) -> Iterator[Session]:
    collector: Collector
    collector = (
        CompiledCollector(found.compiled, task)
        if found.compiled
        else HostCollector(source, found, task, workers)
    )
    with closing(collector), closing(make_watcher(progress)) as watcher:
        yield Session(task, collector, watcher)
