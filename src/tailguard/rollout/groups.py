"""A group of host environments that step together, here or in worker processes. This imports no JAX."""

import contextlib
import signal
import traceback
from typing import Any

import cloudpickle
import numpy as np

from tailguard.core.errors import InputError, SimulatorError
from tailguard.core.spaces import take_apart
from tailguard.core.task import Task
from tailguard.envs.host import HostEnv, named, scalar
from tailguard.envs.source import Source


class LocalGroup:
    """Rows that `step` gives hold the observation, reward, terminated, done and then each cost."""

    def __init__(self, source: Source, task: Task) -> None:
        self.source, self.task = source, task
        self.envs: dict[int, HostEnv] = {}
        codec = task.observations
        self.plain = not codec.nested and codec.choices[0] is None
        self.shape = codec.leaves[0].shape
        self.columns = {name: codec.size + 3 + index for index, name in enumerate(task.cost_names)}

    def _flat(self, observation: Any) -> np.ndarray:
        if self.plain and getattr(observation, "shape", None) == self.shape:
            return observation.ravel()
        codec = self.task.observations
        parts = [np.asarray(part)[None] for part in take_apart(codec.space, observation)]
        if any(part.shape[1:] != leaf.shape for part, leaf in zip(parts, codec.leaves, strict=True)):
            raise InputError(
                f"The environment gave the observation {observation!r}, not one of {codec.space}."
            )
        return codec.encode(parts)[0]

    def reset(self, lanes: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        rows = np.empty((len(lanes), self.task.observations.size), np.float32)
        for row, lane, seed in zip(rows, lanes.tolist(), seeds.tolist(), strict=True):
            if lane not in self.envs:
                self.envs[lane] = HostEnv(self.source)
            row[:] = self._flat(self.envs[lane].reset(seed))
        return rows

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> np.ndarray:
        codec, size = self.task.actions, self.task.observations.size
        parts = codec.decode(actions)
        rows = np.zeros((len(lanes), size + 3 + len(self.columns)), np.float32)
        flags = []
        for index, lane in enumerate(lanes.tolist()):
            observation, reward, cost, terminated, done = self.envs[lane].step(codec.assemble(parts, index))
            rows[index, :size] = self._flat(observation)
            flags.append((reward, terminated, done))
            if cost is not None:
                self._write_costs(rows[index], cost)
        rows[:, size : size + 3] = flags
        return rows

    def _write_costs(self, row: np.ndarray, cost: Any) -> None:
        for name, value in named(cost).items():
            amount = scalar(value, "cost")
            if (column := self.columns.get(str(name))) is not None:
                row[column] = amount
            elif amount and len(self.task.limits) == 1 and not self.task.limits[0].explicit:
                raise InputError(
                    f"The environment gave a second cost, '{name}', "
                    "and the limit does not say which it is on. "
                    "Name each limit: --limit NAME=VALUE."
                )

    def close(self) -> None:
        for env in self.envs.values():
            env.close()


def _serve(pipe: Any, recipe: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    group = LocalGroup(*cloudpickle.loads(recipe))
    with contextlib.closing(group), contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, *arguments = pipe.recv()
            reply: Any
            try:
                reply = getattr(group, method)(*arguments)
            except InputError as error:
                reply = error
            except Exception:
                reply = SimulatorError(
                    f"The environment raised in a worker process:\n{traceback.format_exc()}"
                )
            pipe.send(reply)


class WorkerGroup:
    """The same interface over worker processes. Lane i lives in worker i mod the number of workers."""

    def __init__(self, source: Source, task: Task, workers: int) -> None:
        # loky spawns without importing the user's script again, so scripts need no __main__ guard.
        from loky.backend import get_context

        context, recipe = get_context("loky"), cloudpickle.dumps((source, task))
        self.pipes, self.processes = [], []
        for _ in range(workers):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, recipe), daemon=True)
            process.start()
            theirs.close()
            self.pipes.append(ours)
            self.processes.append(process)

    def _ask(self, method: str, lanes: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        owners = lanes % len(self.pipes)
        shares = [(pipe, mine) for index, pipe in enumerate(self.pipes) if (mine := owners == index).any()]
        try:
            for pipe, mine in shares:
                pipe.send((method, lanes[mine], inputs[mine]))
            replies = [pipe.recv() for pipe, _ in shares]
        except EOFError, ConnectionError:
            raise SimulatorError(
                "A worker process died while it ran the environment. To see why, run it in this process: "
                "--set workers=0."
            ) from None
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        rows = np.empty((len(lanes), replies[0].shape[1]), np.float32)
        for (_, mine), reply in zip(shares, replies, strict=True):
            rows[mine] = reply
        return rows

    def reset(self, lanes: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return self._ask("reset", lanes, seeds)

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self._ask("step", lanes, actions)

    def close(self) -> None:
        for pipe in self.pipes:
            pipe.close()
        for process in self.processes:
            process.join(2)
            process.terminate()
