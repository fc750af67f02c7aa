"""Search without gradients: hill climbing and a genetic algorithm.

Each candidate plays `repeats` whole episodes, in lanes of its own. All candidates meet the same
starts and noise. Under limits, every feasible candidate ranks above every infeasible one.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from tailguard.core.errors import InputError
from tailguard.core.protocols import Array, Batch, Context
from tailguard.core.settings import AgentSettings, Depth, Objective, Positive, Share, Size
from tailguard.core.task import Task
from tailguard.parts.actor import Actor, ActorPolicy
from tailguard.parts.constraint import feasible_first
from tailguard.parts.optimiser import Optimiser, annealed
from tailguard.parts.scales import Scales


class Settings(AgentSettings, frozen=True, kw_only=True):
    population: Size = 16
    width: Size = 16
    depth: Depth = 0
    objective: Objective = "start"
    gamma: Share = 1.0
    mutation: Positive = 0.5
    """The spread of random changes at first. It falls as training goes on."""

    def floats(self, task: Task) -> dict[str, float]:
        return {
            "lanes": 6 * self.lanes * task.horizon * (task.feature_size + 4),
            "population and width": 16
            * self.population
            * self.width
            * (self.depth * self.width + task.feature_size),
        }


class GeneticSettings(Settings, frozen=True, kw_only=True):
    elite: Share = 0.25
    """The share of the population that may become parents."""


class State(NamedTuple):
    candidates: Array
    """One parameter vector in each row. The first is the one to deploy."""
    scales: Scales


class Population(eqx.Module):
    """Policies stacked along a first axis, each acting in its own block of lanes."""

    policies: ActorPolicy

    @property
    def noise_size(self) -> int:
        return self.policies.noise_size

    def __call__(self, features: Array, noise: Array) -> Array:
        blocks = (x.reshape(len(self.policies.sampling), -1, x.shape[-1]) for x in (features, noise))
        return jax.vmap(ActorPolicy.__call__)(self.policies, *blocks).reshape(len(features), -1)


class Search(ABC):
    snapshots = 9
    rollout = None

    @staticmethod
    def defaults(task: Task, steps: int | None, chosen: dict[str, Any]) -> dict[str, Any]:
        population = chosen.get("population", 16)
        # A candidate's tail can be judged only from several episodes in it.
        repeats = min(max([4, *(round(3 / each.alpha) for each in task.limits)]), 64)
        generations = 200 if task.compiled else 30
        lanes = population * repeats
        return {
            "steps": steps or min(generations * lanes * task.horizon, 10**8),
            "lanes": lanes,
            "window": min(lanes, 512),
        }

    def __init__(self, task: Task, settings: Any) -> None:
        if settings.lanes % settings.population or settings.population < 2:
            raise InputError(
                f"population ({settings.population}) must be at least 2 and divide lanes ({settings.lanes}), "
                "so that each candidate plays as many episodes."
            )
        self.task, self.settings, self.twins = task, settings, settings.population
        self.layout = Optimiser(self._actor(np.random.default_rng(0)))

    def _actor(self, rng: np.random.Generator) -> Actor:
        return Actor(rng, self.task, [self.settings.width] * self.settings.depth, std=1)

    def init(self, rng: np.random.Generator) -> State:
        first = self.layout.init(self._actor(rng)).vector
        changes = (
            rng.normal(0, self.settings.mutation, (self.twins, len(first)))
            * (np.arange(self.twins) > 0)[:, None]
        )
        return State((first + changes).astype(np.float32), Scales.empty(self.task))

    def _policy(self, state: State, vector: Array) -> ActorPolicy:
        # Continuous actions need no noise here. Discrete ones keep it, since the best policy may be random.
        return ActorPolicy(
            self.layout.network(vector), state.scales.normaliser, np.bool(bool(self.task.actions.counts))
        )

    def policy(self, state: State) -> Population:
        return Population(jax.vmap(lambda vector: self._policy(state, vector))(state.candidates))

    def freeze(self, state: State) -> ActorPolicy:
        return self._policy(state, state.candidates[0])

    def fitness(self, batch: Batch) -> Array:
        def by_candidate(values: Array) -> Array:
            return values.sum(0).reshape(self.twins, -1).mean(1)

        if self.settings.objective == "start":
            return by_candidate(batch.reward * self.settings.gamma**batch.time)
        return by_candidate(batch.reward) / by_candidate(batch.live)

    @abstractmethod
    def breed(self, ranked: Array, key: Array, spread: Array) -> Array:
        """The next generation from this one, which is given best first."""

    def update(self, state: State, batch: Batch, context: Context) -> tuple[State, dict[str, Array]]:
        costs = batch.cost.sum(0)[:, : len(self.task.limits)]
        costs = costs.T.reshape(costs.shape[1], self.twins, len(costs) // self.twins)
        ranked = state.candidates[feasible_first(self.task, self.fitness(batch), costs)]
        spread = self.settings.mutation * annealed(1, 0.05, context.progress)
        return State(self.breed(ranked, context.key, spread), state.scales.updated(batch)), {}


class HillClimbing(Search):
    """The best candidate stays, and plays again among random neighbours, near and far."""

    Settings = Settings

    def breed(self, ranked: Array, key: Array, spread: Array) -> Array:
        reach = np.r_[0, np.geomspace(0.25, 4, len(ranked) - 1)].astype(np.float32)
        return ranked[0] + spread * reach[:, None] * jax.random.normal(key, ranked.shape)


class Genetic(Search):
    """The best candidate stays. Each other is a blend of two elite parents, mutated."""

    Settings = GeneticSettings

    def breed(self, ranked: Array, key: Array, spread: Array) -> Array:
        parent_key, blend_key, mutation_key = jax.random.split(key, 3)
        elite = max(round(self.settings.elite * len(ranked)), 1)
        mothers, fathers = ranked[jax.random.randint(parent_key, (2, len(ranked)), 0, elite)]
        # A blend may land a little outside its parents, which keeps the population from shrinking to a point.
        children = mothers + jax.random.uniform(blend_key, (len(ranked), 1), minval=-0.25, maxval=1.25) * (
            fathers - mothers
        )
        return (children + spread * jax.random.normal(mutation_key, ranked.shape)).at[0].set(ranked[0])
