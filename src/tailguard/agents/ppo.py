"""PPO: minibatch Adam on min(r·Â, clip(r, 1 − ε, 1 + ε)·Â), where r = π(a|s)/π_old(a|s)."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from tailguard.agents.on_policy import Experience, OnPolicy, OnPolicySettings, State, on_policy_defaults
from tailguard.core.protocols import Array, Context
from tailguard.core.settings import Positive, Share, Size
from tailguard.core.task import LONG_EPISODE, Task
from tailguard.maths.gradients import clipped_objective
from tailguard.parts.actor import Actor
from tailguard.parts.optimiser import Trained


class MinibatchSettings(OnPolicySettings, frozen=True, kw_only=True):
    trace_decay: Share = 0.9
    """λ of generalised advantage estimation."""
    epochs: Size = 4
    minibatches: Size = 8


class Settings(MinibatchSettings, frozen=True, kw_only=True):
    learning_rate: Positive = 3e-3
    clip: Positive = 0.2


def minibatch_defaults(task: Task, steps: int | None) -> dict[str, Any]:
    """A tail is seen in few episodes, so a limit needs larger batches and more of them."""
    if task.limits:
        steps, lanes = (steps or 2_000_000, 64) if task.compiled else (steps or 1_000_000, 32)
        values = on_policy_defaults(task, steps, lanes) | {"rollout": 64}
        if task.horizon > LONG_EPISODE:
            # A long episode shows its cost late. With small batches the policy outruns its multiplier.
            rollout = min(max(steps // (60 * lanes), 64), 500)
            values |= {"rollout": rollout, "minibatches": math.ceil(rollout / 16), "epochs": 8}
        return values
    return on_policy_defaults(task, steps or (300_000 if task.feature_size <= 8 else 1_000_000), 16)


class Ppo(OnPolicy):
    Settings = Settings

    @staticmethod
    def defaults(task: Task, steps: int | None, chosen: dict[str, Any]) -> dict[str, Any]:
        return minibatch_defaults(task, steps) | {"learning_rate": 3e-3 if task.feature_size <= 8 else 5e-4}

    def improve(self, state: State, data: Experience, context: Context) -> tuple[State, dict[str, Array]]:
        settings = self.settings
        advantages, targets = self.estimate(state, data, settings.trace_decay)
        state, gains = self.blend(state, data, advantages)
        old = self.actors.network(state.actor.vector)(data.states)
        columns = data.critic_states, data.actions, old.log_probability(data.actions), gains, targets

        def step(networks: tuple[Trained, Trained], minibatch: tuple[Array, ...]) -> tuple[Any, Array]:
            states, actions, old_log_probability, gains, targets = minibatch

            def loss(actor: Actor) -> Array:
                policy = actor(states[: self.task.feature_size])
                ratio = jnp.exp(jnp.minimum(policy.log_probability(actions) - old_log_probability, 20))
                return -jnp.mean(
                    clipped_objective(ratio, gains, settings.clip) + settings.entropy * policy.entropy()
                )

            actor, _ = self.actors.descend(networks[0], loss, self.rate(settings.learning_rate, context))
            critic, critic_loss = self.fit_critic(
                networks[1], states, targets, 1 / len(gains), settings.critic_rate
            )
            return (actor, critic), critic_loss

        minibatches = self.minibatches(context.key, columns, settings.epochs, settings.minibatches)
        (actor, critic), losses = jax.lax.scan(step, (state.actor, state.critic), minibatches)
        return state._replace(actor=actor, critic=critic), {
            "critic_loss": losses[0],
            "entropy": old.entropy().mean(),
        }
