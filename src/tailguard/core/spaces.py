"""Gymnasium spaces as trees of simple leaves, and as plain data for storage."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from tailguard.core.errors import InputError

SIMPLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def leaves(space: Any) -> list[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.values() if isinstance(space, spaces.Dict) else space
        return [leaf for child in children for leaf in leaves(child)]
    if not isinstance(space, SIMPLE):
        raise InputError(
            f"The space {space!r} is not supported. Use Gymnasium's Box, Discrete, MultiDiscrete or "
            "MultiBinary, or a Dict or Tuple of them."
        )
    return [space]


def leaf_names(space: Any, name: str) -> list[str]:
    """`name`, or for a Dict or Tuple, name.key for each leaf."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return [each for key, child in children for each in leaf_names(child, f"{name}.{key}")]
    return [name]


def take_apart(space: Any, value: Any) -> list[Any]:
    """The parts of `value`, one for each of `leaves(space)`."""
    if isinstance(space, spaces.Dict):
        return [part for name, child in space.items() for part in take_apart(child, value[name])]
    if isinstance(space, spaces.Tuple):
        return [part for child, item in zip(space, value, strict=True) for part in take_apart(child, item)]
    return [value]


def put_together(space: Any, parts: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: put_together(child, parts) for name, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(put_together(child, parts) for child in space)
    return next(parts)


def choices(leaf: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each component of a discrete leaf: its first value, and how many values it has."""
    if isinstance(leaf, spaces.MultiBinary):
        counts = np.full(leaf.shape, 2).ravel()
        return np.zeros_like(counts), counts
    sizes = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
    return np.ravel(leaf.start).astype(int), np.ravel(sizes).astype(int)


def describe(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "items": [[name, describe(child)] for name, child in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "items": [describe(child) for child in space]}
    kind = next(simple.__name__ for simple in SIMPLE if isinstance(space, simple))
    common = {"kind": kind, "shape": [int(size) for size in space.shape], "dtype": space.dtype.name}
    if isinstance(space, spaces.Box):
        # As text, because JSON has no infinity.
        return common | {side: getattr(space, side).ravel().astype(str).tolist() for side in ("low", "high")}
    first, counts = choices(space)
    return common | {"first": first.tolist(), "counts": counts.tolist()}


def rebuild(data: dict[str, Any]) -> Any:
    kind = data["kind"]
    if kind == "Dict":
        return spaces.Dict([(name, rebuild(child)) for name, child in data["items"]])
    if kind == "Tuple":
        return spaces.Tuple([rebuild(child) for child in data["items"]])
    shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"]).type
    if kind == "Box":
        low, high = (np.array(data[side]).astype(dtype).reshape(shape) for side in ("low", "high"))
        return spaces.Box(low, high, shape, dtype)
    if kind == "Discrete":
        return spaces.Discrete(data["counts"][0], start=data["first"][0])
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    return spaces.MultiDiscrete(
        np.reshape(data["counts"], shape), dtype, start=np.reshape(data["first"], shape)
    )
