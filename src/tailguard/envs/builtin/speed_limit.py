"""Gymnasium's v4 MuJoCo robots, with a cost of 1 for each step above a speed limit."""

import math
import warnings
from importlib.util import find_spec
from typing import Any

import gymnasium

from tailguard.core.errors import InputError


class SpeedLimit(gymnasium.Wrapper):
    def __init__(self, robot: str, speed: float, planar: bool = False) -> None:
        if find_spec("mujoco") is None:
            raise InputError("The speed-limit tasks need MuJoCo. Install tailguard with its 'mujoco' extra.")
        import mujoco

        # The published results are on v4, so advice to update it does not apply. Each copy would repeat it.
        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(lambda _: None)
        try:
            with warnings.catch_warnings(action="ignore"):
                super().__init__(gymnasium.make(f"{robot}-v4").unwrapped)
        finally:
            mujoco.set_mju_user_warning(handler)
        self.speed, self.planar, self.max_episode_steps = speed, planar, 1000

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        speed = math.hypot(info["x_velocity"], info["y_velocity"]) if self.planar else info["x_velocity"]
        info["cost"] = float(speed > self.speed)
        return *outcome, info
