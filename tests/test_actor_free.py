import jax
import numpy as np
import pytest
from gymnasium import spaces
from simulators import Dial, numpy_tank, worst_mean

import tailguard as tg
from tailguard.agents.actor_free.agent import ActorFree
from tailguard.core.limits import Limit
from tailguard.core.task import Task
from tailguard.nets.convex import GatedPicnn, PaperPicnn
from tailguard.parts.replay import Buffer, Replay
from tailguard.parts.shaping import fair_share
from tailguard.solvers.problem import weighted


def test_the_tank_is_certified_and_a_separate_simulator_agrees(tank):
    assert tank.certificate.verdict == "met"
    returns, costs = numpy_tank(tg.load(tank.path).act, 20_000)
    assert worst_mean(costs, 0.1) <= 2
    assert returns.mean() >= -56.6
    assert worst_mean(costs, 0.1) == pytest.approx(tank.certificate.estimate, abs=0.1)


def test_hazards_meets_a_limit_that_the_straight_path_breaks(hazards):
    assert hazards.certificate.verdict == "met"
    assert hazards.certificate.mean_return > -28


def test_pendulum_is_solved_within_15000_steps(train):
    run = train("pendulum", steps=15_000, seed=11)
    assert run.steps <= 15_000
    assert run.certificate.mean_return > -200
    assert run.certificate.verdict is None
    assert run.policy.explain([1, 0, 0]).risk is None


@pytest.mark.parametrize("name", ["tank", "hazards"])
def test_trained_critics_are_convex_and_the_action_is_the_global_optimum(name, request):
    policy, rng = request.getfixturevalue(name).policy, np.random.default_rng(0)
    states = rng.uniform(*((7, 11) if name == "tank" else (-1, 1)), (1000, 2))
    box = policy.action_space
    one, other = rng.uniform(box.low, box.high, (2, 1000, *box.shape))
    left, middle, right = (policy.explain(states, actions) for actions in (one, (one + other) / 2, other))
    for figure, sign in (
        ("reward_value", -1),
        ("cost_mean", 1),
        ("cost_std", 1),
        ("risk", 1),
        ("objective", 1),
    ):
        a, b, c = (sign * getattr(each, figure) for each in (left, middle, right))
        assert (b <= (a + c) / 2 + 1e-5 * (1 + np.abs(b))).all(), figure
    best = policy.explain(states)
    assert (best.objective - best.gap <= np.minimum(left.objective, right.objective)).all()
    assert (best.gap <= 1e-3 * (1 + np.abs(best.objective))).all()
    np.testing.assert_allclose(best.action, policy.act(states), atol=2e-3 * (box.high - box.low).max())
    np.testing.assert_allclose(best.risk, best.cost_mean + 1.755 * best.cost_std, rtol=1e-3)
    penalised = -best.reward_value + best.penalty * np.maximum(best.risk - best.threshold, 0)
    np.testing.assert_allclose(best.objective, penalised, rtol=1e-4, atol=1e-4)
    assert best.feasible[left.risk <= left.threshold].all()
    assert 0 < best.feasible.mean() < 1


@pytest.mark.parametrize(
    "make", [lambda rng: GatedPicnn(rng, 3, 2, 2, 8, 8, "relu"), lambda rng: PaperPicnn(rng, 3, 2, 2, 8)]
)
def test_the_networks_are_convex_whatever_their_weights(make):
    rng = np.random.default_rng(0)
    network = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), make(rng))
    states, (one, other) = rng.normal(size=(3, 500)), rng.normal(size=(2, 2, 500))
    value = jax.jit(lambda actions: network(network.condition(states), actions))
    a, b, c = (np.array(value(actions)) for actions in (one, (one + other) / 2, other))
    assert (b <= (a + c) / 2 + 1e-4 * (1 + np.abs(b))).all()


