"""The collector for JAX environments: collecting and learning compile into one program."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailguard.core.compiling import jit
from tailguard.core.protocols import Advance, Array, Batch, Learn, Policy
from tailguard.core.randomness import make_key, to_normal
from tailguard.core.spaces import take_apart
from tailguard.core.task import Task
from tailguard.envs.compiled import CompiledEnv
from tailguard.rollout.faults import NO_FAULT, first_fault, raise_fault

_EVALUATION_FLOATS = 8_000_000


class Lanes(NamedTuple):
    state: list[Array]
    time: Array
    """0 where the lane is due for a reset."""
    episode: Array
    episode_return: Array
    episode_cost: Array


def _where(mask: Array, chosen: Array, other: Array) -> Array:
    return jnp.where(jnp.expand_dims(mask, range(mask.ndim, chosen.ndim)), chosen, other)


class CompiledCollector:
    def __init__(self, env: CompiledEnv, task: Task) -> None:
        self.env, self.task, self.horizon = env, task, env.horizon
        self._state_types = jax.eval_shape(lambda: env.reset(make_key()))
        self._episodes = jit(
            lambda policy, lanes, seed: self._collect(policy, self.start(lanes), make_key(seed), None)[2:],
            static_argnums=1,
        )

    def start(self, lanes: int) -> Lanes:
        return Lanes(
            [np.zeros((lanes, *like.shape), like.dtype) for like in self._state_types],
            np.zeros(lanes, np.int32),
            np.arange(1, lanes + 1, dtype=np.int32),
            np.zeros(lanes, np.float32),
            np.zeros((lanes, len(self.task.cost_names)), np.float32),
        )

    def _features(self, lanes: Lanes) -> Array:
        codec = self.task.observations
        observation = jax.vmap(lambda state: self.env.unpack(state)[1])(lanes.state)
        rows = codec.encode(take_apart(codec.space, observation), jnp)
        return self.task.features(rows, lanes.episode_cost, lanes.time, jnp)

    def _step(self, policy: Policy, lanes: Lanes, noise: Array, keys: Array) -> tuple[Lanes, Batch]:
        task, features = self.task, self._features(lanes)
        action = policy(features, noise)
        state, step = jax.vmap(self.env.step)(
            lanes.state, task.actions.assemble(task.actions.decode(action, jnp)), keys
        )
        cost = (
            jnp.stack([step.cost.get(name, 0 * step.reward) for name in task.cost_names], -1)
            if task.cost_names
            else lanes.episode_cost
        )
        after = Lanes(
            state,
            lanes.time + 1,
            lanes.episode,
            lanes.episode_return + step.reward,
            lanes.episode_cost + cost,
        )
        done = step.terminated | step.truncated | (after.time >= self.horizon)
        outcome = (step.reward, cost, self._features(after), step.terminated, done, jnp.ones_like(done))
        return after, Batch(features, action, *outcome, lanes.time, after.episode_return, after.episode_cost)

    def _collect(
        self, policy: Policy, lanes: Lanes, key: Array, rollout: int | None, twins: int = 1
    ) -> tuple[Lanes, Array, Batch, Array]:
        """The lanes after it, a key to learn with, the batch, and its first fault."""
        count, length = len(lanes.time), rollout or self.horizon
        drawn = jnp.tile(
            jax.random.bits(key, (length + 1, count // twins, 4 + policy.noise_size), np.uint32),
            (1, twins, 1),
        )
        words, noise = drawn[1:, :, :4], to_normal(drawn[1:, :, 4:])

        def restart(lanes: Lanes, words: Array) -> Lanes:
            fresh = self.start(count)._replace(
                state=jax.vmap(self.env.reset)(make_key(words)), episode=lanes.episode
            )
            return jax.tree.map(lambda new, old: _where(lanes.time == 0, new, old), fresh, lanes)

        def step(lanes: Lanes, inputs: tuple[Array, Array]) -> tuple[Lanes, Any]:
            noise, words = inputs
            if rollout:
                lanes = restart(lanes, words[:, :2])
            after, batch = self._step(policy, lanes, noise, make_key(words[:, 2:]))
            if rollout:
                after = after._replace(
                    time=after.time * ~batch.done, episode=after.episode + count * batch.done
                )
            return after, (batch, lanes.episode)

        if not rollout:
            lanes = restart(lanes._replace(time=0 * lanes.time), words[0, :, :2])
        played: Any = jax.lax.scan(step, lanes, (noise, words))
        lanes, (batch, episode) = played
        if not rollout:
            ends = jnp.min(jnp.where(batch.done, batch.time, length), 0)
            live = batch.time <= ends
            # Zeros, since a simulator stepped past its end may give anything.
            batch = jax.tree.map(lambda x: _where(live, x, jnp.zeros_like(x)), batch)
            lanes = lanes._replace(episode=lanes.episode + count)
        fields = (
            batch.observation,
            batch.action,
            batch.next_observation,
            batch.reward,
            batch.cost,
            batch.time,
        )
        return lanes, make_key(drawn[0, 0, :2]), batch, first_fault(*fields, episode, jnp)

    def _chunk(
        self,
        policy: Callable[[Any], Policy],
        learn: Learn,
        rollout: int | None,
        twins: int,
        state: Any,
        lanes: Lanes,
        seed: Array,
        first: Array,
        count: Array,
    ) -> tuple[Any, Lanes, Array]:
        def iterate(index: Array, carry: tuple[Any, Lanes, Array]) -> tuple[Any, Lanes, Array]:
            state, lanes, earlier = carry
            key = make_key(seed + index.astype(np.uint32) * np.array([0, 1], np.uint32))
            lanes, learn_key, batch, fault = self._collect(policy(state), lanes, key, rollout, twins)
            return learn(state, batch, learn_key), lanes, jnp.where(earlier[0] > 0, earlier, fault)

        return jax.lax.fori_loop(first, first + count, iterate, (state, lanes, NO_FAULT))

    def chunks(
        self, policy: Callable[[Any], Policy], learn: Learn, rollout: int | None, twins: int
    ) -> Advance:
        chunk = partial(self._chunk, policy, learn, rollout, twins)
        one, many = (jit(f, donate_argnums=0) for f in (chunk, jax.vmap(chunk, (0, 0, 0, None, None))))

        def advance(state: Any, lanes: Lanes, seed: Array, first: int, count: int) -> tuple[Any, Lanes]:
            state, lanes, faults = (one if seed.ndim == 1 else many)(state, lanes, seed, first, count)
            for fault in np.atleast_2d(faults):
                raise_fault(fault)
            return state, lanes

        return advance

    def abandon(self, lanes: Lanes, length: int) -> Lanes:
        return lanes._replace(time=np.where(np.asarray(lanes.time) < length, lanes.time, 0))

    def episodes(self, policy: Policy, lanes: int, seed: Array) -> Batch:
        batch, fault = self._episodes(policy, lanes, seed)
        raise_fault(fault)
        return jax.tree.map(np.asarray, batch)

    def episode_lanes(self, wanted: int) -> int:
        fit = _EVALUATION_FLOATS // (self.horizon * (2 * self.task.feature_size + self.task.actions.size + 8))
        return max(min(wanted, fit, 250 if jax.default_backend() == "cpu" else 5000), 1)

    def close(self) -> None:
        pass
