"""The sampled gradients against exact ones, and each update against worked numbers."""

import itertools
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy import optimize, stats

import tailguard as tg
from tailguard.agents import agent_class
from tailguard.agents.cpo import constrained_step
from tailguard.core.limits import Limit
from tailguard.core.protocols import Batch, Context
from tailguard.core.task import Task
from tailguard.envs.probe import probe
from tailguard.envs.source import Source
from tailguard.maths.distributions import Gaussian, Softmax
from tailguard.maths.gradients import clipped_objective, generalised_advantages
from tailguard.maths.mdp import Mdp
from tailguard.parts.constraint import Multiplier, tail_costs
from tailguard.parts.episodes import no_episodes, remember
from tailguard.parts.scales import Moments
from tailguard.rollout.compiled import CompiledCollector

GAMMA = 0.7
MDP = Mdp(
    np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.6, 0.4], [0.1, 0.9]]], np.float32),
    np.array([[0.5, 0.0], [2.0, 1.0]], np.float32),
    np.array([1.0, 0.0], np.float32),
)
UNIFORM = np.full((2, 2), 0.5)


class TwoStates:
    observation_space, action_space, horizon = spaces.Discrete(2), spaces.Discrete(2), 60

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, state, action, key):
        after = jax.random.bernoulli(key, jnp.asarray(MDP.transitions)[state, action, 1]).astype(int)
        return after, tg.Step(after, jnp.asarray(MDP.rewards)[state, action])


def exact_gradient(objective):
    """With respect to the logits [s, a] of the uniform policy."""
    return np.array(jax.jit(jax.grad(lambda logits: objective(jax.nn.softmax(logits))))(jnp.zeros((2, 2))))


def make(name, task, **settings):
    kind = agent_class(name)
    agent = kind(task, kind.Settings(**{"depth": 0, "exact": True, "gamma": GAMMA, "lanes": 1} | settings))
    state = agent.init(np.random.default_rng(0))
    # So many earlier steps that the normaliser stays the identity.
    identity = Moments(*(np.full(task.feature_size, x, np.float32) for x in (1e12, 0, 1)))
    scales = state.scales._replace(observation=identity, reward=Moments(*np.ones((3, 1), np.float32)))
    return agent, state._replace(scales=scales), Context(jax.random.key(0), 0.0, no_episodes(task, 4))


@pytest.fixture(scope="module")
def sampled():
    found = probe(Source(TwoStates))
    task = found.task((), False)
    agent, state, _ = make("reinforce", task)
    return task, CompiledCollector(found.compiled, task).episodes(
        agent.freeze(state), 20_000, np.ones(2, np.uint32)
    )


def check_sampled_gradient(sampled, expected, steps, mean_reward=0.0, **settings):
    """The agent's gain times the score, summed over `steps`, within four standard errors."""
    task, batch = sampled
    agent, state, context = make("reinforce", task, lanes=20_000, **settings)
    state = state._replace(mean_reward=np.float32(mean_reward))
    gains = jax.jit(lambda batch: agent.gains(state, agent.experience(state, batch, context))[1])(batch)
    scores = batch.observation * (batch.action - 0.5)
    each = (np.reshape(gains, (60, -1, 1)) * scores)[steps].sum(0) / (
        1 if steps.start == 0 else steps.stop - steps.start
    )
    error = each.std(0) / np.sqrt(len(each))
    assert (np.abs(each.mean(0) - expected[:, 1]) < 4 * error).all()
    assert (error < 0.1 * np.abs(expected).max()).all()


def test_the_discounted_form_estimates_the_start_value_gradient(sampled):
    check_sampled_gradient(
        sampled, exact_gradient(lambda p: MDP.start_value(p, GAMMA)), slice(0, 60), form="discounted"
    )


@pytest.mark.parametrize("objective", ["average-reward", "average-value"])
def test_differential_returns_estimate_the_average_objectives_gradients(sampled, objective):
    exact = (
        MDP.average_reward
        if objective == "average-reward"
        else lambda p: (1 - GAMMA) * MDP.average_value(p, GAMMA)
    )
    check_sampled_gradient(
        sampled, exact_gradient(exact), slice(10, 45), MDP.average_reward(UNIFORM), objective=objective
    )


def test_the_plain_form_is_biased_it_holds_the_occupancy_fixed(sampled):
    occupancy = MDP.occupancy(UNIFORM)
    limit = exact_gradient(lambda p: (1 - GAMMA) * occupancy @ MDP.values(p, GAMMA))
    check_sampled_gradient(sampled, limit, slice(10, 40))
    assert np.abs(limit - exact_gradient(MDP.average_reward)).max() > 0.01