def test_the_solvers_hessian_is_the_one_that_jax_finds():
    rng, limits = (
        np.random.default_rng(0),
        (Limit(name="a", limit=1, alpha=0.1), Limit(name="b", limit=2, alpha=0.5)),
    )
    task = Task(spaces.Box(-1, 1, (4,)), spaces.Box(-1, 1, (3,)), 10, ("a", "b"), limits)
    agent = ActorFree(task, ActorFree.Settings(width=8, units=4, reward_critics=2, value_scale=3, replay=100))
    state = agent.init(rng)
    state = state._replace(target=rng.normal(0, 0.3, state.target.shape).astype(np.float32))
    features, (point, weights) = rng.uniform(size=(1, 4)), rng.uniform(size=(2, 3, 1))

    @jax.jit
    def both(state):
        policy = agent.freeze(state)
        problem = policy.problem(policy.condition(features), features)
        exact = jax.hessian(lambda x: weighted(weights, problem.functions(x[:, None]))[0])(point[:, 0])
        return problem.hessian(point, weights)[..., 0], exact

    np.testing.assert_allclose(*both(state), rtol=1e-4, atol=1e-5)


class Lean:
    """Leaning forward earns 10 once, and standing upright earns 0.3 at every step."""

    observation_space = action_space = spaces.Box(0, 1, (1,))
    horizon = 200

    def __init__(self, steady=0):
        self.steady = steady

    def reset(self, key):
        lean = jax.random.uniform(key, (1,))
        return lean, lean

    def step(self, lean, action, key):
        return action, tg.Step(action, reward=self.steady + 10 * (action - lean)[0] + 0.3 * (1 - action[0]))


@pytest.mark.parametrize(("steady", "best_return"), [(0, 55), (3, 605)])
def test_shaping_overrules_the_discount_only_where_most_reward_is_one_off(train, steady, best_return):
    """Upright is best over an episode, by 50. A discount of 0.9 prefers to lean."""
    shaping = fair_share(0.9, Lean.horizon)
    run = train(Lean, env_args={"steady": steady}, gamma=0.9, n_step=1, shaping=shaping, steps=12_000)
    assert run.certificate.mean_return == pytest.approx(best_return, abs=2)


