"""REINFORCE: θ ← θ + α·γᵗ·(Gₜ − b(sₜ))·∇ log π(aₜ|sₜ), from whole episodes."""

from typing import Any, Literal

import jax
import jax.numpy as jnp

from tailguard.agents.on_policy import Experience, OnPolicy, OnPolicySettings, State, on_policy_defaults
from tailguard.core.protocols import Array, Context
from tailguard.core.settings import Positive, Size
from tailguard.core.task import Task
from tailguard.parts.optimiser import Trained


class ReinforceSettings(OnPolicySettings, frozen=True, kw_only=True):
    rollout: Literal[1] = 1
    """Episodes of each lane in a batch."""
    form: Literal["plain", "discounted"] = "plain"
    """The discounted form is Sutton and Barto's, with the factor γᵗ."""
    baseline: bool = True
    critic_steps: Size = 4
    learning_rate: Positive = 1e-2
    exact: bool = False
    """One plain gradient step for each step of the episode, on unscaled returns."""


class Reinforce(OnPolicy):
    Settings = ReinforceSettings

    @staticmethod
    def defaults(task: Task, steps: int | None, chosen: dict[str, Any]) -> dict[str, Any]:
        lanes = 1 if chosen.get("exact") else 64 if task.limits else 16
        return on_policy_defaults(task, steps or (4_000_000 if task.limits else 1_000_000), lanes)

    def __init__(self, task: Task, settings: ReinforceSettings) -> None:
        super().__init__(task, settings)
        self.rollout = None

    def gains(self, state: State, data: Experience) -> tuple[State, Array, Array]:
        """What multiplies each step's score, and the returns. An untrained critic is 0: no baseline."""
        advantages, returns = self.estimate(state, data, trace_decay=1)
        state, gains = self.blend(state, data, advantages)
        if self.settings.form == "discounted" and self.settings.objective == "start":
            gains *= self.settings.gamma**data.time
        return state, gains, returns

    def improve(self, state: State, data: Experience, context: Context) -> tuple[State, dict[str, Array]]:
        settings, logs = self.settings, {}
        state, gains, returns = self.gains(state, data)
        rate = self.rate(settings.learning_rate, context)
        if settings.exact:

            def step(actor: Trained, column: tuple[Array, ...]) -> tuple[Trained, None]:
                return self.ascend(actor, *(x[..., None] for x in column), rate), None  # type: ignore[call-arg]

            actor, _ = jax.lax.scan(
                step, state.actor, (data.states.T, data.actions.T, gains, jnp.sign(data.weights))
            )
        else:
            actor = self.ascend(state.actor, data.states, data.actions, gains, data.weights, rate)
        if settings.baseline:
            critic, losses = jax.lax.scan(
                lambda critic, _: self.fit_critic(
                    critic, data.critic_states, returns, data.weights, settings.critic_rate
                ),
                state.critic,
                length=settings.critic_steps,
            )
            state, logs = state._replace(critic=critic), {"critic_loss": losses[0]}
        return state._replace(actor=actor), logs
