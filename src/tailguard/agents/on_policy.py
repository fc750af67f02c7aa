"""What the policy-gradient agents share: an actor, a critic, the objective and the limits.

A batch becomes `Experience`, whose signals are the reward and then each limit's tail cost. An agent's
own file holds only how it improves the actor and the critic from that.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array, Batch, Context
from tailguard.core.settings import AgentSettings, Depth, NonNegative, Objective, Positive, Share, Size
from tailguard.core.task import LONG_EPISODE, Task
from tailguard.maths.gradients import generalised_advantages
from tailguard.nets.mlp import Mlp
from tailguard.parts.actor import Actor, ActorPolicy
from tailguard.parts.constraint import AIM, Multiplier, tail_costs
from tailguard.parts.episodes import recent_length, recent_tail
from tailguard.parts.optimiser import Optimiser, Trained, annealed
from tailguard.parts.scales import Scales, positive


class OnPolicySettings(AgentSettings, frozen=True, kw_only=True):
    rollout: Size = 64
    width: Size = 32
    depth: Depth = 2
    """Hidden layers of the actor. 0 makes it linear."""
    objective: Objective = "start"
    gamma: Share = 0.99
    critic_rate: Positive = 3e-3
    entropy: NonNegative = 0.0
    std: Positive = 0.5
    """The Gaussian's first spread, as a share of half the action range."""

    def floats(self, task: Task) -> dict[str, float]:
        steps = self.lanes * max(self.rollout, task.horizon * (self.rollout == 1))
        return {
            "lanes and rollout": steps * (6 * task.feature_size + 8 * self.width),
            "width": 16 * self.width * (max(self.depth, 2) * self.width + task.feature_size),
        }


def on_policy_defaults(task: Task, steps: int, lanes: int) -> dict[str, Any]:
    return {
        "steps": steps,
        "lanes": lanes,
        "width": 32 if task.feature_size <= 8 else 64,
        "gamma": min(max(1 - 4 / task.horizon, 0.95), 0.99),
        "window": int(np.clip(steps / task.horizon / 100, 32, 256)),
    }


class State(NamedTuple):
    actor: Trained
    critic: Trained
    scales: Scales
    multiplier: Multiplier
    mean_reward: Array
    spread: Array
    """The running size of each signal's advantages."""
    extra: Any = ()


class Experience(NamedTuple):
    """Columns over the batch's steps, time first."""

    states: Array
    actions: Array
    critic_states: Array
    next_critic_states: Array
    signals: Array
    discounts: Array
    """What each signal's next value counts for."""
    carries: Array
    """The same, but 0 wherever an episode ended: what later steps of the batch count for."""
    time: Array
    weights: Array
    """Each step's weight in a mean: 0 on padding."""
    excess: Array
    """Recent CVaR less the aim, in each cost signal's unit."""
    episode_length: Array


