"""Learning the critics from replay, and steering the threshold by the measured risk."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailguard.agents.actor_free.critics import Critics, Values
from tailguard.agents.actor_free.policy import ActorFreePolicy, Exploring
from tailguard.agents.replaying import ReplaySettings, is_large, replay_defaults
from tailguard.core.errors import InputError
from tailguard.core.protocols import Array, Batch, Context
from tailguard.core.settings import NonNegative, Positive, Share, Size
from tailguard.core.task import LONG_EPISODE, Task
from tailguard.maths import risk
from tailguard.nets.convex import GatedPicnn, PaperPicnn
from tailguard.parts.constraint import excess_risk
from tailguard.parts.cost_critic import gaussian_loss
from tailguard.parts.episodes import renewal
from tailguard.parts.optimiser import Optimiser, Trained, annealed
from tailguard.parts.replay import Replay, Sample
from tailguard.parts.scales import Scales, positive
from tailguard.parts.shaping import Potential, Shaping, fair_share

MOST_DISCRETE_ACTIONS = 4096
_CAUTION_RANGE = (-3.0, 3.0)
_LEAST_WINDOWS = 60
_LARGE_TASK = {
    "units": 32,
    "reward_critics": 2,
    "target_noise": 0.1,
    "exploration": 0.2,
    "final_exploration": 0.02,
    "pessimism": 0.25,
    "robustness": 1.0,
    "penalty": 3.0,
    "price": 0.3,
}


class ActorFreeSettings(ReplaySettings, frozen=True, kw_only=True):
    network: Literal["gated", "paper"] = "gated"
    units: Size = 16
    """Convex units of the gated network."""
    critic: Literal["gaussian"] = "gaussian"
    coefficient: Literal["cvar", "printed", "mean"] = "cvar"
    reward_critics: Size = 1
    pessimism: Share = 0.5
    """How far targets lean from the reward critics' mean toward the most doubtful one."""
    robustness: NonNegative = 0.0
    """Errors in reward beyond 1/robustness count linearly, so that rare falls do not drown the rest."""
    price: NonNegative = 0.0
    """The reward that the reward critics give up for a typical costly step, while its limit binds."""
    shaping: Share = 0.0
    """The share of one-off reward that a learned potential cancels, where most reward is such. 0 is off."""
    penalty: Positive = 10.0
    """κ, in the critics' units."""
    exploration: NonNegative = 0.4
    final_exploration: NonNegative = 0.1
    warm_up: Share = 0.01
    """The share of the steps that are nearly random, at the start."""
    target_noise: NonNegative = 0.0
    steering: NonNegative = 0.1
    """How far caution moves over one window of episodes."""


class State(NamedTuple):
    critics: Trained
    target: Array
    replay: Replay
    guesses: Array
    """The last solution for each stored next state, as the next solve's start."""
    scales: Scales
    caution: Array
    progress: Array
    shaping: Shaping | None


def _huber(error: Array, robustness: float) -> Array:
    return 2 * error**2 / (1 + jnp.sqrt(1 + (robustness * error) ** 2)) if robustness else error**2


