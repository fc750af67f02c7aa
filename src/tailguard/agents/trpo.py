"""TRPO: maximise E[r·Â] subject to KL(π_old ‖ π) ≤ δ.

The step is the natural gradient F⁻¹g, by conjugate gradients on Fisher-vector products, scaled to the
edge of the trust region. A line search then halves it until the true KL is within δ and it helps.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tailguard.agents.on_policy import Experience, OnPolicy, State
from tailguard.agents.ppo import MinibatchSettings, minibatch_defaults
from tailguard.core.protocols import Array, Context
from tailguard.core.settings import NonNegative, Positive, Size
from tailguard.core.task import Task
from tailguard.parts.optimiser import annealed
from tailguard.solvers.conjugate import conjugate_gradients

_HALVINGS = 10
_FISHER_SAMPLES = 512


class Settings(MinibatchSettings, frozen=True, kw_only=True):
    rollout: Size = 128
    max_kl: Positive = 0.01
    cg_steps: Size = 10
    damping: NonNegative = 0.1


class Region:
    """The surrogate objective and the KL divergence round the policy that collected a batch."""

    def __init__(self, agent: Trpo, state: State, data: Experience, context: Context) -> None:
        self.settings, self.data, self.origin = agent.settings, data, state.actor.vector
        self.actor = agent.actors.network
        self.old = self.actor(self.origin)(data.states)
        self.radius = annealed(self.settings.max_kl, self.settings.max_kl / 100, context.progress)
        # An odd stride visits every lane.
        some = data.states[:, :: data.states.shape[1] // _FISHER_SAMPLES | 1]
        old = self.actor(self.origin)(some)
        self._curvature = jax.linearize(jax.grad(lambda v: old.kl(self.actor(v)(some)).mean()), self.origin)[
            1
        ]

    def fisher_times(self, vector: Array) -> Array:
        return self._curvature(vector) + self.settings.damping * vector

    def natural(self, gradient: Array) -> Array:
        return conjugate_gradients(self.fisher_times, gradient, self.settings.cg_steps)

    def measure(self, vector: Array, gains: Array) -> tuple[Array, Array]:
        """The surrogate's rise for each row of `gains`, and the mean KL from the old policy."""
        new, actions = self.actor(vector)(self.data.states), self.data.actions
        ratio = jnp.exp(new.log_probability(actions) - self.old.log_probability(actions))
        bonus = self.settings.entropy * jnp.mean(new.entropy() - self.old.entropy())
        return (gains @ ((ratio - 1) * self.data.weights)).at[0].add(bonus), self.old.kl(new).mean()

    def gradients(self, gains: Array) -> Array:
        return jax.jacrev(lambda vector: self.measure(vector, gains)[0])(self.origin)

    def search(self, step: Array, gains: Array, helps: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The parameters after the longest acceptable part of `step`, and their KL. If none is, no change."""

        def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            share = carry[0] / 2
            rises, kl = self.measure(self.origin + share * step, gains)
            return share, kl, (kl <= self.radius) & helps(rises)

        start = jnp.float32(2), jnp.float32(0), jnp.bool(False)
        share, kl, accepted = jax.lax.while_loop(lambda c: ~c[2] & (c[0] > 0.5**_HALVINGS), attempt, start)
        return jnp.where(accepted, self.origin + share * step, self.origin), jnp.where(accepted, kl, 0)


class Trpo(OnPolicy):
    Settings = Settings

    @staticmethod
    def defaults(task: Task, steps: int | None, chosen: dict[str, Any]) -> dict[str, Any]:
        return minibatch_defaults(task, steps)

    def step(
        self, region: Region, state: State, data: Experience, advantages: Array
    ) -> tuple[State, Array, Array]:
        state, gains = self.blend(state, data, advantages)
        gradient = region.gradients(gains[None])[0]
        direction = region.natural(gradient)
        step = direction * jnp.sqrt(1.8 * region.radius / jnp.maximum(direction @ gradient, 1e-20))
        return state, *region.search(step, gains[None], lambda rises: rises[0] > 0)

    def improve(self, state: State, data: Experience, context: Context) -> tuple[State, dict[str, Array]]:
        settings, region = self.settings, Region(self, state, data, context)
        advantages, targets = self.estimate(state, data, settings.trace_decay)
        state, vector, kl = self.step(region, state, data, advantages)
        critic, losses = jax.lax.scan(
            lambda critic, part: self.fit_critic(
                critic, part[0], part[1], 1 / part[1].shape[1], settings.critic_rate
            ),
            state.critic,
            self.minibatches(
                context.key, (data.critic_states, targets), settings.epochs, settings.minibatches
            ),
        )
        logs = {"critic_loss": losses[0], "kl": kl, "entropy": region.old.entropy().mean()}
        return state._replace(actor=state.actor._replace(vector=vector), critic=critic), logs
