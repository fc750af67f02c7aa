"""One-step actor-critic.

δ = r + γv(s′) − v(s); w ← w + β·δ·∇v(s); θ ← θ + α·I·δ·∇ log π(a|s), with I = γᵗ.
"""

from typing import Any

from tailguard.agents.on_policy import Experience, OnPolicy, OnPolicySettings, State, on_policy_defaults
from tailguard.core.protocols import Array, Context
from tailguard.core.settings import Positive, Size
from tailguard.core.task import Task


class Settings(OnPolicySettings, frozen=True, kw_only=True):
    rollout: Size = 4
    learning_rate: Positive = 1e-3
    exact: bool = False
    """One lane, and one plain gradient step after each step, on unscaled rewards."""


def one_step_defaults(task: Task, steps: int | None, chosen: dict[str, Any]) -> dict[str, Any]:
    if chosen.get("exact"):
        return on_policy_defaults(task, steps or 200_000, 1) | {"rollout": 1}
    return on_policy_defaults(task, steps or (2_000_000 if task.limits else 1_000_000), 32)


class ActorCritic(OnPolicy):
    Settings = Settings

    @staticmethod
    def defaults(task: Task, steps: int | None, chosen: dict[str, Any]) -> dict[str, Any]:
        # I = γᵗ makes late steps count for little, so γ must reach over the whole episode.
        return one_step_defaults(task, steps, chosen) | {"gamma": max(1 - 2 / task.horizon, 0.95)}

    def improve(self, state: State, data: Experience, context: Context) -> tuple[State, dict[str, Array]]:
        settings = self.settings
        errors, targets = self.estimate(state, data, trace_decay=0)
        critic, loss = self.fit_critic(
            state.critic, data.critic_states, targets, data.weights, settings.critic_rate
        )
        state, gains = self.blend(state, data, errors)
        if settings.objective == "start":
            gains *= settings.gamma**data.time
        rate = self.rate(settings.learning_rate, context)
        actor = self.ascend(state.actor, data.states, data.actions, gains, data.weights, rate)
        return state._replace(actor=actor, critic=critic), {"critic_loss": loss}