def test_the_exact_objectives_match_closed_forms():
    # Under the uniform policy the chain moves to state 1 with chance 0.45 and back with chance 0.35.
    assert MDP.average_reward(UNIFORM) == pytest.approx((0.35 * 0.25 + 0.45 * 1.5) / 0.8)
    assert MDP.average_value(UNIFORM, GAMMA) == pytest.approx(
        float(MDP.average_reward(UNIFORM)) / (1 - GAMMA), rel=1e-5
    )
    chain = np.array([[0.55, 0.45], [0.35, 0.65]])
    series = sum(GAMMA**t * np.linalg.matrix_power(chain, t)[0] @ [0.25, 1.5] for t in range(80))
    assert MDP.start_value(UNIFORM, GAMMA) == pytest.approx(series, rel=1e-5)


def one_lane(states, actions, rewards, first_time=0, done=False, terminated=False, costs=None):
    count = len(actions)
    costs = np.zeros((count, 0)) if costs is None else np.array(costs)[:, None]
    last, codes = np.arange(count) == count - 1, np.eye(2, dtype=np.float32)[states]
    columns = codes[:-1], np.array(actions)[:, None], np.array(rewards, np.float32), costs, codes[1:]
    ends = last & terminated, last & done, np.ones(count, bool)
    totals = first_time + np.arange(count), np.cumsum(rewards), np.cumsum(costs, 0)
    return Batch(*(np.asarray(column)[:, None] for column in (*columns, *ends, *totals)))


SMALL = Task(spaces.Discrete(2), spaces.Discrete(2), 60)


def logits_after(agent, state):
    """[s, a]"""
    return np.array(agent.actors.network(state.actor.vector).network(np.eye(2, dtype=np.float32))).T


def test_exact_reinforce_steps_once_for_each_step_of_the_episode():
    agent, state, context = make("reinforce", SMALL, form="discounted", baseline=False, learning_rate=0.1)
    states, actions, rewards = [0, 1, 0, 0], [1, 0, 1], [1.0, -2.0, 3.0]
    state, _ = jax.jit(agent.update)(
        state, one_lane(states, actions, rewards, done=True, terminated=True), context
    )
    weights, bias = np.zeros((2, 2)), np.zeros(2)
    for t, (s, a) in enumerate(zip(states, actions, strict=False)):
        future = sum(GAMMA**k * reward for k, reward in enumerate(rewards[t:]))
        step = (
            0.1
            * GAMMA**t
            * future
            * (np.eye(2)[a] - np.exp(weights[s] + bias) / np.exp(weights[s] + bias).sum())
        )
        weights[s], bias = weights[s] + step, bias + step
    np.testing.assert_allclose(logits_after(agent, state), weights + bias, atol=1e-6)


@pytest.mark.parametrize("terminated", [False, True])
def test_exact_actor_critic_uses_the_factor_i_and_bootstraps_only_at_a_time_limit(terminated):
    agent, state, context = make("actor-critic", SMALL, rollout=1, learning_rate=0.1)
    state.critic.vector[-1] = 2.0  # The output's bias, so v = 2 everywhere.
    batch = one_lane([0, 1], [1], [1.0], first_time=3, done=True, terminated=terminated)
    after, _ = jax.jit(agent.update)(state, batch, context)
    delta = 1 + GAMMA * 2 * (not terminated) - 2
    step = 0.1 * GAMMA**3 * delta * np.array([-0.5, 0.5])
    np.testing.assert_allclose(logits_after(agent, after), [2 * step, step], atol=1e-6)
    assert after.critic.vector[-1] == pytest.approx(2 + agent.settings.critic_rate * delta)


def test_exact_q_actor_critic_is_linear_td_and_takes_the_action_that_it_drew():
    agent, state, context = make(
        "q-actor-critic", SMALL, rollout=1, learning_rate=0.1, baseline=False, entropy=0
    )
    state.critic.vector[:] = weights = np.random.default_rng(0).normal(0, 0.1, state.critic.vector.shape)
    after, _ = jax.jit(agent.update)(state, one_lane([0, 1], [1], [1.0]), context)
    drawn = int(after.extra["next_actions"][0, 0])

    def phi(s, a):
        return np.outer(np.r_[1, np.eye(2)[a]], agent.state_features(state, np.eye(2)[:, [s]])).ravel()

    delta = 1 + GAMMA * phi(1, drawn) @ weights - phi(0, 1) @ weights
    np.testing.assert_allclose(
        after.critic.vector, weights + agent.settings.critic_rate * delta * phi(0, 1), atol=1e-6
    )
    np.testing.assert_allclose(
        logits_after(agent, after)[1], 0.1 * phi(0, 1) @ weights * np.array([-0.5, 0.5]), atol=1e-6
    )
    assert {int(agent.policy(after)(np.eye(2)[[1]], np.full((1, 1), z))[0, 0]) for z in (-3.0, 3.0)} == {
        drawn
    }


