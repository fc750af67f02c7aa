"""Typed settings, read from keywords, flags or a file."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from tailguard.core.errors import InputError, unknown
from tailguard.core.task import Task

Count = Annotated[int, Meta(ge=1, le=10**9)]
Size = Annotated[int, Meta(ge=1, le=2**16)]
Depth = Annotated[int, Meta(ge=0, le=16)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Discount = Annotated[float, Meta(ge=0, lt=1)]
Objective = Literal["start", "average-value", "average-reward"]


class AgentSettings(msgspec.Struct, frozen=True, kw_only=True):
    lanes: Size = 16
    """Copies of the environment that run side by side."""
    window: Size = 64
    """How many of the latest episodes measure return and risk during training."""

    def floats(self, task: Task) -> dict[str, float]:
        """Roughly how many numbers training holds at once, by the settings that decide it."""
        return {}


def convert(name: str, value: Any, kind: Any) -> Any:
    """`value` as a `kind`. Text is parsed, since flags arrive as text."""
    plain = value.item() if isinstance(value, np.generic) else value
    plain = plain.replace("_", "") if isinstance(plain, str) and plain[:1].isdigit() else plain
    try:
        result = msgspec.convert(plain, kind, strict=False)
    except msgspec.ValidationError as error:
        allowed = getattr(msgspec.inspect.type_info(kind), "values", None)
        reason = f"Choose from: {', '.join(map(str, allowed))}" if allowed else str(error).replace("`", "")
        raise InputError(f"{name} cannot be {value!r}. {reason}.") from None
    if isinstance(result, float) and not math.isfinite(result):
        raise InputError(f"{name} must be finite, not {value!r}.")
    return result


def typed_settings(kind: type[msgspec.Struct], values: Mapping[str, Any]) -> dict[str, Any]:
    types = {field.name: field.type for field in msgspec.structs.fields(kind)}
    for name in values:
        if name not in types:
            raise unknown("setting", name, types)
    return {name: convert(name, value, types[name]) for name, value in values.items()}


def read_settings[S: msgspec.Struct](kind: type[S], values: Mapping[str, Any]) -> S:
    return kind(**typed_settings(kind, values))
