"""Soft actor-critic (Haarnoja et al., 2018), with twin reward critics and a learned temperature.

Under a limit the actor also pays a multiplier times a cost critic's risk. For SAC-Lagrangian that is the
mean cost to go. For WCSAC (Yang et al., 2021) it is the CVaR of a Gaussian cost to go.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailguard.agents.replaying import ReplaySettings, is_large, replay_defaults
from tailguard.core.errors import InputError
from tailguard.core.protocols import Array, Batch, Context
from tailguard.core.task import Task
from tailguard.maths.risk import gaussian_coefficient
from tailguard.nets.mlp import Mlp
from tailguard.parts.actor import Actor, ActorPolicy
from tailguard.parts.constraint import Multiplier
from tailguard.parts.cost_critic import gaussian_loss, ramp
from tailguard.parts.optimiser import Optimiser, Trained, annealed
from tailguard.parts.replay import Replay, Sample
from tailguard.parts.scales import Scales

_FIRST_TEMPERATURE = 0.2


class SacSettings(ReplaySettings, frozen=True, kw_only=True):
    final_entropy: float = -1.0
    """The target for each action moves from −1 to this. A lower one lets a policy reach its bounds."""


class State(NamedTuple):
    actor: Trained
    critics: Trained
    target: Array
    log_temperature: Trained
    replay: Replay
    scales: Scales
    multiplier: Multiplier


def _draw(actor: Actor, states: Array, noise: Array) -> tuple[Array, Array]:
    """Actions squashed into the box, and their log-density."""
    policy = actor(states)
    raw = policy.sample(noise)
    squashing = jnp.sum(2 * (np.log(2) - raw - jax.nn.softplus(-2 * raw)), 0)
    return jnp.tanh(raw), policy.log_probability(raw) - squashing


class Sac:
    Settings = SacSettings
    snapshots = 9
    twins = 1
    tail = False

    @staticmethod
    def defaults(task: Task, steps: int | None, chosen: dict[str, Any]) -> dict[str, Any]:
        values = replay_defaults(task, steps, chosen)
        return values | {"final_entropy": -3.0} if is_large(task) else values

    def __init__(self, task: Task, settings: SacSettings) -> None:
        if task.actions.counts:
            raise InputError(
                "sac and wcsac take continuous actions only. For discrete ones use ppo or actor-free."
            )
        self.task, self.settings, self.rollout = task, settings, settings.rollout
        self.buffer, self.allowance = settings.buffer(task), settings.allowance(task)
        self.coefficients = [gaussian_coefficient(each.alpha) * self.tail for each in task.limits]
        self.actors, self.critics, self.temperatures = map(
            Optimiser, self._networks(np.random.default_rng(0))
        )

    def _networks(self, rng: np.random.Generator) -> tuple[Actor, list[Mlp], np.ndarray]:
        task, hidden, activation = self.task, [self.settings.width] * 2, self.settings.activation
        sizes = [task.feature_size + task.actions.size, *hidden]
        critics = [
            Mlp(rng, [*sizes, outputs], activation, 0.1) for outputs in [1, 1] + [2] * len(task.limits)
        ]
        return Actor(rng, task, hidden, 1, activation, squashed=True), critics, np.log([_FIRST_TEMPERATURE])

    def init(self, rng: np.random.Generator) -> State:
        optimisers = self.actors, self.critics, self.temperatures
        actor, critics, temperature = (
            o.init(network) for o, network in zip(optimisers, self._networks(rng), strict=True)
        )
        parts = self.buffer.init(), Scales.empty(self.task), Multiplier.zero(self.task)
        return State(actor, critics, critics.vector.copy(), temperature, *parts)

    def freeze(self, state: State) -> ActorPolicy:
        return ActorPolicy(self.actors.network(state.actor.vector), state.scales.normaliser)

    policy = freeze

    def _values(self, critics: list[Mlp], states: Array, actions: Array) -> tuple[list[Array], list[Array]]:
        """Each reward critic's Q, and each cost critic's mean and deviation."""
        outputs = [critic(jnp.concatenate([states, actions])) for critic in critics]
        return [self.settings.value_scale * output[0] for output in outputs[:2]], [
            ramp(output) for output in outputs[2:]
        ]

    def _step(self, state: State, sample: Sample, noise: Array, progress: Array) -> tuple[State, Array]:
        scales, size, rate = state.scales, self.task.actions.size, self.settings.rate(progress)
        states, next_states = (
            scales.normaliser(sample.observation),
            scales.normaliser(sample.next_observation),
        )
        temperature = jnp.exp(state.log_temperature.vector[0])
        next_actions, next_log_density = _draw(
            self.actors.network(state.actor.vector), next_states, noise[:size]
        )
        next_rewards, next_costs = self._values(self.critics.network(state.target), next_states, next_actions)
        soft_value = jnp.minimum(*next_rewards) - temperature * next_log_density
        reward_target = sample.signals[:, 0] / scales.reward_unit + sample.discounts[:, 0] * soft_value
        costs = (sample.signals[:, 1:] / scales.cost_units(self.allowance)).T

        def critic_loss(critics: list[Mlp]) -> Array:
            rewards, gaussians = self._values(critics, states, sample.action.T)
            losses = [(value - reward_target) ** 2 for value in rewards]
            losses += [
                gaussian_loss(*each)
                for each in zip(gaussians, next_costs, costs, sample.discounts.T[1:], strict=True)
            ]
            return jnp.mean(sum(losses[1:], losses[0]))

        critics, loss = self.critics.descend(state.critics, critic_loss, rate)

        def actor_loss(actor: Actor) -> tuple[Array, Array]:
            actions, log_density = _draw(actor, states, noise[size:])
            rewards, gaussians = self._values(self.critics.network(critics.vector), states, actions)
            paid = zip(state.multiplier.value, self.coefficients, gaussians, strict=True)
            penalty = sum(multiplier * (mean + k * std) for multiplier, k, (mean, std) in paid)
            return jnp.mean(temperature * log_density - jnp.minimum(*rewards) + penalty), -log_density.mean()

        actor, (_, entropy) = self.actors.descend(state.actor, actor_loss, rate, has_aux=True)
        surplus = entropy - size * annealed(-1, self.settings.final_entropy, progress)
        log_temperature, _ = self.temperatures.descend(state.log_temperature, lambda x: x[0] * surplus, rate)
        target = state.target + self.settings.tau * (critics.vector - state.target)
        return state._replace(
            actor=actor, critics=critics, target=target, log_temperature=log_temperature
        ), loss

    def update(self, state: State, batch: Batch, context: Context) -> tuple[State, dict[str, Array]]:
        settings, replay = self.settings, self.buffer.add(state.replay, batch)
        multiplier = state.multiplier.updated(self.task, context)
        state = state._replace(replay=(), scales=state.scales.updated(batch), multiplier=multiplier)  # type: ignore[arg-type]
        draws = self.buffer.draw(
            replay, context.key, settings.updates, settings.batch, 2 * self.task.actions.size
        )
        state, losses = jax.lax.scan(
            lambda state, draw: self._step(state, draw[0], draw[1], context.progress), state, draws
        )
        return state._replace(replay=replay), {"critic_loss": losses.mean(), "multiplier": multiplier.value}


class Wcsac(Sac):
    tail = True
