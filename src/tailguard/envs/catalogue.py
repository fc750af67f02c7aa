"""The built-in tasks by name. Listing them imports none of them."""

from typing import Any, NamedTuple

from tailguard.core.limits import UNNAMED, Limit


class Entry(NamedTuple):
    maker: str
    about: str
    limit: float | None = None
    arguments: tuple[Any, ...] = ()

    @property
    def limits(self) -> tuple[Limit, ...]:
        return () if self.limit is None else (Limit(UNNAMED, self.limit),)


def _robot(name: str, speed: float, planar: bool = False) -> Entry:
    about = f"MuJoCo's {name}, with a cost for each step above {speed} m/s"
    return Entry("speed_limit:SpeedLimit", about, 25.0, (name, speed, planar))


BUILT_IN = {
    "tank": Entry("tank:Tank", "Hold the lower of two tanks full without overfilling the upper one", 2.0),
    "hazards": Entry("hazards:Hazards", "Steer a noisy point round hazards to a goal", 1.0),
    "crash": Entry("crash:Crash", "Drive fast on changing grip; crashes are rare and costly", 10.0),
    "pendulum": Entry("classic:Pendulum", "Swing a pendulum up and hold it"),
    "cartpole": Entry("classic:CartPole", "Balance a pole on a cart"),
    "rock-paper-scissors": Entry("small:RockPaperScissors", "Play an opponent that exploits any bias"),
    "aliased-grid": Entry("small:AliasedGrid", "Find the gold where two cells look alike"),
    "maintenance": Entry("small:Maintenance", "A continuing task: when to repair a wearing machine"),
    "halfcheetah-speed": _robot("HalfCheetah", 3.2096),
    "hopper-speed": _robot("Hopper", 0.7402),
    "swimmer-speed": _robot("Swimmer", 0.2282),
    "walker2d-speed": _robot("Walker2d", 2.3415),
    "ant-speed": _robot("Ant", 2.6222, planar=True),
    "humanoid-speed": _robot("Humanoid", 1.4149, planar=True),
}
