import gymnasium as gym
import jax
import numpy as np
import pytest
from simulators import numpy_tank, worst_mean

from tailguard.envs.builtin.classic import CartPole, Pendulum
from tailguard.envs.builtin.crash import Crash
from tailguard.envs.builtin.hazards import GOAL, Hazards
from tailguard.envs.builtin.small import RockPaperScissors
from tailguard.envs.builtin.tank import Tank
from tailguard.envs.source import Source


@pytest.mark.parametrize(
    ("ours", "name", "reach"), [(Pendulum(), "Pendulum-v1", 7), (CartPole(), "CartPole-v1", 0.3)]
)
def test_dynamics_match_gymnasium(ours, name, reach):
    theirs, step, rng = gym.make(name).unwrapped, jax.jit(ours.step), np.random.default_rng(0)
    theirs.action_space.seed(0)
    for _ in range(100):
        theirs.reset(seed=0)
        theirs.state = state = rng.uniform(-reach, reach, len(theirs.state))
        action = theirs.action_space.sample()
        observation, reward, terminated, _, _ = theirs.step(action)
        _, mine = step(state, action, jax.random.key(0))
        np.testing.assert_allclose(mine.observation, observation, atol=1e-5)
        assert (mine.reward, mine.terminated) == (pytest.approx(reward, abs=1e-4), terminated)


def play(env, controller, episodes=4000):
    """Each episode's return and cost, for a task that never terminates."""

    def episode(key):
        def step(carry, key):
            state, outcome = env.step(carry[0], controller(carry[1]), key)
            return (state, outcome.observation), (outcome.reward, 0 if outcome.cost is None else outcome.cost)

        first, *later = np.arange(env.horizon + 1)
        keys = jax.random.split(key, env.horizon + 1)
        return jax.tree.map(
            lambda x: x.sum(), jax.lax.scan(step, env.reset(keys[first]), keys[np.array(later)])[1]
        )

    return jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), episodes))


def test_the_tank_agrees_with_a_separate_simulator():
    def steer(levels):
        upper = levels[..., :1]
        return (((9.9 - upper) / 2 + 0.0019 * (1960 * upper) ** 0.5) / 0.03).clip(0, 10)

    for returns, costs in (play(Tank(), steer, 20_000), numpy_tank(steer, 20_000)):
        assert returns.mean() == pytest.approx(-56.43, abs=0.2)
        assert worst_mean(costs, 0.1) == pytest.approx(1.75, abs=0.05)


def test_the_straight_path_breaks_the_hazards_limit_several_times_over():
    assert worst_mean(play(Hazards(), lambda position: 10 * (GOAL - position), 500)[1], 0.1) > 8


def test_a_fixed_throw_is_exploited():
    assert play(RockPaperScissors(), lambda _: 1, 20)[0].mean() < -97


def test_the_crash_rate_follows_the_margin_of_grip():
    keys = jax.random.split(jax.random.key(0), 50_000)
    _, step = jax.jit(jax.vmap(lambda key: Crash().step(np.array([1.8, 2.0]), np.zeros(1), key)))(keys)
    assert step.terminated.mean() == pytest.approx(1 / (1 + np.e**2), abs=0.005)
    assert (step.cost == 100 * step.terminated).all()


def test_a_speed_limit_costs_one_for_each_step_above_it():
    env = Source("hopper-speed").make()
    for speed, cost in ((0.3, 0), (1.5, 1), (-1.5, 0)):
        env.reset(seed=0)
        env.unwrapped.data.qvel[0] = speed
        assert env.step(np.zeros(3))[4]["cost"] == cost
