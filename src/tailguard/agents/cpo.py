"""CPO (Achiam et al., 2017): maximise g·x subject to c + B·x ≤ 0 and ½xᵀFx ≤ δ.

c is how far each recent CVaR is above its aim, and B is that CVaR's gradient. The multipliers ν minimise
the dual, √(2δ·(g − Bᵀν)ᵀF⁻¹(g − Bᵀν)) − ν·c. Where no step is feasible, ν goes to its cap, and the
step then only lowers the risk.
"""

import jax
import jax.numpy as jnp

from tailguard.agents.on_policy import Experience, State
from tailguard.agents.trpo import Region, Trpo
from tailguard.core.protocols import Array
from tailguard.solvers import Problem, solve

_LARGEST_MULTIPLIER = 30.0


def constrained_step(
    gradients: Array, directions: Array, excess: Array, radius: Array
) -> tuple[Array, Array]:
    """Rows of `gradients` are g and then B; `directions` are F⁻¹ times each. Gives the step and ν."""
    lengths = jnp.sqrt(jnp.maximum(jnp.sum(gradients * directions, 1), 1e-20))
    directions = directions / lengths[:, None]
    products = gradients / lengths[:, None] @ directions.T
    products = (products + products.T) / 2
    needed = jnp.clip(excess / lengths[1:] / jnp.sqrt(2 * radius), -10, 10)

    def mix(point: Array) -> Array:
        return jnp.concatenate([jnp.ones((1, 1)), -_LARGEST_MULTIPLIER * (point + 1) / 2])

    def norm(weights: Array) -> Array:
        return jnp.sqrt(jnp.maximum(jnp.sum(weights * (products @ weights), 0), 0) + 1e-6)

    weights = mix(solve(Problem(lambda x: [norm(mix(x)) + needed @ mix(x)[1:]], [], (len(excess), 1))).point)
    return jnp.sqrt(2 * radius) * (weights[:, 0] @ directions) / norm(weights), -weights[1:, 0]


class Cpo(Trpo):
    def step(
        self, region: Region, state: State, data: Experience, advantages: Array
    ) -> tuple[State, Array, Array]:
        if not self.task.limits:
            return super().step(region, state, data, advantages)
        # The surrogate is a mean over steps, and a limit is on their sum.
        gains = (advantages - (advantages @ data.weights)[:, None]) * data.episode_length
        gradients = region.gradients(gains)
        step, multipliers = constrained_step(
            gradients, jax.lax.map(region.natural, gradients), data.excess, 0.9 * region.radius
        )

        def helps(rises: Array) -> Array:
            return jnp.all(rises[1:] <= jnp.maximum(-data.excess, 0)) & (
                (rises[0] > 0) | jnp.any(data.excess > 0)
            )

        return state._replace(multiplier=state.multiplier._replace(value=multipliers)), *region.search(
            step, gains, helps
        )
