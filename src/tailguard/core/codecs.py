"""Between an environment's own values and the flat vectors that agents see.

`xp` is NumPy or jax.numpy, so the host collector, the compiled one and the exported model share this code.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from tailguard.core.errors import InputError
from tailguard.core.spaces import choices, describe, leaf_names, leaves, put_together, take_apart

MOST_FEATURES = 100_000
LARGEST = float(np.finfo(np.float32).max)


class Codec:
    noun: str

    def __init__(self, space: Any) -> None:
        self.space, self.leaves = space, leaves(space)
        self.nested = isinstance(space, Dict | Tuple)
        self.choices = [None if isinstance(leaf, Box) else choices(leaf) for leaf in self.leaves]

    def read(self, value: Any) -> tuple[list[np.ndarray], bool]:
        """Checks a caller's value. Gives its leaves with a batch axis, and whether it had one already."""
        try:
            if self.nested and isinstance(value, list) and all(isinstance(v, Mapping | tuple) for v in value):
                parts = list(zip(*(take_apart(self.space, item) for item in value), strict=True))
            else:
                parts = take_apart(self.space, value) if self.nested else [value]
            arrays = [np.asarray(part) for part in parts]
            batch = arrays[0].shape[: max(arrays[0].ndim - len(self.leaves[0].shape), 0)]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"Expected an {self.noun} from {self.space}, or a batch: {error!r}.") from None
        for array, leaf, discrete in zip(arrays, self.leaves, self.choices, strict=True):
            if len(batch) > 1 or array.shape != batch + leaf.shape:
                raise InputError(
                    f"Expected an {self.noun} of shape {leaf.shape}, or a batch of them along a first axis, "
                    f"but got shape {array.shape}."
                )
            if array.dtype.kind not in "fiub" or not np.abs(array).max(initial=0) <= LARGEST:
                raise InputError(
                    f"Expected an {self.noun} of finite numbers, but it holds NaN, infinity or text."
                )
            if discrete is not None:
                index = array.reshape(-1, len(discrete[0])) - discrete[0]
                if ((index < 0) | (index >= discrete[1]) | (index % 1 != 0)).any():
                    raise InputError(f"Expected an {self.noun} that is a member of {leaf}, but got {array}.")
        return (arrays, True) if batch else ([array[None] for array in arrays], False)

    def assemble(self, parts: list[Any], row: int | None = None) -> Any:
        """Decoded leaves as one value of the space: the whole batch, or one row of it."""
        if not self.nested:
            return parts[0] if row is None else parts[0][row]
        return put_together(self.space, iter(parts if row is None else [part[row] for part in parts]))


class ObservationCodec(Codec):
    """Boxes are flattened, and discrete values are one-hot."""

    noun = "observation"

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.size = sum(
            math.prod(leaf.shape) if discrete is None else int(discrete[1].sum())
            for leaf, discrete in zip(self.leaves, self.choices, strict=True)
        )
        if not 0 < self.size <= MOST_FEATURES:
            raise InputError(
                f"An observation holds {self.size:,} numbers; it must hold 1 to {MOST_FEATURES:,}. "
                "Give the agent the few quantities that describe the plant."
            )

    @property
    def layout(self) -> Any:
        """Equal for spaces whose values encode alike, whatever their bounds."""
        forms = (leaf.shape if isinstance(leaf, Box) else describe(leaf) for leaf in self.leaves)
        return put_together(self.space, forms), leaf_names(self.space, "")

    def encode(self, parts: list[Any], xp: Any = np) -> Any:
        """Leaves with a batch axis, to float32 rows."""
        columns = []
        for part, leaf, discrete in zip(parts, self.leaves, self.choices, strict=True):
            flat = part.reshape(part.shape[0], math.prod(leaf.shape))
            if discrete is None:
                columns.append(flat.astype(np.float32))
            else:
                for component, (first, count) in enumerate(zip(*discrete, strict=True)):
                    values = np.arange(first, first + count, dtype=np.int32)
                    columns.append((flat[:, component : component + 1] == values).astype(np.float32))
        return columns[0] if len(columns) == 1 else xp.concatenate(columns, axis=1)

    def decode(self, rows: np.ndarray) -> list[np.ndarray]:
        """The inverse of `encode`. Of a discrete value's columns, the largest wins."""
        parts, start = [], 0
        for leaf, discrete in zip(self.leaves, self.choices, strict=True):
            width = math.prod(leaf.shape) if discrete is None else discrete[1].sum()
            flat, start = rows[:, start : start + width], start + width
            if discrete is not None:
                flat = discrete[0] + np.stack(
                    [each.argmax(1) for each in np.split(flat, discrete[1].cumsum()[:-1], 1)], 1
                )
            parts.append(flat.reshape(-1, *leaf.shape).astype(leaf.dtype))
        return parts