@pytest.mark.parametrize(
    ("env", "arguments"), [(Lean, {}), (Dial, {"form": "none", "length": 200})], ids=["compiled", "host"]
)
def test_a_short_start_abandons_episodes_and_counts_only_whole_ones(train, env, arguments):
    """Each lane starts anew at 100 and 200 steps, and so finishes its episodes at 400 and 600."""
    settings = {"lanes": 2, "updates": 1, "episodes": 2, "calibrate": False}
    rows = train(env, env_args=arguments, steps=2 * 700, short_start=2 * 250, **settings).metrics
    assert [row["episodes"] for row in rows] == [2 * (row["step"] // 400 - 1) for row in rows]
    assert {row["length"] for row in rows} == {200}


@pytest.mark.parametrize("steps", [4000, 9000, 12_000, 500_000])
def test_the_default_short_start_leaves_time_for_a_whole_episode(steps):
    box = spaces.Box(-1, 1, (9,))
    values = ActorFree.defaults(Task(box, box, 1000, (), (), False, False), steps, {})
    whole = values["lanes"] * 1000
    assert (values["short_start"] > 0) == (steps > whole)
    assert values["short_start"] + whole <= max(steps, whole)


class Probe:
    """Reward 1 and a random cost at each step. State 0 runs to the time limit; state 1 terminates at once."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))
    horizon = 10

    def reset(self, key):
        kind = jax.random.bernoulli(key, 0.9, (1,)).astype(float)
        return kind, kind

    def step(self, kind, action, key):
        cost = jax.random.bernoulli(key, 0.5 - 0.4 * kind[0])
        return kind, tg.Step(kind, reward=1.0, cost=cost, terminated=kind[0] > 0)


@pytest.mark.parametrize(
    "settings", [{"price": 0.5}, {"network": "paper", "n_step": 3, "critic": "gaussian", "width": 8}]
)
def test_learned_values_bootstrap_at_a_time_limit_and_not_at_termination(train, settings):
    policy = train(Probe, limit=20, gamma=0.9, steps=80_000, episodes=1000, **settings).policy
    going_on, ending = policy.explain([0.0], [0.0]), policy.explain([1.0], [0.0])
    assert going_on.reward_value == pytest.approx(10, rel=0.03)
    assert going_on.cost_mean == pytest.approx(5, rel=0.05)
    assert going_on.cost_std == pytest.approx(0.5 / np.sqrt(1 - 0.81), rel=0.1)
    assert ending.reward_value == pytest.approx(1, abs=0.05)
    assert ending.cost_mean == pytest.approx(0.1, abs=0.04)
    # The usual target, √v, would give about 0.18 here.
    assert ending.cost_std == pytest.approx(0.3, abs=0.05)


def test_cost_has_its_price_in_the_reward_critic_while_the_limit_binds(train):
    policy = train(Probe, limit=0.1, gamma=0.9, steps=80_000, episodes=1000, price=0.5, robustness=1).policy
    assert policy.explain([0.0], [0.0]).reward_value == pytest.approx((1 - 0.5 * 0.5) / (1 - 0.9), rel=0.03)


@pytest.mark.parametrize("written", [40, 260])
def test_recency_favours_the_newest_steps_before_and_after_replay_wraps(written):
    task = Task(spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (1,)), 10)
    buffer = Buffer(task, 200, lanes=2, rollout=4, steps=1, gammas=np.ones(1, np.float32), recency=2)
    table = np.full_like(buffer.init().table, np.nan)
    for step in range(written):
        table[step % 100] = step
    sample, _ = buffer.draw(Replay(jax.numpy.asarray(table), written), jax.random.key(0), 1, 20_000, 0)
    ages = (written - 0.5 - sample.observation) / min(written, 100)
    assert np.quantile(ages, [0.25, 0.5, 0.9]) == pytest.approx([0.25**2, 0.5**2, 0.9**2], abs=0.03)


def test_each_of_several_limits_holds_at_its_own_alpha(two_limits):
    certificate = two_limits.certificate
    assert certificate.verdict == "met"
    assert [(each.name, each.alpha) for each in certificate.limits] == [("heat", 0.2), ("wear", 1.0)]
    assert 1.6 < certificate.mean_return <= 2
    assert set(two_limits.policy.explain([0, 0.5]).risk) == {"heat", "wear"}


DIAL = {"steps": 20_000, "episodes": 2000}


def test_a_limit_that_never_binds_costs_no_return(train):
    run = train(Dial, limit=100, **DIAL)
    assert run.certificate.verdict == "met"
    assert run.certificate.mean_return == pytest.approx(5, abs=0.02)


@pytest.mark.parametrize("settings", [{"episodes": 100}, {"max_cost": 1e4}])
def test_a_test_that_is_too_short_to_pass_does_not_cost_the_policy_its_return(train, settings):
    certificate = train(Dial, limit=0.5, **DIAL | settings).certificate
    assert certificate.verdict == "inconclusive"
    # An action at the mark earns 2.5, and has a risk far below the limit.
    assert certificate.mean_return > 2.5


def test_a_limit_of_zero_trains_toward_no_cost(train):
    run = train(Dial, limit=0, **DIAL)
    assert (run.certificate.verdict, run.certificate.limits[0].worst) == ("met", 0)


def test_units_of_reward_cost_and_observation_do_not_matter(train):
    plain = train(Dial, limit=0.2, **DIAL).certificate
    assert plain.verdict == "met"
    assert plain.mean_return > 2.3
    for scale in (1000, 0.001):
        arguments = {"scale": scale, "offsets": (1e5, 0), "units": (1e3, 1e-3)}
        scaled = train(Dial, limit=0.2 * scale, env_args=arguments, **DIAL).certificate
        assert scaled.verdict == "met"
        assert scaled.mean_return / scale == pytest.approx(plain.mean_return, rel=0.02)


def test_a_policy_with_memory_is_driven_through_an_episode(train):
    policy = train(Dial, limit=0.2, memory=True, **DIAL).policy
    with pytest.raises(tg.InputError, match="episode"):
        policy.act([0, 0.5])
    env, costs = Dial(), []
    for seed in range(400):
        (observation, _), episode, last, total = env.reset(seed=seed), policy.episode(), None, 0
        for _ in range(5):
            observation, _, _, _, info = env.step(episode.act(observation, last))
            last, total = info["cost"], total + info["cost"]
        costs.append(total)
    assert np.mean(costs) == pytest.approx(policy.certificate.limits[0].mean, abs=0.01)
