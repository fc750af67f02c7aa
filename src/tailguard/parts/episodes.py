"""The ring of the latest training episodes."""

import jax.numpy as jnp
import numpy as np

from tailguard.core.protocols import Array, Batch, Episodes
from tailguard.core.task import Task
from tailguard.maths.risk import tail


def no_episodes(task: Task, window: int) -> Episodes:
    costs = np.zeros((window, len(task.cost_names)), np.float32)
    return Episodes(np.zeros(window, np.float32), costs, np.zeros(window, np.int32), np.int32(0), np.int32(0))


def remember(episodes: Episodes, batch: Batch) -> Episodes:
    window, ended = len(episodes.returns), (batch.done & batch.live).ravel()
    order = jnp.cumsum(ended)
    fresh = order[-1]
    # Each slot looks up the newest episode that falls on it, which is quicker than scattering every step.
    newest = fresh - (episodes.count + fresh - 1 - np.arange(window)) % window
    source = jnp.minimum(jnp.searchsorted(order, newest), len(ended) - 1)

    def write(ring: Array, values: Array) -> Array:
        rows = values.reshape(len(ended), *ring.shape[1:])[source]
        return jnp.where(jnp.expand_dims(newest > 0, range(1, ring.ndim)), rows, ring)

    return Episodes(
        write(episodes.returns, batch.episode_return),
        write(episodes.costs, batch.episode_cost),
        write(episodes.lengths, batch.time + 1),
        episodes.count + fresh,
        fresh,
    )


def recent_tail(task: Task, episodes: Episodes) -> tuple[Array, Array]:
    """For each limit, the (1 − α)-quantile and the CVaR of recent episode costs."""
    return tail(episodes.costs[:, : len(task.limits)].T, task.alphas, episodes.count, jnp)


def recent_length(task: Task, episodes: Episodes) -> Array:
    finished = jnp.minimum(episodes.count, len(episodes.lengths))
    return jnp.where(finished > 0, episodes.lengths.sum() / jnp.maximum(finished, 1), task.horizon)


def renewal(episodes: Episodes) -> Array:
    """The share of the ring that the latest batch replaced. Feedback moves at this pace."""
    return jnp.minimum(episodes.fresh / len(episodes.returns), 1)
