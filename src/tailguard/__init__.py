"""Safe reinforcement learning with a certified limit on the worst episodes.

Names are imported when first used, so that `import tailguard` and `--help` do not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

_HOMES = {
    "train": "api.train",
    "resume": "api.train",
    "evaluate": "api.evaluate",
    "check": "api.check",
    "report": "api.report",
    "export": "api.export",
    "recalibrate": "api.recertify",
    "certify_controller": "api.recertify",
    "sweep": "api.sweep",
    "resume_sweep": "api.sweep",
    "load": "runs.policy",
    "Policy": "runs.policy",
    "Explanation": "runs.policy",
    "Run": "runs.run",
    "certify": "training.certificate",
    "Certificate": "training.certificate",
    "Env": "core.protocols",
    "Step": "core.protocols",
    "InputError": "core.errors",
    "SimulatorError": "core.errors",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from tailguard.api.check import check as check
    from tailguard.api.evaluate import evaluate as evaluate
    from tailguard.api.export import export as export
    from tailguard.api.recertify import certify_controller as certify_controller
    from tailguard.api.recertify import recalibrate as recalibrate
    from tailguard.api.report import report as report
    from tailguard.api.sweep import resume_sweep as resume_sweep
    from tailguard.api.sweep import sweep as sweep
    from tailguard.api.train import resume as resume
    from tailguard.api.train import train as train
    from tailguard.core.errors import InputError as InputError
    from tailguard.core.errors import SimulatorError as SimulatorError
    from tailguard.core.protocols import Env as Env
    from tailguard.core.protocols import Step as Step
    from tailguard.runs.policy import Explanation as Explanation
    from tailguard.runs.policy import Policy as Policy
    from tailguard.runs.policy import load as load
    from tailguard.runs.run import Run as Run
    from tailguard.training.certificate import Certificate as Certificate
    from tailguard.training.certificate import certify as certify


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tailguard' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