class ActorFree:
    Settings = ActorFreeSettings
    snapshots = 3
    twins = 1

    @staticmethod
    def defaults(task: Task, steps: int | None, chosen: dict[str, Any]) -> dict[str, Any]:
        values = replay_defaults(task, steps, chosen) | {"units": min(8 * task.actions.size, 32)}
        if not is_large(task):
            return values
        if task.horizon > LONG_EPISODE:
            values["shaping"] = fair_share((values | chosen)["gamma"], task.horizon)
        return values | _LARGE_TASK

    def __init__(self, task: Task, settings: ActorFreeSettings) -> None:
        if math.prod(task.actions.counts) > MOST_DISCRETE_ACTIONS:
            raise InputError(
                f"actor-free scores every action, and takes at most {MOST_DISCRETE_ACTIONS}. Use ppo."
            )
        self.task, self.settings, self.rollout = task, settings, settings.rollout
        self.buffer, self.potential = settings.buffer(task), Potential(task)
        self.optimiser = Optimiser(self._critics(np.random.default_rng(0)))
        coefficient = {
            "cvar": risk.gaussian_coefficient,
            "printed": risk.printed_coefficient,
            "mean": lambda _: 0,
        }
        self.coefficients = np.array(
            [coefficient[settings.coefficient](each.alpha) for each in task.limits], np.float32
        )
        self.allowance = settings.allowance(task)

    def _critics(self, rng: np.random.Generator) -> Critics:
        task, settings = self.task, self.settings

        def network(outputs: int) -> Any:
            sizes = task.feature_size, sum(task.actions.counts) or task.actions.size, outputs, settings.width
            if settings.network == "paper":
                return PaperPicnn(rng, *sizes)
            return GatedPicnn(rng, *sizes, settings.units, settings.activation)

        return Critics(
            tuple(network(1) for _ in range(settings.reward_critics)),
            tuple(network(2) for _ in task.limits),
            settings.value_scale,
        )

    def init(self, rng: np.random.Generator) -> State:
        task, critics = self.task, self.optimiser.init(self._critics(rng))
        warm = task.actions.size > 1 and not task.actions.counts
        guesses = np.zeros(
            (self.buffer.rows * self.settings.lanes if warm else 0, task.actions.size), np.float32
        )
        caution = np.zeros(len(task.limits), np.float32)
        return State(
            critics,
            critics.vector.copy(),
            self.buffer.init(),
            guesses,
            Scales.empty(task),
            caution,
            np.float32(0),
            self.potential.init(rng) if self.settings.shaping else None,
        )

    def _policy(self, state: State, weights: Array) -> ActorFreePolicy:
        scales, actions = state.scales, self.task.actions
        return ActorFreePolicy(
            self.optimiser.network(weights),
            scales.normaliser,
            scales.reward_unit,
            scales.cost_units(self.allowance),
            self.coefficients,
            self.allowance,
            np.float32(self.settings.penalty),
            state.caution,
            actions.size,
            actions.counts,
            self.task.memory,
        )

    def policy(self, state: State) -> Exploring:
        settings = self.settings
        level = annealed(settings.exploration, settings.final_exploration, state.progress)
        warming = state.progress < settings.warm_up
        return Exploring(self._policy(state, state.critics.vector), jnp.where(warming, 2.0, level))

    def freeze(self, state: State) -> ActorFreePolicy:
        """The target critics: an average over recent updates, and so steadier than the latest."""
        return self._policy(state, state.target)

    def adopt(self, policy: ActorFreePolicy) -> ActorFreePolicy:
        """A policy that was trained under other limits, as a start for calibrating to this agent's."""
        scalable = (policy.allowance > 0) & (self.allowance > 0)
        return replace(
            policy,
            coefficients=self.coefficients,
            allowance=np.where(scalable, policy.allowance, self.allowance),
        )

    def _next(
        self, target: ActorFreePolicy, sample: Sample, guess: Array, noise: Array
    ) -> tuple[Values, Array]:
        """The target critics' values in the next states, and the actions chosen there."""
        conditioned = target.condition(sample.next_observation)
        best = target.roughly(conditioned, sample.next_observation, guess.T)
        return target.values(
            conditioned, best if target.counts else jnp.clip(best + self.settings.target_noise * noise, -1, 1)
        ), best.T

    def _prices(self, state: State) -> Array:
        """In reward units for each unit of cost. Steering takes a slack limit's price away."""
        binding = jnp.clip(state.caution - _CAUTION_RANGE[0], 0, 1)
        return self.settings.price * binding / positive(state.scales.cost.mean)

    def _loss(self, online: ActorFreePolicy, sample: Sample, after: Values, gain: Array) -> Array:
        now = online.values(online.condition(sample.observation), sample.action.T)
        (_, *costs), (discount, *cost_discounts) = sample.signals.T, sample.discounts.T
        # The largest −Q_r is the more doubtful critic's, which offsets the optimism of maximising.
        doubt = after.loss + self.settings.pessimism * (reduce(jnp.maximum, after.losses) - after.loss)
        total = sum(_huber(loss + gain - discount * doubt, self.settings.robustness) for loss in now.losses)
        scaled = [cost / unit for cost, unit in zip(costs, online.cost_units, strict=True)]
        for each in zip(now.costs, after.costs, scaled, cost_discounts, strict=True):
            total += gaussian_loss(*each)
        return jnp.mean(total)

    def update(self, state: State, batch: Batch, context: Context) -> tuple[State, dict[str, Array]]:
        settings = self.settings
        excess = excess_risk(self.task, context.episodes)
        # A run of few episodes must still be able to reach the right caution.
        haste = _LEAST_WINDOWS * context.stride * (context.episodes.count > 0)
        pace = settings.steering * jnp.maximum(renewal(context.episodes), haste)
        caution = jnp.clip(state.caution + pace * excess, *_CAUTION_RANGE)
        state = state._replace(
            replay=self.buffer.add(state.replay, batch),
            scales=state.scales.updated(batch),
            caution=caution,
            progress=context.progress,
        )
        if state.shaping:
            state = state._replace(shaping=self.potential.watch(state.shaping, batch, state.scales))
        rate, prices = settings.rate(context.progress), self._prices(state)
        draws = self.buffer.draw(
            state.replay, context.key, settings.updates, settings.batch, self.task.actions.size
        )

        def step(carry: tuple[Any, ...], inputs: tuple[Sample, Array]) -> tuple[Any, Array]:
            (critics, target, guesses, shaping), (sample, noise) = carry, inputs
            held = self._policy(state, target)
            guess = guesses[sample.place] if len(guesses) else sample.action
            after, best = self._next(held, sample, guess, noise)
            gain = sample.signals[:, 0] / held.reward_unit
            if settings.price:
                gain -= sample.signals[:, 1:] @ prices
            if settings.shaping:
                shaping, change = self.potential.learn(shaping, sample, state.scales, rate)
                gain += annealed(1, settings.shaping, 3 * context.progress) * change
            critics, value = self.optimiser.descend(
                critics, lambda network: self._loss(replace(held, critics=network), sample, after, gain), rate
            )
            guesses = guesses.at[sample.place].set(best) if len(guesses) else guesses
            return (critics, target + settings.tau * (critics.vector - target), guesses, shaping), value

        (critics, target, guesses, shaping), losses = jax.lax.scan(
            step, (state.critics, state.target, state.guesses, state.shaping), draws
        )
        logs = {"critic_loss": losses.mean(), "caution": caution}
        return state._replace(critics=critics, target=target, guesses=guesses, shaping=shaping), logs
