"""Finding the first output of a simulator that cannot be learned from."""

from typing import Any

import numpy as np

from tailguard.core.errors import InputError, bad_output
from tailguard.core.protocols import Array

NO_FAULT = np.zeros(3, np.int32)
_FIELDS = ("observation", "action", "observation", "reward", "cost")


def first_fault(
    before: Array,
    action: Array,
    after: Array,
    reward: Array,
    cost: Array,
    time: Array,
    episode: Array,
    xp: Any = np,
) -> Array:
    """(field, episode, step) of the earliest bad value, or zeros. Lanes whose `episode` is 0 are idle."""
    flags = [~xp.isfinite(rows).all(-1) for rows in (before, action, after, reward[..., None])]
    bad = xp.stack([*flags, ~(xp.isfinite(cost) & (cost >= 0)).all(-1)], -1) & (episode > 0)[..., None]
    place, kind = xp.divmod(xp.argmax(bad.ravel()), len(_FIELDS))
    found = xp.stack([kind + 1, episode.ravel()[place], time.ravel()[place] + (kind > 0)])
    return xp.where(bad.any(), found, 0).astype(np.int32)


def raise_fault(fault: Array) -> None:
    kind, episode, step = np.asarray(fault).tolist()
    if kind and _FIELDS[kind - 1] == "action":
        raise InputError(
            "Learning diverged: the policy gave a NaN action. Train again with a lower learning_rate."
        )
    if kind:
        raise bad_output(_FIELDS[kind - 1], episode, step)
