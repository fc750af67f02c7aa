"""The shapes that environments, policies, agents and collectors agree on."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from tailguard.core.task import Task

Array = Any
"""A NumPy or JAX array. This module does not import JAX, so that worker processes need not."""


class Step(NamedTuple):
    """One step's outcome. `cost` is a number, a dict of named numbers, or None."""

    observation: Any
    reward: Array
    cost: Any = None
    terminated: Array = False
    truncated: Array = False


class Env(Protocol):
    """A simulator in JAX: pure functions, with no auto-reset. Episodes are cut after `horizon` steps."""

    observation_space: Any
    action_space: Any
    horizon: int

    def reset(self, key: Array) -> tuple[Any, Any]:
        """The first state and its observation."""

    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Step]: ...


class Batch(NamedTuple):
    """Transitions, with axes [time, lane, ...]."""

    observation: Array
    action: Array
    reward: Array
    cost: Array
    next_observation: Array
    """The true next observation, also where the episode ended."""
    terminated: Array
    done: Array
    """Terminated or truncated."""
    live: Array
    """False for the padding after an episode, when whole episodes are collected."""
    time: Array
    """Steps taken in the episode before this one."""
    episode_return: Array
    """The episode's sum so far, this step included."""
    episode_cost: Array
    shielded: Array = None
    """Where the shield changed a controller's action, if there is a shield."""


class Episodes(NamedTuple):
    """The latest finished training episodes, in a ring."""

    returns: Array
    costs: Array
    lengths: Array
    count: Array
    """How many have ever finished."""
    fresh: Array
    """How many finished in the latest batch."""


class Context(NamedTuple):
    """What the training loop tells an agent with each batch."""

    key: Array
    progress: Array
    """The share of the step budget that is spent."""
    episodes: Episodes
    stride: Array = 0.0
    """The share of the budget that this batch took."""


class Policy(Protocol):
    """A pytree that maps rows of features and of standard normal noise to rows of actions."""

    @property
    def noise_size(self) -> int: ...

    def __call__(self, features: Array, noise: Array) -> Array: ...


class Agent(Protocol):
    """A learner. Its state is a pytree, and it never steps an environment."""

    task: Task
    settings: Any
    snapshots: int
    """How many earlier policies to keep, for calibration to choose among."""

    twins: int
    """The lanes fall into this many equal blocks that share their luck, so that they compare fairly."""

    @property
    def rollout(self) -> int | None:
        """Steps of each lane in a batch, or None for one whole episode in each lane."""

    def init(self, rng: np.random.Generator) -> Any: ...

    def policy(self, state: Any) -> Policy:
        """The policy that explores."""

    def update(self, state: Any, batch: Batch, context: Context) -> tuple[Any, dict[str, Array]]:
        """The next state, and figures to log."""

    def freeze(self, state: Any) -> Any:
        """The policy to deploy. Its `variants()` are the forms that calibration may choose among."""


Learn = Callable[[Any, Batch, Array], Any]
Advance = Callable[[Any, Any, Array, int, int], tuple[Any, Any]]


class Player(Protocol):
    """Plays whole episodes of one environment. A `seed` is two uint32 words."""

    def episodes(self, policy: Any, lanes: int, seed: Array) -> Batch:
        """One whole episode from a fresh start in each lane."""

    def episode_lanes(self, wanted: int) -> int:
        """How many lanes `episodes` should use, when about `wanted` episodes are asked for at a time."""


class Collector(Player, Protocol):
    """Also collects for training."""

    def start(self, lanes: int) -> Any:
        """The lanes' state before training: a pytree that checkpoints keep."""

    def chunks(
        self, policy: Callable[[Any], Policy], learn: Learn, rollout: int | None, twins: int
    ) -> Advance:
        """A function of (state, lanes, seed, first, count) that collects and learns `count` times."""

    def abandon(self, lanes: Any, length: int) -> Any:
        """Starts anew each lane whose episode has lasted `length` steps. That episode never finishes."""

    def close(self) -> None: ...