def test_kl_matches_worked_numbers():
    old, new = (Softmax([jnp.log(jnp.array(p))[:, None]]) for p in ([0.8, 0.2], [0.1, 0.9]))
    assert old.kl(new)[0] == pytest.approx(0.8 * np.log(8) + 0.2 * np.log(2 / 9))
    one, other = (
        Gaussian(jnp.zeros((1, 1)), jnp.zeros((1, 1))),
        Gaussian(jnp.ones((1, 1)), jnp.full((1, 1), np.log(2))),
    )
    assert one.kl(other)[0] == pytest.approx(np.log(2) + 2 / 8 - 0.5)
    assert other.log_probability(jnp.full((1, 1), 0.3))[0] == pytest.approx(stats.norm(1, 2).logpdf(0.3))
    assert other.entropy()[0] == pytest.approx(stats.norm(1, 2).entropy())


def test_the_clipped_objective_and_gae_match_worked_numbers():
    ratios, advantages = jnp.array([1.5, 0.5, 1.5, 0.5, 1.1]), jnp.array([2.0, 2, -2, -2, 2])
    np.testing.assert_allclose(clipped_objective(ratios, advantages, 0.2), [2.4, 1, -3, -1.6, 2.2], rtol=1e-6)
    np.testing.assert_allclose(
        generalised_advantages(jnp.array([1.0, 2, 4, 8]), jnp.array([0.5, 0.5, 0, 0.5])), [3, 4, 4, 8]
    )


def test_every_trpo_step_is_within_its_kl_bound(sampled):
    task, batch = sampled
    kind = agent_class("trpo")
    agent = kind(task, kind.Settings(lanes=8, rollout=60, max_kl=0.05))
    state, update, moves = agent.init(np.random.default_rng(0)), jax.jit(agent.update), []
    for start in range(0, 160, 8):
        part = jax.tree.map(itemgetter(np.s_[:, start : start + 8]), batch)
        after, _ = update(state, part, Context(jax.random.key(start), 0.0, no_episodes(task, 4)))
        states = (state if start else after).scales.normaliser(part.observation.reshape(-1, 2))
        old, new = (agent.freeze(each).actor(states).probabilities for each in (state, after))
        moves.append(stats.entropy(old, new).mean())
        state = after
    assert 0.01 < max(moves) <= 0.05 + 1e-6


@pytest.mark.parametrize("excess", [[-5, -5], [0.05, -0.02]])
def test_the_cpo_step_solves_its_quadratic_programme(excess):
    rng = np.random.default_rng(3)
    root, gradients = rng.normal(size=(2, 6, 6))
    fisher, gradients = root @ root.T + np.eye(6), gradients[:3]
    step, _ = jax.jit(constrained_step)(
        gradients, np.linalg.solve(fisher, gradients.T).T, np.array(excess), 0.02
    )
    within = {
        "type": "ineq",
        "fun": lambda x: np.r_[0.02 - x @ fisher @ x / 2, -(excess + gradients[1:] @ x)],
    }
    best = optimize.minimize(lambda x: -gradients[0] @ x, np.zeros(6), constraints=within, tol=1e-12)
    np.testing.assert_allclose(step, best.x, atol=1e-3)


LIMITED = Task(spaces.Discrete(2), spaces.Discrete(2), 60, ("cost",), (Limit("cost", 10, 0.25),))


def window_of(costs):
    return no_episodes(LIMITED, 8)._replace(costs=np.array(costs, np.float32)[:, None], count=8, fresh=8)


def test_tail_costs_sum_to_the_episodes_excess_over_the_quantile():
    batch = one_lane([0] * 5, [0] * 4, [0.0] * 4, costs=[2.0, 3, 4, 1])
    shares = tail_costs(LIMITED, batch, window_of([0, 1, 2, 3, 4, 5, 6, 7]))
    np.testing.assert_allclose(shares.ravel(), np.array([0, 0, 3, 1]) / 0.25)


def test_the_multiplier_neither_runs_away_nor_stays_up():
    def after(multiplier, cost):
        return jax.lax.fori_loop(
            0, 2000, lambda _, m: m.updated(LIMITED, Context(None, 0.0, window_of([cost] * 8))), multiplier
        )

    risen = after(Multiplier.zero(LIMITED), 1e6)
    assert risen.value[0] == 100
    assert after(risen, 0).value[0] == 0


def test_the_window_holds_the_latest_episodes():
    rng, episodes, seen, add = np.random.default_rng(0), no_episodes(SMALL, 5), [], jax.jit(remember)
    for counter, chance in zip(itertools.count(1, 12), rng.choice([0, 0.2, 0.9], 20), strict=False):
        done, returns = rng.random((12, 1)) < chance, counter + np.arange(12.0)[:, None]
        episodes = add(
            episodes, one_lane([0] * 13, [0] * 12, [0.0] * 12)._replace(done=done, episode_return=returns)
        )
        seen += returns[done].tolist()
        assert sorted(x for x in episodes.returns.tolist() if x) == seen[-5:]
