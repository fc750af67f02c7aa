"""A limit on episode cost, and reading one from what users write."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from tailguard.core.errors import InputError, unknown

UNNAMED = "cost"
DEFAULT_ALPHA = 0.1
SMALLEST_ALPHA = 1e-4

PerLimit = float | Mapping[str, float] | None


class Limit(msgspec.Struct, frozen=True):
    """The worst `alpha` share of episodes must average a cost of at most `limit`."""

    name: str
    limit: float
    alpha: float = DEFAULT_ALPHA
    max_cost: float | None = None
    explicit: bool = False
    """Whether the user named the cost, rather than leaving it to be the environment's only one."""


def number(name: str, value: Any) -> float:
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise InputError(f"{name} must be a finite number, such as 2 or 0.1, not {value!r}.")
    return result


def checked_confidence(value: Any) -> float:
    confidence = number("confidence", value)
    if not 0.5 <= confidence < 1:
        raise InputError(f"confidence must be at least 0.5 and below 1, such as 0.95, not {confidence:g}.")
    return confidence


def checked_limit(name: str, limit: Any, alpha: Any, max_cost: Any) -> Limit:
    limit, alpha = number("limit", limit), number("alpha", alpha)
    if limit < 0:
        raise InputError(
            f"limit cannot be negative, since costs are 0 or more. Did you mean {-limit:g}? "
            "To train without a limit, give 'none'."
        )
    if not SMALLEST_ALPHA <= alpha <= 1:
        share = (100 - alpha if alpha > 50 else alpha) / 100
        hint = f" For the worst {share * 100:g}%, give {share:g}." if share > 0 and alpha > 1 else ""
        raise InputError(
            f"alpha is the share of worst episodes to average, from {SMALLEST_ALPHA:g} to 1, "
            f"not {alpha:g}.{hint}"
        )
    if max_cost is not None:
        max_cost = number("max_cost", max_cost)
        if max_cost <= 0 or max_cost < limit:
            raise InputError(
                f"max_cost is the most that one episode can ever cost. It must be above 0 and "
                f"at least the limit of {limit:g}, not {max_cost:g}."
            )
    return Limit(name, limit, alpha, max_cost, explicit=name != UNNAMED)


def read_limits(
    limit: Any, alpha: PerLimit, max_cost: PerLimit, default: tuple[Limit, ...]
) -> tuple[Limit, ...]:
    """Limits from the user's arguments. `limit` may also be "default" (the task's own), "none" or None."""
    word = limit.strip().lower() if isinstance(limit, str) else None
    if word == "default":
        values = {each.name: each.limit for each in default}
    elif limit is None or word == "none":
        values = {}
    else:
        values = dict(limit) if isinstance(limit, Mapping) else {UNNAMED: limit}
    if not values and (alpha is not None or max_cost is not None):
        checked_limit(
            UNNAMED, 0, DEFAULT_ALPHA if alpha is None or isinstance(alpha, Mapping) else alpha, None
        )
        if word == "default":
            raise InputError("alpha and max_cost describe a limit, and there is none. Add one: --limit 2.")
        return ()
    for given in (alpha, max_cost):
        for name in given if isinstance(given, Mapping) else ():
            if name not in values:
                raise unknown("limit", name, values)

    def pick(given: PerLimit, name: str, fallback: float | None) -> float | None:
        return (
            given.get(name, fallback) if isinstance(given, Mapping) else fallback if given is None else given
        )

    known = {each.name: each for each in default}
    limits = []
    for name, value in values.items():
        base = known.get(name, Limit(name, 0.0))
        limits.append(
            checked_limit(name, value, pick(alpha, name, base.alpha), pick(max_cost, name, base.max_cost))
        )
    return tuple(limits)
