"""Action-value actor-critic, with the linear critic Q(s, a) = φ(s, a)·w.

δ = r + γQ(s′, a′) − Q(s, a);  θ ← θ + α·Q(s, a)·∇ log π(a|s);  w ← w + β·δ·φ(s, a).
φ(s, a) is the outer product of state features, which are random waves, and action features.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from tailguard.agents import actor_critic
from tailguard.agents.on_policy import Experience, OnPolicy, State
from tailguard.core.protocols import Array, Batch, Context
from tailguard.core.settings import NonNegative, Positive, Size
from tailguard.core.task import Task
from tailguard.maths.distributions import one_hot
from tailguard.parts.actor import ActorPolicy


class Settings(actor_critic.Settings, frozen=True, kw_only=True):
    features: Size = 128
    learning_rate: Positive = 1e-4
    """Far below the critic's, which must keep up for its Q to point the right way."""
    entropy: NonNegative = 0.02
    baseline: bool = True
    """Subtract the policy's mean Q in each state, which leaves the expected step as it is."""


class Committed(eqx.Module):
    """Takes the a′ that the last update drew, as the step-by-step algorithm does."""

    policy: ActorPolicy
    actions: Array
    valid: Array

    @property
    def noise_size(self) -> int:
        return self.policy.noise_size

    def __call__(self, features: Array, noise: Array) -> Array:
        return jnp.where(self.valid[:, None], self.actions, self.policy(features, noise))


class QActorCritic(OnPolicy):
    Settings = Settings

    @staticmethod
    def defaults(task: Task, steps: int | None, chosen: dict[str, Any]) -> dict[str, Any]:
        bare = {"baseline": False, "entropy": 0.0} if chosen.get("exact") else {}
        values = actor_critic.one_step_defaults(task, steps, chosen)
        # On a short budget the base rate could not move the policy at all.
        return values | bare | {"learning_rate": float(np.clip(100 / values["steps"], 1e-4, 1e-3))}

    def make_critic(self, rng: np.random.Generator) -> np.ndarray:
        actions = self.task.actions
        shape = (
            self.signal_count,
            1 + (sum(actions.counts) or 2 * actions.size),
            1 + self.critic_inputs + self.settings.features,
        )
        return np.zeros(shape, np.float32)

    def init(self, rng: np.random.Generator) -> State:
        count, lanes, actions = self.settings.features, self.settings.lanes, self.task.actions
        frequencies = rng.normal(0, 1.5 / np.sqrt(self.critic_inputs), (count, self.critic_inputs))
        extra = {
            "frequencies": frequencies.astype(np.float32),
            "phases": rng.uniform(0, 2 * np.pi, (count, 1)).astype(np.float32),
            "next_actions": np.zeros((lanes, actions.size), actions.dtype),
            "going": np.zeros(lanes, bool),
        }
        return super().init(rng)._replace(extra=extra)

    def policy(self, state: State) -> Any:
        if self.settings.exact and self.rollout == 1:
            return Committed(self.freeze(state), state.extra["next_actions"], state.extra["going"])
        return self.freeze(state)

    def state_features(self, state: State, states: Array) -> Array:
        waves = (
            jnp.cos(state.extra["frequencies"] @ states + state.extra["phases"])
            * (2 / self.settings.features) ** 0.5
        )
        return jnp.concatenate([jnp.ones_like(states[:1]), states / np.sqrt(4 * len(states)), waves])

    def action_features(self, actions: Array) -> Array:
        counts, inside = self.task.actions.counts, jnp.clip(actions, -1, 1)
        codes = [one_hot(actions, counts)] if counts else [inside, inside**2]
        return jnp.concatenate([jnp.ones((1, actions.shape[1])), *codes])

    def improve(self, state: State, data: Experience, context: Context) -> tuple[State, dict[str, Array]]:
        settings, actor = self.settings, self.actors.network(state.actor.vector)
        noise = jax.random.normal(context.key, (2, *data.actions.shape))
        next_actions = actor(data.next_critic_states[: self.task.feature_size]).sample(noise[0])
        features, taken = self.state_features(state, data.critic_states), self.action_features(data.actions)

        def q(weights: Array, features: Array, codes: Array) -> Array:
            return jnp.sum((weights @ features) * codes, 1)

        weights = self.critics.network(state.critic.vector)
        following = q(
            weights, self.state_features(state, data.next_critic_states), self.action_features(next_actions)
        )
        targets = data.signals + data.discounts * following
        critic, loss = self.critics.descend(
            state.critic,
            lambda w: jnp.sum(data.weights * (q(w, features, taken) - targets) ** 2) / 2,
            settings.critic_rate,
        )
        if settings.baseline:
            policy = actor(data.states)
            if self.task.actions.counts:
                taken -= jnp.concatenate([taken[:1], policy.probabilities])
            else:
                taken -= (
                    self.action_features(policy.sample(noise[1]))
                    + self.action_features(policy.sample(-noise[1]))
                ) / 2
        state, gains = self.blend(state, data, q(weights, features, taken))
        rate = self.rate(settings.learning_rate, context)
        moved = self.ascend(state.actor, data.states, data.actions, gains, data.weights, rate)
        extra = state.extra | {"next_actions": next_actions.T[-settings.lanes :]}
        return state._replace(actor=moved, critic=critic, extra=extra), {"critic_loss": loss}

    def update(self, state: State, batch: Batch, context: Context) -> tuple[State, dict[str, Array]]:
        return super().update(state._replace(extra=state.extra | {"going": ~batch.done[-1]}), batch, context)
