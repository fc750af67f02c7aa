"""Small discrete tasks whose best policies are known."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete, MultiBinary

from tailguard.core.protocols import Array, Step


class RockPaperScissors:
    """The opponent plays what does best against the agent's throws so far. The agent sees nothing."""

    observation_space: Discrete = Discrete(1)
    action_space: Discrete = Discrete(3)
    horizon = 100

    def reset(self, key: Array) -> tuple[Array, Array]:
        return jnp.zeros(3), jnp.int32(0)

    def step(self, counts: Array, throw: Array, key: Array) -> tuple[Array, Step]:
        # Throw i beats throw i − 1. The noise only breaks ties.
        gains = jnp.roll(counts, 1) - jnp.roll(counts, -1)
        reply = jnp.argmax(gains + 0.5 * jax.random.uniform(key, (3,)))
        return counts + (jnp.arange(3) == throw), Step(jnp.int32(0), reward=(throw - reply + 1) % 3 - 1.0)


class AliasedGrid:
    """Five cells in a row: pits south of the ends, gold south of the middle. Cells 1 and 3 look alike.

    Observations (walls) and actions are both in the order north, east, south, west.
    """

    observation_space = MultiBinary(4)
    action_space: Discrete = Discrete(4)
    horizon = 50
    walls = np.array([[1, 0, 0, 1], [1, 0, 1, 0], [1, 0, 0, 0], [1, 0, 1, 0], [1, 1, 0, 0]], np.int32)

    def reset(self, key: Array) -> tuple[Array, Array]:
        cell = jax.random.randint(key, (), 0, 5)
        return cell, jnp.asarray(self.walls)[cell]

    def step(self, cell: Array, move: Array, key: Array) -> tuple[Array, Step]:
        leaves = (move == 2) & (cell % 2 == 0)
        prize = jnp.where(leaves, jnp.where(cell == 2, 10.0, -10.0), 0.0)
        cell = jnp.clip(cell + (move == 1) - (move == 3), 0, 4)
        return cell, Step(jnp.asarray(self.walls)[cell], reward=prize - 1, terminated=leaves)


class Maintenance:
    """A continuing task. A machine earns less as it wears; action 1 stops it for a repair.

    Each step that it runs fully worn costs 1. The horizon only cuts the stream into pieces.
    """

    observation_space: Discrete = Discrete(4)
    action_space: Discrete = Discrete(2)
    horizon = 200
    earnings = np.array([1.0, 0.8, 0.3, 0.1], np.float32)

    def reset(self, key: Array) -> tuple[Array, Array]:
        return jnp.int32(0), jnp.int32(0)

    def step(self, wear: Array, repair: Array, key: Array) -> tuple[Array, Step]:
        reward = jnp.where(repair == 1, -1.0, jnp.asarray(self.earnings)[wear])
        cost = (wear == 3) & (repair == 0)
        wear = jnp.where(repair == 1, 0, jnp.minimum(wear + (jax.random.uniform(key) < 0.3), 3))
        return wear, Step(wear, reward, cost)
