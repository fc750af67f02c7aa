"""What one iteration does with its batch. It is the same for every agent and both collectors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Agent, Array, Batch, Context, Episodes, Policy
from tailguard.parts.episodes import no_episodes, remember

LOGGED = ("critic_loss", "entropy", "kl", "caution", "multiplier")
_FOR_EACH_LIMIT = ("caution", "multiplier")


class Learning(NamedTuple):
    agent: Any
    episodes: Episodes
    steps: Array
    budget: Array
    spent: Array
    """Each cost, summed over the current chunk."""
    logs: dict[str, Array]
    """NaN where the agent has no such figure."""


class Learner:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def init(self, rng: np.random.Generator, budget: int) -> Learning:
        task = self.agent.task
        logs = {
            name: np.full(len(task.limits) if name in _FOR_EACH_LIMIT else (), np.nan, np.float32)
            for name in LOGGED
        }
        episodes, spent = (
            no_episodes(task, self.agent.settings.window),
            np.zeros(len(task.cost_names), np.float32),
        )
        return Learning(self.agent.init(rng), episodes, np.int32(0), np.int32(budget), spent, logs)

    def policy(self, state: Learning) -> Policy:
        return self.agent.policy(state.agent)

    def learn(self, state: Learning, batch: Batch, key: Array) -> Learning:
        episodes = remember(state.episodes, batch)
        steps = batch.live.sum(dtype=np.int32)
        context = Context(key, state.steps / state.budget, episodes, steps / state.budget)
        agent, logs = self.agent.update(state.agent, batch, context)
        # Types must not drift, or the next chunk would compile again.
        agent, logs = jax.tree.map(
            lambda new, old: jax.lax.convert_element_type(new, old.dtype),
            (agent, state.logs | logs),
            (state.agent, state.logs),
        )
        spent = state.spent + jnp.sum(batch.cost, (0, 1))
        return Learning(agent, episodes, state.steps + steps, state.budget, spent, logs)
