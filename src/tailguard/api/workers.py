"""Finishing runs in other processes: on this machine, or on a Ray cluster."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

import loky

from tailguard.api.train import resume
from tailguard.core.errors import SimulatorError
from tailguard.envs.source import Source
from tailguard.runs.files import write_bytes
from tailguard.runs.folder import POLICY, Folder

Pending = list[tuple[Path, Source | None]]
_RETRIES = 3


def _finish(path: Path, source: Source | None) -> None:
    # Runs fill the cores between them, so each keeps to one.
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    # Or the first run to start would take three quarters of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if source is None:
        resume(path)
    else:
        resume(path, source.env, env_args=source.arguments, cost=source.cost)


def finish_locally(pending: Pending, jobs: int | None) -> Iterator[None]:
    pool = loky.ProcessPoolExecutor(min(jobs or loky.cpu_count(), len(pending)))
    try:
        for future in as_completed([pool.submit(_finish, *each) for each in pending]):
            yield future.result()
    except loky.BrokenProcessPool:
        raise SimulatorError(
            "A worker process died. The same command again goes on from the checkpoints."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _contents(path: Path) -> dict[str, bytes]:
    found = (each for each in path.rglob("*") if each.is_file() and not each.name.startswith("."))
    return {each.relative_to(path).as_posix(): each.read_bytes() for each in found}


def _unpack(path: Path, contents: dict[str, bytes]) -> None:
    # The policy comes last, since it marks the run as finished.
    for name in sorted(contents, key=POLICY.__eq__):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path / name, contents[name])


def _finish_remotely(name: str, contents: dict[str, bytes], source: Source | None) -> dict[str, bytes]:
    """A run's files travel with the task, so that nodes need no shared disk."""
    with tempfile.TemporaryDirectory() as scratch:
        _unpack(Path(scratch, name), contents)
        _finish(Path(scratch, name), source)
        return _contents(Path(scratch, name))


def finish_on_ray(pending: Pending, address: str) -> Iterator[None]:
    import ray

    ours = not ray.is_initialized()
    if ours:
        ray.init(address, log_to_driver=False)
    try:
        task: Any = ray.remote(num_cpus=1, max_retries=_RETRIES)(_finish_remotely)
        waiting = {task.remote(path.name, _contents(path), source): path for path, source in pending}
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            with Folder(path := waiting.pop(done)).locked():
                _unpack(path, ray.get(done))
            yield None
    finally:
        if ours:
            ray.shutdown()
