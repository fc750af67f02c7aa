"""Writing a run's policy as an ONNX file."""

from importlib.util import find_spec
from pathlib import Path

from tailguard.core.errors import InputError
from tailguard.runs.files import output_path, write_bytes
from tailguard.runs.folder import PathName
from tailguard.runs.policy import load


def export(run: PathName, out: PathName) -> Path:
    """Writes the policy, with its solver, normaliser and action scaling, once it is shown to match `act`."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError(
            "Export needs ONNX. Install tailguard with its 'onnx' extra: pip install '.[onnx]' in a clone."
        )
    from tailguard.exporting.model import build, verify

    path, policy = output_path(out, ".onnx"), load(run)
    model = build(policy).SerializeToString()
    verify(policy, model)
    write_bytes(path, model)
    return path
