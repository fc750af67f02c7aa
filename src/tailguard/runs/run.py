"""A finished run, as `tailguard.train` returns it."""

from functools import cached_property
from typing import Any

import msgspec

from tailguard.runs.folder import Folder, PathName
from tailguard.runs.policy import Policy, load


class Run:
    """`Run(path)` opens a finished run again."""

    def __init__(self, path: PathName) -> None:
        self.folder = Folder(path)
        self.path, self.config, self.result = self.folder.path, self.folder.config, self.folder.read_result()
        self.certificate, self.steps = self.result.certificate, self.result.steps

    @cached_property
    def policy(self) -> Policy:
        return load(self.path)

    @cached_property
    def metrics(self) -> list[dict[str, float]]:
        return self.folder.read_metrics()

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        config, result = self.config, self.result
        return {
            "run": str(self.path),
            "env": config.name,
            "agent": config.agent,
            "seed": config.seed,
            "steps": result.steps,
            "calibration_steps": result.calibration_steps,
            "certification_steps": result.certification_steps,
            "seconds": result.seconds,
            "attempts": result.attempts,
            "training_cost": result.training_cost,
        } | msgspec.to_builtins(self.certificate)

    def __repr__(self) -> str:
        shown = self.certificate
        return f"Run({str(self.path)!r}, verdict={shown.verdict!r}, return={shown.mean_return:.4g})"
