"""Writing files whole or not at all, and telling on reading whether they are as they were written."""

import csv
import hashlib
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from tailguard.core.errors import InputError, SaveError

FORMAT = 1


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. It takes the place of `path` only once it is safely on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise SaveError(f"Could not write {path}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def output_path(name: Any, suffix: str) -> Path:
    """Where to write a file that the user named. The suffix keeps it from replacing one of another kind."""
    path = Path(name).expanduser()
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"--out must name a file that ends in {suffix}, not '{name}'.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {path.parent}: {error.strerror}. Choose another --out."
        ) from None
    return path


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    """CSV. Text that a spreadsheet would take for a formula gets a quote in front."""

    def cell(value: Any) -> Any:
        return (
            f"'{value}"
            if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
            else value
        )

    text, names = io.StringIO(), list(dict.fromkeys(name for row in reversed(rows) for name in row))
    csv.writer(text).writerows([names, *([cell(row.get(name)) for name in names] for row in rows)])
    write_bytes(path, text.getvalue().encode())


def _checksum(facts: Any, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(msgspec.json.encode(facts, order="sorted"))
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _seal(facts: Any, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    body = {"format": FORMAT} | msgspec.json.decode(msgspec.json.encode(facts))
    return body | {"checksum": _checksum(body, arrays)}


def _unseal(
    path: Path, read: Callable[[], tuple[Any, dict[str, np.ndarray]]]
) -> tuple[Any, dict[str, np.ndarray]]:
    try:
        text, arrays = read()
        facts = dict(msgspec.json.decode(text))
        newer = facts["format"] > FORMAT
    except (ValueError, TypeError, KeyError, msgspec.DecodeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Restore it from a copy.") from None
    if newer:
        raise InputError(
            f"{path} has format {facts['format']}, from a newer tailguard; this one reads up to {FORMAT}. "
            "Upgrade tailguard."
        )
    if facts.pop("checksum", None) != _checksum(facts, arrays):
        raise InputError(
            f"{path} was edited or corrupted after it was saved: its checksum differs. Restore it."
        )
    return facts, arrays


def write_facts(path: Path, facts: Any) -> None:
    write_json(path, _seal(facts, {}))


def read_facts(path: Path) -> Any:
    return _unseal(path, lambda: (path.read_text("utf-8-sig"), {}))[0]


def _named(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def write_arrays(path: Path, facts: Any, tree: Any) -> None:
    arrays = {name: np.asarray(leaf, order="C") for name, leaf in _named(tree).items()}
    metadata = {"tailguard": msgspec.json.encode(_seal(facts, arrays)).decode()}
    with replacing(path) as partial:
        safetensors.numpy.save_file(arrays, partial, metadata)


def read_arrays(path: Path) -> tuple[Any, dict[str, np.ndarray]]:
    def read() -> tuple[Any, dict[str, np.ndarray]]:
        with safetensors.safe_open(path, "numpy") as file:
            return file.metadata()["tailguard"], {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118

    return _unseal(path, read)


def fill(path: Path, skeleton: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A pytree like `skeleton`, with the arrays that were read from `path`."""
    wanted = _named(skeleton)
    for name, like in wanted.items():
        if name not in arrays or arrays[name].shape != like.shape:
            raise InputError(
                f"{path} does not fit this run and environment: '{name}' is missing or has another shape."
            )
    return jax.tree.unflatten(jax.tree.structure(skeleton), [arrays[name] for name in wanted])
