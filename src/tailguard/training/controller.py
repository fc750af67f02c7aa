"""A user's own controller, with or without the shield, as a policy that calibration can work on."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.experimental import io_callback

from tailguard.core.errors import InputError
from tailguard.core.protocols import Array, Batch, Collector
from tailguard.core.spaces import put_together, take_apart
from tailguard.core.task import Task


class Proposer:
    """Calls the controller in each lane. One that takes no argument makes a new one for each episode."""

    def __init__(self, task: Task, controller: Callable[..., Any]) -> None:
        self.task, self.maker = task, controller
        try:
            inspect.signature(controller).bind()
        except TypeError:
            self.maker = lambda: controller
        self.controllers: list[Callable[[Any], Any]] = []
        self.proposals: list[np.ndarray] = []
        self.error: Exception | None = None

    def restart(self, lanes: int) -> None:
        self.controllers, self.proposals = [self.maker() for _ in range(lanes)], []
        if not callable(self.controllers[0]):
            raise InputError("A controller is a function of the observation, or a class whose objects are.")

    def __call__(self, features: np.ndarray) -> np.ndarray:
        observations, actions = self.task.observations, self.task.actions
        proposal = np.zeros((len(features), actions.size), actions.dtype)
        # An error cannot pass through compiled code, so it waits until the episodes are over.
        try:
            parts = observations.decode(np.nan_to_num(features))
            if not self.error:
                given = [act(observations.assemble(parts, lane)) for lane, act in enumerate(self.controllers)]
                columns = zip(*(take_apart(actions.space, action) for action in given), strict=True)
                leaves = (np.array(column) for column in columns)
                shaped = (
                    x.reshape(-1, *leaf.shape) if x[0].size == 1 == np.prod(leaf.shape) else x
                    for x, leaf in zip(leaves, actions.leaves, strict=True)
                )
                proposal = actions.encode(
                    actions.own_types(actions.read(put_together(actions.space, shaped))[0])
                )
        except Exception as error:
            self.error = error
        self.proposals.append(proposal)
        return proposal


class Guarded(eqx.Module):
    """The controller's actions, passed through the shield of the actor-free policy `core` if there is one."""

    core: Any
    proposer: Proposer = eqx.field(static=True)

    noise_size = 0

    @property
    def caution(self) -> Array:
        return self.core.caution

    def with_caution(self, caution: Array) -> Guarded:
        return replace(self, core=self.core.with_caution(caution))

    def variants(self) -> list[Guarded]:
        return [self]

    def __call__(self, features: Array, noise: Array) -> Array:
        codec = self.proposer.task.actions
        proposal = io_callback(
            self.proposer, jax.ShapeDtypeStruct((len(features), codec.size), codec.dtype), features
        )
        return proposal if self.core is None else self.core.shield(features, proposal)[0]


class ControllerCollector:
    """Gives each episode a fresh controller, and notes where the shield changed its action."""

    def __init__(self, inner: Collector) -> None:
        self.inner = inner

    def episode_lanes(self, wanted: int) -> int:
        return self.inner.episode_lanes(wanted)

    def episodes(self, policy: Guarded, lanes: int, seed: Array) -> Batch:
        policy.proposer.restart(lanes)
        batch = self.inner.episodes(policy, lanes, seed)
        if policy.proposer.error:
            raise policy.proposer.error
        changed = (np.stack(policy.proposer.proposals) != batch.action).any(-1) & batch.live
        return batch if policy.core is None else batch._replace(shielded=changed)
