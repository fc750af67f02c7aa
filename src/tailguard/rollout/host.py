"""The collector for Gymnasium environments: a Python loop round a compiled policy."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import loky
import numpy as np

from tailguard.core.compiling import jit, near_device
from tailguard.core.protocols import Advance, Array, Batch, Learn, Policy
from tailguard.core.randomness import make_key
from tailguard.core.task import Task
from tailguard.envs.probe import Findings
from tailguard.envs.source import Source
from tailguard.rollout.faults import first_fault, raise_fault
from tailguard.rollout.groups import LocalGroup, WorkerGroup

_WORTH_WORKERS = 1e-3
"""Seconds of simulation in one step of all lanes, above which pipes cost less than they save."""


def usable_cores() -> int:
    return int(loky.cpu_count())


class _Lanes:
    """The episodes in progress. A simulator's state cannot be saved, so a resumed run starts new ones."""

    def __init__(self, task: Task, count: int) -> None:
        self.index = np.arange(count)
        self.observation = np.zeros((count, task.observations.size), np.float32)
        self.time = np.zeros(count, np.int32)
        self.episode = self.index + 1
        self.totals = np.zeros((count, 1 + len(task.cost_names)))


class HostCollector:
    def __init__(self, source: Source, found: Findings, task: Task, workers: int | None) -> None:
        self.source, self.found, self.task = source, found, task
        self.workers, self.cores = workers, usable_cores()
        self.groups: dict[int, LocalGroup | WorkerGroup] = {}
        self._running: _Lanes | None = None
        self._device = near_device()
        self._act = jit(
            lambda structure, leaves, *inputs: structure.unflatten(leaves)(*inputs),
            self._device,
            static_argnums=0,
        )

    def _group(self, lanes: int) -> LocalGroup | WorkerGroup:
        slow = self.found.step_seconds * lanes > _WORTH_WORKERS and min(self.cores, lanes) > 1
        workers = self.cores * slow if self.workers is None else self.workers
        if workers not in self.groups:
            arguments = self.source, self.task
            self.groups[workers] = WorkerGroup(*arguments, workers) if workers else LocalGroup(*arguments)
        return self.groups[workers]

    def start(self, lanes: int) -> np.ndarray:
        return np.zeros(lanes, np.int32)

    def _collect(
        self, policy: Policy, lanes: _Lanes, rng: np.random.Generator, rollout: int | None, twins: int = 1
    ) -> Batch:
        task, count, size = self.task, len(lanes.index), self.task.observations.size
        group, (leaves, structure) = (
            self._group(count),
            jax.tree.flatten(jax.device_put(policy, self._device)),
        )
        sums = np.r_[size, size + 3 : size + 3 + len(task.cost_names)]
        live, records = lanes.index, []
        for step in range(rollout) if rollout else itertools.count():
            if (rollout or step == 0) and not lanes.time.all():
                due = np.flatnonzero(lanes.time == 0)
                lanes.observation[due] = group.reset(
                    due, np.tile(rng.integers(2**31, size=len(due) // twins), twins)
                )
                lanes.totals[due] = 0
            features = task.features(lanes.observation, lanes.totals[:, 1:], lanes.time).copy()
            noise = rng.standard_normal((count, policy.noise_size), np.float32)
            action = np.asarray(self._act(structure, leaves, features, noise))
            rows = np.zeros((count, size + 3 + len(task.cost_names)), np.float32)
            # The simulator never gets an action that was made from a bad observation.
            if np.isfinite(action).all():
                rows[live] = group.step(live, action[live])
            if not (
                np.isfinite(rows.sum() + action.sum() + features.sum()) and (rows[:, size + 3 :] >= 0).all()
            ):
                outputs = rows[:, :size], rows[:, size], rows[:, size + 3 :]
                raise_fault(first_fault(features, action, *outputs, lanes.time, lanes.episode))
            lanes.totals = lanes.totals + rows[:, sums]
            records.append((features, action, rows, lanes.time, lanes.totals.astype(np.float32)))
            done = rows[:, size + 2] > 0
            lanes.observation, lanes.time = rows[:, :size].copy(), lanes.time + 1
            if done.any():
                lanes.episode = lanes.episode + count * done
                if rollout:
                    lanes.time[done] = 0
                elif not len(live := live[~done[live]]):
                    lanes.time[:] = 0
                    break
        return self._batch(not rollout, *(np.stack(column) for column in zip(*records, strict=True)))

    def _batch(
        self, whole: bool, features: Array, action: Array, rows: Array, time: Array, totals: Array
    ) -> Batch:
        size = self.task.observations.size
        terminated, done = rows[..., size + 1] > 0, rows[..., size + 2] > 0
        live = time <= done.argmax(0) if whole else np.ones_like(done)
        after = self.task.features(rows[..., :size], totals[..., 1:], time + 1)
        outcome = rows[..., size], rows[..., size + 3 :], after, terminated, done, live
        return Batch(features, action, *outcome, time, totals[..., 0], totals[..., 1:])

    def _padded(self, batch: Batch) -> Batch:
        """Few lengths, so that learning from whole episodes compiles few times."""
        length = self.task.horizon
        while length < len(batch.live):
            length *= 2
        return jax.tree.map(lambda x: np.pad(x, [(0, length - len(x))] + [(0, 0)] * (x.ndim - 1)), batch)

    def chunks(
        self, policy: Callable[[Any], Policy], learn: Learn, rollout: int | None, twins: int
    ) -> Advance:
        self._running = None

        def learn_and_explore(state: Any, batch: Batch, words: Array) -> tuple[Any, Policy]:
            state = learn(state, batch, make_key(words))
            return state, policy(state)

        update, first_policy = jit(learn_and_explore, donate_argnums=0), jit(policy)

        def advance(state: Any, saved: np.ndarray, seed: Array, first: int, count: int) -> tuple[Any, Any]:
            lanes = self._running = self._running or _Lanes(self.task, len(saved))
            exploring = first_policy(state)
            for index in range(first, first + count):
                rng = np.random.default_rng([*seed, index])
                batch = self._collect(exploring, lanes, rng, rollout, twins)
                words = rng.integers(2**32, size=2, dtype=np.uint32)
                state, exploring = update(state, batch if rollout else self._padded(batch), words)
            return state, saved

        return advance

    def abandon(self, lanes: np.ndarray, length: int) -> np.ndarray:
        if self._running:
            self._running.time[self._running.time >= length] = 0
        return lanes

    def episodes(self, policy: Policy, lanes: int, seed: Array) -> Batch:
        return self._collect(policy, _Lanes(self.task, lanes), np.random.default_rng(seed), None)

    def episode_lanes(self, wanted: int) -> int:
        # Copies that all replay one series of episodes would count each episode many times over.
        return 1 if self.found.copies_agree else min(wanted, 50)

    def close(self) -> None:
        for group in self.groups.values():
            group.close()