class OnPolicy(ABC):
    snapshots = 9
    twins = 1

    def __init__(self, task: Task, settings: Any) -> None:
        self.task, self.settings = task, settings
        self.rollout: int | None = settings.rollout
        self.exact: bool = getattr(settings, "exact", False)
        self.signal_count = 1 + len(task.limits)
        self.critic_inputs = task.feature_size + (self.signal_count if task.limits else 0)
        actor, critic = self._networks(np.random.default_rng(0))
        norm = None if self.exact else 1.0
        self.actors, self.critics = (Optimiser(network, not self.exact, norm) for network in (actor, critic))

    def make_critic(self, rng: np.random.Generator) -> Any:
        return Mlp(
            rng,
            [self.critic_inputs, self.settings.width, self.settings.width, self.signal_count],
            last_gain=0,
        )

    def _networks(self, rng: np.random.Generator) -> tuple[Actor, Any]:
        settings = self.settings
        return Actor(rng, self.task, [settings.width] * settings.depth, settings.std), self.make_critic(rng)

    def init(self, rng: np.random.Generator) -> State:
        actor, critic = self._networks(rng)
        parts = (
            Scales.empty(self.task),
            Multiplier.zero(self.task),
            np.float32(0),
            np.zeros(self.signal_count, np.float32),
        )
        return State(self.actors.init(actor), self.critics.init(critic), *parts)

    def freeze(self, state: State) -> ActorPolicy:
        return ActorPolicy(self.actors.network(state.actor.vector), state.scales.normaliser)

    def policy(self, state: State) -> Any:
        return self.freeze(state)

    def experience(self, state: State, batch: Batch, context: Context) -> Experience:
        task, settings, live = self.task, self.settings, batch.live.ravel()

        def columns(values: Array) -> Array:
            return values.reshape(len(live), -1).T

        def normalised(features: Array) -> Array:
            return state.scales.normaliser(features.reshape(len(live), -1))

        # Both average objectives have the gradient of the differential return, up to 1/(1 − γ).
        gamma, centre = (settings.gamma, 0) if settings.objective == "start" else (1, state.mean_reward)
        reach = min(1 / max(1 - settings.gamma, 1e-9), task.horizon)
        unit = 1 if self.exact else state.scales.reward_unit * max(reach / 4.0, 1)
        ended = batch.done if task.memory else batch.terminated
        states, next_states = normalised(batch.observation), normalised(batch.next_observation)
        signals, discounts = columns((batch.reward - centre) / unit), columns(gamma * (1.0 - ended))
        critic_states, risk = states, recent_tail(task, context.episodes)[1]
        units = jnp.maximum(state.scales.cost_units(task.limit_values), risk)
        if task.limits:
            # A tail cost depends on the episode's cost and time so far. Only the critic is told them.
            before = columns(task.history(batch.episode_cost - batch.cost, batch.time, jnp))
            after = columns(task.history(batch.episode_cost, batch.time + 1, jnp))
            critic_states, next_states = (
                jnp.concatenate([states, 2 * before - 1]),
                jnp.concatenate([next_states, 2 * after - 1]),
            )
            signals = jnp.concatenate([signals, columns(tail_costs(task, batch, context.episodes) / units)])
            # A limit is on the plain sum over one episode: no discount, and nothing after a time limit.
            # But if cost looked much further ahead than reward, falling over would seem the best way out.
            ahead = columns((gamma if task.horizon > LONG_EPISODE else 1) * (1.0 - batch.done))
            discounts = jnp.concatenate([discounts, *[ahead] * len(task.limits)])
        carries, weights = discounts * ~batch.done.ravel(), live / live.sum()
        excess = (risk - AIM * task.limit_values) / units
        return Experience(
            states,
            columns(batch.action),
            critic_states,
            next_states,
            signals,
            discounts,
            carries,
            batch.time.ravel(),
            weights,
            excess,
            recent_length(task, context.episodes),
        )

    def advantages(self, data: Experience, values: Array, next_values: Array, trace_decay: float) -> Array:
        """For each signal, the λ-weighted sum of TD errors."""
        errors = (data.signals + data.discounts * next_values - values) * (data.weights > 0)
        if trace_decay == 0:
            return errors
        by_time = (
            x.reshape(len(x), -1, self.settings.lanes).swapaxes(0, 1)
            for x in (errors, trace_decay * data.carries)
        )
        return generalised_advantages(*by_time).swapaxes(0, 1).reshape(errors.shape)

    def estimate(self, state: State, data: Experience, trace_decay: float) -> tuple[Array, Array]:
        """Advantages by the state-value critic, and the targets that the critic should move to."""
        both = jnp.concatenate([data.critic_states, data.next_critic_states], 1)
        values, next_values = jnp.split(self.critics.network(state.critic.vector)(both), 2, 1)
        advantages = self.advantages(data, values, next_values, trace_decay)
        return advantages, advantages + values

    def blend(self, state: State, data: Experience, advantages: Array) -> tuple[State, Array]:
        """One advantage: the reward's, less each multiplier times its tail cost's."""
        if not self.exact:
            advantages = advantages - (advantages @ data.weights)[:, None]
            size = jnp.sqrt(advantages**2 @ data.weights)
            state = state._replace(spread=jnp.maximum(size, 0.9 * state.spread + 0.1 * size))
            advantages = advantages / positive(state.spread)[:, None]
        mix = jnp.concatenate([jnp.ones(1), -state.multiplier.value])
        return state, mix @ advantages / jnp.linalg.norm(mix)

    def rate(self, first: float, context: Context) -> Array:
        return first if self.exact else annealed(first, first * 0.01, context.progress)

    def fit_critic(
        self, critic: Trained, states: Array, targets: Array, weights: Array, rate: Array
    ) -> tuple[Trained, Array]:
        return self.critics.descend(
            critic, lambda value: jnp.sum(weights * (value(states) - targets) ** 2) / 2, rate
        )

    def ascend(
        self, actor: Trained, states: Array, actions: Array, gains: Array, weights: Array, rate: Array
    ) -> Trained:
        """θ ← θ + rate·Σ weight·gain·∇ log π(a|s), and the entropy bonus."""

        def loss(network: Actor) -> Array:
            policy = network(states)
            return -jnp.sum(
                weights * (gains * policy.log_probability(actions) + self.settings.entropy * policy.entropy())
            )

        return self.actors.descend(actor, loss, rate)[0]

    def minibatches(self, key: Array, columns: Any, epochs: int, count: int) -> Any:
        """`columns`, shuffled and cut into epochs × count equal parts along a new first axis."""
        size = jax.tree.leaves(columns)[0].shape[-1]
        count = min(count, size)
        order = jnp.argsort(jax.random.bits(key, (size,)))
        # One shuffle serves every epoch, each starting at another offset.
        places = (
            np.arange(epochs)[:, None] * (size // (count * epochs) + 1) + np.arange(size // count * count)
        ) % size
        index = order[places.reshape(epochs * count, -1)]
        return jax.tree.map(lambda x: jnp.moveaxis(x[..., index], -2, 0), columns)

    @abstractmethod
    def improve(self, state: State, data: Experience, context: Context) -> tuple[State, dict[str, Array]]: ...

    def update(self, state: State, batch: Batch, context: Context) -> tuple[State, dict[str, Array]]:
        scales, seen = state.scales.updated(batch), state.scales.reward.count[0] > 0
        # The batch is learned from under the normaliser that chose its actions. Any will do for the first.
        acted = jax.tree.map(
            lambda old, new: jnp.where(seen, old, new), state.scales.observation, scales.observation
        )
        steps = batch.live.sum()
        pace = jnp.where(seen, jnp.minimum(steps / 2000, 1), 1)
        state = state._replace(
            scales=scales._replace(observation=acted),
            multiplier=state.multiplier.updated(self.task, context),
            mean_reward=state.mean_reward + pace * (batch.reward.sum() / steps - state.mean_reward),
        )
        state, logs = self.improve(state, self.experience(state, batch, context), context)
        return state._replace(scales=scales), {"multiplier": state.multiplier.value} | logs
