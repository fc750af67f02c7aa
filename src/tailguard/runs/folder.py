"""A run's folder: what each file is called, and reading and writing it."""

import csv
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import filelock
import jax
import msgspec
import numpy as np

from tailguard.core.errors import InputError
from tailguard.core.protocols import Agent
from tailguard.runs import files
from tailguard.runs.config import Config, Result
from tailguard.training.loop import Progress

CONFIG, CHECKPOINT, POLICY = "run.json", "checkpoint.safetensors", "policy.safetensors"
CERTIFICATE, EVIDENCE, METRICS, REPORT = (
    "certificate.json",
    "episodes.safetensors",
    "metrics.csv",
    "report.html",
)
_RESULT_FILES = (POLICY, CERTIFICATE, EVIDENCE)

PathName = str | PathLike[str]


class Folder:
    def __init__(self, path: PathName) -> None:
        self.path = Path(path).expanduser()

    def refuse_if_taken(self) -> None:
        if (self.path / CONFIG).exists():
            raise InputError(
                f"{self.path} already holds a run. Choose another --out, or go on with: "
                f"tailguard resume {self.path}"
            )
        for name in (*_RESULT_FILES, CHECKPOINT, METRICS, REPORT):
            if (self.path / name).exists():
                raise InputError(
                    f"{self.path} already holds a {name}, which a run would replace. Choose another --out."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the lock when the process ends, however it ends."""
        lock = filelock.FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another process is using {self.path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to the folder {self.path}: {error.strerror}. Choose another."
            ) from None
        try:
            yield
        finally:
            lock.release()

    @cached_property
    def config(self) -> Config:
        if not (self.path / CONFIG).is_file():
            inner = sorted(self.path.glob(f"*/{CONFIG}"))
            hint = (
                f"Did you mean {inner[0].parent}?"
                if inner
                else "Give the folder that 'tailguard train' wrote."
            )
            raise InputError(f"{self.path} is not a run: it has no {CONFIG}. {hint}")
        return self._typed(CONFIG, files.read_facts(self.path / CONFIG), Config)

    @cached_property
    def agent(self) -> Agent:
        return self.config.make_agent()

    def _typed(self, name: str, facts: Any, kind: Any) -> Any:
        try:
            return msgspec.convert(facts, kind)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.path / name} is not a file of a tailguard run: {error}.") from None

    def _read(self, name: str) -> tuple[Any, dict[str, np.ndarray]]:
        identity = self.config.identity
        if not (self.path / name).is_file():
            raise InputError(
                f"{self.path} has no {name} yet. Finish the run with: tailguard resume {self.path}"
            )
        facts, arrays = files.read_arrays(self.path / name)
        if facts.get("identity") != identity:
            raise InputError(f"{self.path / name} belongs to another run than the {CONFIG} beside it.")
        return facts, arrays

    def write_config(self, config: Config) -> None:
        files.write_facts(self.path / CONFIG, config)
        self.config = config

    def _policy_skeleton(self) -> Any:
        return jax.eval_shape(self.agent.freeze, self.agent.init(np.random.default_rng(0)))

    def save_progress(self, progress: Progress, seconds: float) -> None:
        facts = {"identity": self.config.identity, "seconds": seconds, "snapshots": len(progress.snapshots)}
        facts |= {"iteration": progress.iteration, "rows": progress.rows, "spent": progress.spent}
        tree = {"learning": progress.learning, "lanes": progress.lanes, "snapshots": progress.snapshots}
        files.write_arrays(self.path / CHECKPOINT, facts, tree)
        self.write_metrics(progress.rows)

    def load_progress(self, start: Progress) -> tuple[Progress, float]:
        """The checkpoint and the seconds that it took, or `start` if there is none."""
        if not self.has_checkpoint:
            return start, 0.0
        facts, arrays = self._read(CHECKPOINT)
        snapshots = [self._policy_skeleton()] * facts["snapshots"]
        skeleton = {"learning": start.learning, "lanes": start.lanes, "snapshots": snapshots}
        stored = files.fill(self.path / CHECKPOINT, skeleton, arrays)
        return replace(start, **stored, **{key: facts[key] for key in ("iteration", "rows", "spent")}), facts[
            "seconds"
        ]

    def write_metrics(self, rows: list[dict[str, Any]]) -> None:
        files.write_table(self.path / METRICS, rows)

    def read_metrics(self) -> list[dict[str, float]]:
        if not (self.path / METRICS).exists():
            return []
        with (self.path / METRICS).open(encoding="utf-8-sig", newline="") as file:
            try:
                return [
                    {key: float(value) for key, value in row.items() if value} for row in csv.DictReader(file)
                ]
            except (ValueError, TypeError) as error:
                raise InputError(
                    f"{self.path / METRICS} was edited ({error}). Restore it, or delete it."
                ) from None

    def save_result(self, policy: Any, result: Result, evidence: dict[str, Any]) -> None:
        """The policy's file holds its certificate too, so no crash can pair a policy with another's."""
        files.write_arrays(
            self.path / EVIDENCE, {"identity": result.identity, "attempts": result.attempts}, evidence
        )
        files.write_arrays(self.path / POLICY, result, policy)
        self.write_certificate(result)

    def write_certificate(self, result: Result) -> None:
        files.write_json(self.path / CERTIFICATE, result.certificate)

    def keep_earlier(self, result: Result) -> None:
        """Copies a finished run's policy aside, as a run of its own, before more training replaces it."""
        earlier = self.path / "earlier" / str(result.budget)
        earlier.mkdir(parents=True, exist_ok=True)
        for name in (CONFIG, METRICS, *_RESULT_FILES):
            if (self.path / name).exists():
                with files.replacing(earlier / name) as partial:
                    shutil.copyfile(self.path / name, partial)

    @property
    def has_checkpoint(self) -> bool:
        return (self.path / CHECKPOINT).exists()

    @property
    def has_result(self) -> bool:
        return (self.path / POLICY).exists()

    def read_result(self) -> Result:
        return self._typed(POLICY, self._read(POLICY)[0], Result)

    def read_policy(self) -> tuple[Any, Result]:
        facts, arrays = self._read(POLICY)
        return files.fill(self.path / POLICY, self._policy_skeleton(), arrays), self._typed(
            POLICY, facts, Result
        )

    def read_evidence(self) -> dict[str, np.ndarray]:
        """The certification episodes: see `tailguard.runs.evidence`."""
        facts, arrays = self._read(EVIDENCE)
        if facts["attempts"] != self.read_result().attempts:
            raise InputError(
                f"{self.path} was stopped while saving. Finish it with: tailguard resume {self.path}"
            )
        return arrays
