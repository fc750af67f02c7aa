"""JAX environments, ours or gymnax's, read into one form."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from tailguard.core.errors import InputError
from tailguard.core.protocols import Array, Step
from tailguard.core.randomness import make_key
from tailguard.envs.host import LONGEST_EPISODE, named
from tailguard.envs.source import Source


def _from_gymnax(space: Any) -> Any:
    if hasattr(space, "spaces"):
        parts = space.spaces
        if isinstance(parts, dict):
            return spaces.Dict({name: _from_gymnax(part) for name, part in parts.items()})
        return spaces.Tuple([_from_gymnax(part) for part in parts])
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    low, high = (np.broadcast_to(np.float32(side), space.shape) for side in (space.low, space.high))
    return spaces.Box(low, high, low.shape)


class Gymnax:
    """Calls `step_env`, because gymnax's `step` resets and so hides the last observation."""

    def __init__(self, env: Any, params: Any = None) -> None:
        self.env, self.params = env, env.default_params if params is None else params
        self.observation_space = _from_gymnax(env.observation_space(self.params))
        self.action_space = _from_gymnax(env.action_space(self.params))
        self.horizon = int(self.params.max_steps_in_episode)

    def reset(self, key: Array) -> tuple[Any, Any]:
        observation, state = self.env.reset_env(key, self.params)
        return state, observation

    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Step]:
        observation, state, reward, ended, *_, info = self.env.step_env(key, state, action, self.params)
        return state, Step(
            observation, reward, info.get("cost"), terminated=ended & (state.time < self.horizon)
        )


class CompiledEnv:
    """Gives named float32 costs, and a state of plain arrays with fixed types, as a scan needs."""

    def __init__(self, source: Source, env: Any) -> None:
        if isinstance(env, tuple) or hasattr(env, "step_env"):
            env = Gymnax(*env) if isinstance(env, tuple) else Gymnax(env)
        for part in ("observation_space", "action_space", "reset"):
            if not hasattr(env, part):
                raise InputError(f"The JAX environment {source.name} has no {part}. See tailguard.Env.")
        self.env, self.cost_function = env, source.cost_function()
        self.horizon: int = source.max_episode_steps or getattr(env, "horizon", 0)
        if not isinstance(self.horizon, int) or not 0 < self.horizon <= LONGEST_EPISODE:
            raise InputError(
                f"A JAX environment needs a 'horizon' of 1 to {LONGEST_EPISODE:,} steps, "
                f"not {self.horizon!r}. "
                "Set that attribute, or give --max-episode-steps N."
            )
        first = jax.eval_shape(lambda: self._start(make_key()))
        self.types = jax.tree.leaves(first)
        self.structure: Any = jax.tree.structure(first)

    def _start(self, key: Array) -> Any:
        # The observation rides along with the state, for a cost function of the transition.
        return jax.tree.map(jnp.asarray, tuple(self.env.reset(key)))

    def _pack(self, state: Any) -> list[Array]:
        return [
            jax.random.key_data(leaf)
            if _is_key(like)
            else jnp.asarray(leaf).astype(like.dtype).reshape(like.shape)
            for leaf, like in zip(self.structure.flatten_up_to(state), self.types, strict=True)
        ]

    def reset(self, key: Array) -> list[Array]:
        return self._pack(self._start(key))

    def unpack(self, packed: list[Array]) -> tuple[Any, Any]:
        """The environment's own state, and its observation."""
        pairs = zip(packed, self.types, strict=True)
        return self.structure.unflatten(
            jax.random.wrap_key_data(leaf, impl=like.dtype._impl) if _is_key(like) else leaf
            for leaf, like in pairs
        )

    def step(self, packed: list[Array], action: Any, key: Array) -> tuple[list[Array], Step]:
        state, before = self.unpack(packed)
        result = self.env.step(state, action, key)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Step)):
            raise InputError(
                "A JAX environment's step(state, action, key) must return (state, tailguard.Step(...))."
            )
        state, step = result
        cost = self.cost_function(before, action, step.observation, {}) if self.cost_function else step.cost
        return self._pack((state, step.observation)), Step(
            step.observation,
            _scalar(step.reward, "reward"),
            {name: _scalar(value, "cost") for name, value in named(cost).items()},
            _scalar(step.terminated, "terminated") > 0,
            _scalar(step.truncated, "truncated") > 0,
        )


def _is_key(like: Any) -> bool:
    return bool(jnp.issubdtype(like.dtype, jax.dtypes.prng_key))


def _scalar(value: Any, field: str) -> Array:
    if jnp.size(value) != 1:
        raise InputError(f"The environment's {field} must be one number, not of shape {jnp.shape(value)}.")
    return jnp.asarray(value, np.float32).reshape(())
