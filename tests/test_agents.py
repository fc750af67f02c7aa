import itertools

import numpy as np
import pytest
from simulators import Dial, numpy_tank, worst_mean

from tailguard.agents import AGENTS
from tailguard.envs.builtin.small import AliasedGrid
from tailguard.maths.mdp import Mdp


def test_the_linear_critics_general_features_balance_the_pole(train):
    assert train("cartpole", "q-actor-critic", seed=11).certificate.mean_return >= 195


def test_ppo_solves_gymnasiums_cartpole(train):
    assert train("CartPole-v1", seed=11, steps=100_000).certificate.mean_return >= 475


def test_trpo_solves_pendulum(train):
    assert train("pendulum", "trpo", seed=11).certificate.mean_return > -200


def test_ppo_is_certified_on_the_tank(train):
    run = train("tank", "ppo", seed=11)
    returns, costs = numpy_tank(run.policy.act, 10_000)
    assert run.certificate.verdict == "met"
    assert worst_mean(costs, 0.1) <= 2
    assert returns.mean() >= -58


@pytest.mark.parametrize("agent", sorted(set(AGENTS) - {"actor-free"}))
def test_every_agent_learns_within_two_limits_on_a_host_environment(train, agent):
    steps = 20_000 if "sac" in agent else 100_000
    limits = {"limit": {"heat": 0.5, "wear": 2.0}, "alpha": {"heat": 0.5, "wear": 1}}
    certificate = train(
        Dial, agent, env_args={"form": "two"}, steps=steps, episodes=1000, **limits
    ).certificate
    # The first policy's wear is 2.5, so it must move. A return of 2 is the most that the limit allows.
    assert certificate.verdict == "met"
    assert certificate.mean_return > 1.2


def frequencies(policy, observation, count):
    return np.bincount(policy.act(np.array([observation] * 20_000)), minlength=count) / 20_000


def test_rock_paper_scissors_ends_near_uniform(train):
    assert np.abs(frequencies(train("rock-paper-scissors", seed=11).policy, 0, 3) - 1 / 3).max() < 0.03


def test_the_aliased_grid_keeps_even_odds_and_beats_every_deterministic_policy(grid):
    odds = frequencies(grid.policy, [1, 0, 1, 0], 4)
    assert np.abs(odds[[1, 3]] - 0.5).max() < 0.05

    def mean_return(moves):
        total = 0
        for cell in range(5):
            for _ in range(AliasedGrid.horizon):
                move, total = moves[(0, 1, 2, 1, 3)[cell]], total - 1
                if move == 2 and cell in (0, 2, 4):
                    total += 10 if cell == 2 else -10
                    break
                cell = min(max(cell + (move == 1) - (move == 3), 0), 4)
        return total / 5

    assert grid.certificate.mean_return > max(map(mean_return, itertools.product(range(4), repeat=4))) + 3


def test_the_average_reward_objective_finds_the_best_repair_policy(train):
    transitions = np.zeros((4, 2, 4))
    transitions[:, 1, 0] = 1
    for wear in range(4):
        transitions[wear, 0, wear] += 0.7
        transitions[wear, 0, min(wear + 1, 3)] += 0.3
    mdp = Mdp(transitions, np.c_[[1, 0.8, 0.3, 0.1], -np.ones(4)], np.eye(4)[0])
    best = max(mdp.average_reward(np.eye(2)[(np.arange(4) >= wear) * 1]) for wear in range(5))
    policy = train("maintenance", "ppo", objective="average-reward", seed=11).policy
    assert mdp.average_reward(np.array([frequencies(policy, wear, 2) for wear in range(4)])) > best - 0.01


def test_batches_with_no_finished_episode_and_minibatches_of_one_give_no_nan(train):
    run = train(
        Dial,
        "ppo",
        limit=1,
        env_args={"length": 400},
        lanes=1,
        rollout=3,
        minibatches=8,
        steps=900,
        episodes=4,
    )
    assert "return" not in run.metrics[0]
    assert np.isfinite(run.policy.act([0, 0.5])).all()
    assert all(np.isfinite(row["critic_loss"]) for row in run.metrics)