class ActionCodec(Codec):
    """Continuous actions span [-1, 1]. A discrete action is a vector of indices below `counts`."""

    noun = "action"

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        discrete = [each for each in self.choices if each is not None]
        if 0 < len(discrete) < len(self.leaves):
            raise InputError(
                f"The action space {space} mixes continuous and discrete parts. Make it all Box, "
                "and round the discrete parts inside step()."
            )
        self.counts = tuple(int(count) for _, counts in discrete for count in counts)
        self.dtype = np.int32 if self.counts else np.float32
        self.ends = np.cumsum([0] + [math.prod(leaf.shape) for leaf in self.leaves]).tolist()
        self.size: int = self.ends[-1]
        for leaf in self.leaves:
            if isinstance(leaf, Box) and not max(np.abs(leaf.low).max(), np.abs(leaf.high).max()) < 1e30:
                raise InputError(
                    f"The action space {leaf} is unbounded. Give the Box a finite low and high: "
                    "the range that the actuator really has."
                )
        self.ranges = [
            (leaf.low / 2 + leaf.high / 2, leaf.high / 2 - leaf.low / 2) if isinstance(leaf, Box) else (0, 1)
            for leaf in self.leaves
        ]

    def decode(self, actions: Any, xp: Any = np) -> list[Any]:
        """Rows of agent actions, to leaves in the environment's units and types."""
        parts = []
        for index, leaf in enumerate(self.leaves):
            flat = actions[:, self.ends[index] : self.ends[index + 1]] if self.nested else actions
            part = flat.reshape(flat.shape[0], *leaf.shape)
            if (discrete := self.choices[index]) is not None:
                part = part + discrete[0].reshape(leaf.shape)
            else:
                centre, radius = self.ranges[index]
                part = xp.minimum(xp.maximum(centre + radius * part, leaf.low), leaf.high)
                part = part if leaf.dtype.kind == "f" else xp.round(part)
            narrow = np.float32 if leaf.dtype.kind == "f" else np.int32
            parts.append(part.astype(leaf.dtype if xp is np else narrow))
        return parts

    def encode(self, parts: list[Any], xp: Any = np) -> Any:
        """The inverse of `decode`. An action outside the box stays outside [-1, 1]."""
        columns = []
        for part, discrete, (centre, radius) in zip(parts, self.choices, self.ranges, strict=True):
            flat = (part - centre) / np.where(radius > 0, radius, 1)
            flat = flat.reshape(part.shape[0], math.prod(part.shape[1:]))
            columns.append(flat if discrete is None else flat - discrete[0])
        return xp.concatenate(columns, axis=1).astype(self.dtype)

    def own_types(self, parts: list[Any]) -> list[np.ndarray]:
        """New arrays of the space's dtypes. Boxes are clipped again, since float32 rounds a float64 bound."""
        return [
            np.minimum(np.maximum(np.asarray(part), leaf.low), leaf.high).astype(leaf.dtype, copy=False)
            if discrete is None
            else np.array(part, leaf.dtype)
            for part, leaf, discrete in zip(parts, self.leaves, self.choices, strict=True)
        ]

    def flat(self, actions: np.ndarray) -> np.ndarray:
        """Rows of agent actions, as rows in the environment's units."""
        return np.concatenate(
            [part.reshape(len(part), -1) for part in self.decode(actions)], 1, dtype=np.float32
        )
