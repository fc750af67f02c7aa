"""One Gymnasium-style environment, with its many dialects read into one form."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from tailguard.core.errors import InputError
from tailguard.core.limits import UNNAMED
from tailguard.envs.source import Source

LONGEST_EPISODE = 100_000
NEVER_ENDS = (
    "An episode did not end in {:,} steps. A limit is on whole episodes, so set their length: "
    "--max-episode-steps N (max_episode_steps=N in Python), or return truncated=True."
)
_OLD_GYM = (
    "This is the old Gym interface. Move to Gymnasium's: reset(seed=None, options=None) returns "
    "(observation, info), and step returns (observation, reward, terminated, truncated, info)."
)


def scalar(value: Any, field: str) -> float:
    if type(value) is float:
        return value
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "fiub":
        several = (
            " For several costs give a dict, such as {'heat': 0.5, 'wear': 0}." if field == "cost" else ""
        )
        raise InputError(f"The environment's {field} must be one number, not {value!r}.{several}")
    return float(array.item())


def named(cost: Any) -> Mapping[str, Any]:
    return {} if cost is None else cost if isinstance(cost, Mapping) else {UNNAMED: cost}


class HostEnv:
    def __init__(self, source: Source, env: Any = None) -> None:
        self.env = source.make() if env is None else env
        for part in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(self.env, part):
                raise InputError(
                    f"{source.name} gave {self.env!r}, which has no {part}. Return a gymnasium.Env."
                )
        if hasattr(self.env, "single_action_space"):
            raise InputError(
                f"{source.name} is a vector environment. Return a single one; lanes are made for you."
            )
        self.cost_function = source.cost_function()
        self.cost_origin = "your cost function" if self.cost_function else 'info["cost"]'
        declared = vars(self.env).get("max_episode_steps")
        self.cut = source.max_episode_steps or (declared if isinstance(declared, int) else None)
        self.time, self.before = 0, None

    def reset(self, seed: int) -> Any:
        try:
            result = self.env.reset(seed=seed)
        except TypeError as error:
            if "'seed'" not in str(error):
                raise
            raise InputError(f"reset() takes no seed. {_OLD_GYM}") from None
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise InputError(f"reset() did not return (observation, info). {_OLD_GYM}")
        self.time = 0
        if self.cost_function:
            self.before = copy.deepcopy(result[0])
        return result[0]

    def step(self, action: Any) -> tuple[Any, float, Any, bool, bool]:
        """Observation, reward, cost as it was given, terminated, and terminated or truncated."""
        result = self.env.step(copy.deepcopy(action) if self.cost_function else action)
        if len(result) == 5:
            observation, reward, terminated, truncated, info = result
            cost = info.get("cost") if info else None
        elif len(result) == 6:
            observation, reward, cost, terminated, truncated, info = result
            self.cost_origin = (
                self.cost_origin if self.cost_function else "the third of six values from step()"
            )
        else:
            raise InputError(f"step() returned {len(result)} values, not five. {_OLD_GYM}")
        if self.cost_function:
            cost = self.cost_function(self.before, action, observation, info)
            self.before = copy.deepcopy(observation)
        self.time += 1
        done = bool(terminated or truncated or self.time == self.cut)
        if self.time >= LONGEST_EPISODE and not done:
            raise InputError(NEVER_ENDS.format(self.time))
        return observation, scalar(reward, "reward"), cost, bool(terminated), done

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()
