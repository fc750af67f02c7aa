"""The three objectives, exactly, for a small MDP. `jax.grad` gives their gradients."""

from typing import NamedTuple

import jax.numpy as jnp

from tailguard.core.protocols import Array


class Mdp(NamedTuple):
    """Methods take `policy[s, a]`, the chance of action a in state s."""

    transitions: Array
    """[s, a, s′]. What a row lacks of 1 is the chance that the episode ends."""
    rewards: Array
    """[s, a]"""
    start: Array

    def _chain(self, policy: Array) -> tuple[Array, Array]:
        return jnp.einsum("sa,sat->st", policy, self.transitions), jnp.sum(policy * self.rewards, 1)

    def values(self, policy: Array, gamma: float) -> Array:
        chain, rewards = self._chain(policy)
        return jnp.linalg.solve(jnp.eye(len(chain)) - gamma * chain, rewards)

    def occupancy(self, policy: Array) -> Array:
        """μ: the long-run share of time in each state, where an episode that ends starts again."""
        chain, _ = self._chain(policy)
        chain += jnp.outer(1 - chain.sum(1), self.start)
        return jnp.linalg.solve((jnp.eye(len(chain)) - chain + 1).T, jnp.ones(len(chain)))

    def start_value(self, policy: Array, gamma: float) -> Array:
        return self.start @ self.values(policy, gamma)

    def average_value(self, policy: Array, gamma: float) -> Array:
        return self.occupancy(policy) @ self.values(policy, gamma)

    def average_reward(self, policy: Array) -> Array:
        return self.occupancy(policy) @ self._chain(policy)[1]
