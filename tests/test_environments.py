"""What users bring, and the right result for each."""

import itertools

import gymnasium as gym
import jax
import numpy as np
import pytest
from conftest import SIMULATORS
from gymnasium import spaces
from simulators import Dial, Failing, Slow, Spaces, above_half

import tailguard as tg

TINY = {"agent": "ppo", "steps": 2048, "lanes": 8, "rollout": 16, "episodes": 100, "limit": 0.5}


@pytest.fixture(scope="module")
def reference(shared_run):
    return shared_run("dial", Dial, report=False, **TINY).certificate


@pytest.mark.parametrize("form", ["info", "six", "sparse", "0-d", "one-element", "in-place"])
def test_every_form_of_step_and_the_same_seed_give_the_same_result(train, reference, form):
    assert train(Dial, env_args={"form": form}, **TINY).certificate == reference


def test_worker_processes_give_the_same_result(train, reference):
    assert train(f"{SIMULATORS}:Dial", workers=2, **TINY).certificate == reference


def test_a_bool_cost_counts_steps(train):
    assert train(Dial, env_args={"form": "bool"}, **TINY | {"limit": 50}).certificate.limits[
        0
    ].worst in range(1, 6)


def test_a_cost_function_adds_a_limit_to_an_environment_with_none(train):
    run = train(Dial, env_args={"form": "none"}, cost=lambda before, action, after: action[0], **TINY)
    assert run.certificate.limits[0].mean == pytest.approx(run.certificate.mean_return)
    assert "your cost function" in tg.check(Dial, cost=above_half).facts["cost"]


def test_a_registered_six_value_environment_keeps_its_time_limit():
    gym.register("SixValues-v0", lambda: Dial("six", length=None), max_episode_steps=7)
    facts = tg.check("SixValues-v0").facts
    assert "up to 7 steps" in facts["episode length"]
    assert "six values" in facts["cost"]


class Unbounded(Dial):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


class WrongShape(Dial):
    observation_space = spaces.Box(-1, 1, (3,))


ONE = Dial()


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Dial, {"env_args": {"form": "none"}}, r'info\["cost"\]'),
        (Dial, {"env_args": {"form": "old-gym"}}, "old Gym.*terminated, truncated"),
        (Dial, {"env_args": {"length": None}}, "max-episode-steps"),
        (Dial, {"env_args": {"form": "two"}}, "--limit heat=1 --limit wear=1"),
        (Dial, {"env_args": {"form": "two"}, "limit": {"haet": 1}}, "Did you mean 'heat'"),
        (Dial, {"env_args": {"colour": 1}}, "colour"),
        (Unbounded, {}, "finite low and high"),
        (WrongShape, {}, r"shape \(3,\)"),
        (lambda: ONE, {}, "same object"),
        (ONE, {}, "lambda"),
        ("tnak", {}, "Did you mean 'tank'"),
        ("json:CartPol-v1", {}, "Did you mean 'CartPole-v1'"),
        ("missing.py:make", {}, "no file"),
        (f"{SIMULATORS}:Dail", {}, "Dial"),
        ("tank", {"alpha": 10}, "give 0.1"),
        ("tank", {"alpha": 95}, "give 0.05"),
        ("tank", {"limit": -2}, "Did you mean 2"),
        ("tank", {"limit": np.nan}, "finite"),
        ("tank", {"agent": "pop"}, "Did you mean 'ppo'"),
        ("tank", {"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ("tank", {"gamma": 1.5}, "gamma"),
        ("tank", {"steps": 0}, "steps"),
        ("tank", {"replay": 10**9, "width": 60_000}, "GB of memory"),
        ("cartpole", {"agent": "sac", "limit": None}, "continuous"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, env, arguments, message):
    with pytest.raises(tg.InputError, match=message):
        tg.train(env, out=tmp_path / "run", **{"limit": 1} | arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("field", ["observation", "reward", "cost"])
@pytest.mark.parametrize(("after", "episode"), [(0, 1), (20, 161)])
def test_a_bad_output_names_its_field_episode_and_step(train, field, after, episode):
    with pytest.raises(tg.InputError, match=f"{field} in episode {episode}, at step 3"):
        train(Failing, env_args={"how": field, "after": after}, **TINY)


class JaxDial:
    """Its state holds a key and a Python number, as users' states do."""

    observation_space, action_space, horizon = (
        spaces.Dict({"time": spaces.Discrete(6)}),
        spaces.Discrete(3, start=-1),
        5,
    )

    def __init__(self, bad_step=99):
        self.bad_step = bad_step

    def reset(self, key):
        return {"time": 0, "key": key, "total": 0}, {"time": 0}

    def step(self, state, action, key):
        time = state["time"] + 1
        reward = jax.numpy.where(time == self.bad_step, np.nan, action)
        cost = (action > 0) * jax.random.poisson(key, 1.0)
        return state | {"time": time, "total": state["total"] + 0.5}, tg.Step({"time": time}, reward, cost)


def test_a_users_jax_environment_with_discrete_actions_trains_actor_free(train):
    run = train(JaxDial(), "actor-free", limit=0.5, steps=20_000, episodes=2000)
    assert run.certificate.verdict == "met"
    assert run.policy.act({"time": 2}) == 0
    assert run.policy.shield({"time": 2}, 1) == 0


def test_a_bad_output_of_a_jax_environment_is_named(train):
    with pytest.raises(tg.InputError, match="reward in episode 1, at step 4"):
        train(JaxDial(bad_step=4), **TINY)


def test_a_gymnax_environment_is_compiled_and_learned(train):
    run = train("gymnax:CartPole-v1", steps=150_000)
    assert run.config.task.compiled
    assert run.certificate.mean_return > 475


@pytest.mark.parametrize(
    ("how", "workers", "error", "message"),
    [
        ("raise", 0, ZeroDivisionError, "valve model"),
        ("raise", 2, tg.SimulatorError, r"(?s)simulators\.py.*valve model"),
        ("die", 2, tg.SimulatorError, "died"),
    ],
)
def test_a_failing_simulator_shows_its_own_error_and_the_run_resumes(
    train, tmp_path, how, workers, error, message
):
    arguments = {"how": how, "after": 20, "unless": str(tmp_path / "mended")}
    with pytest.raises(error, match=message):
        train(f"{SIMULATORS}:Failing", env_args=arguments, workers=workers, out=tmp_path / "run", **TINY)
    (tmp_path / "mended").touch()
    assert tg.resume(tmp_path / "run").steps == 2048


def test_identical_episodes_are_reported(train, reference):
    assert train(Dial, env_args={"form": "one-episode"}, **TINY).certificate.identical
    assert not reference.identical
    assert "same start" in tg.check(Dial, env_args={"form": "one-episode"}).warnings[0]


class OwnSeed(Dial):
    def __init__(self):
        super().__init__()
        self.starts = itertools.count()

    def reset(self, seed=None, options=None):
        return super().reset(seed=next(self.starts))


def test_copies_that_replay_one_series_are_not_counted_many_times(train):
    evidence = train(OwnSeed, **TINY).folder.read_evidence()
    assert len(set(evidence["returns"])) == len(evidence["returns"]) >= 100


def test_check_reports_what_it_found():
    found = tg.check(Slow)
    assert found.warnings == []
    assert "up to 5 steps" in found.facts["episode length"]
    assert 'info["cost"]' in found.facts["cost"]


BOX = spaces.Box(-1, 1, (2,))
NESTED = spaces.Dict({"b": spaces.Tuple([spaces.Discrete(3, start=2), BOX]), "a": spaces.MultiBinary(2)})
WIDE = spaces.Box(np.array([-1, 100.1]), np.array([3, 500.1]), dtype=np.float64)


@pytest.mark.parametrize(
    ("agent", "observations", "actions", "goal"),
    [
        ("actor-free", spaces.Box(-1, 1, (2, 2), np.float64), WIDE, np.array([2.5, 150])),
        ("actor-free", spaces.Discrete(4), spaces.MultiDiscrete([3, 2], start=[-1, 5]), np.array([1, 5])),
        ("ppo", NESTED, spaces.Box(0, 2, (2, 2)), np.array([[0.2, 1.8], [1, 0.5]])),
        ("ppo", spaces.MultiDiscrete([2, 3]), spaces.Discrete(3, start=-1), -1),
        ("genetic", BOX, spaces.MultiBinary(3), np.array([1, 0, 1])),
        (
            "ppo",
            BOX,
            spaces.Dict({"fan": BOX, "heat": WIDE}),
            {"fan": np.zeros(2), "heat": np.array([0, 400])},
        ),
    ],
)
def test_every_kind_of_space_is_learned_and_answered_in_kind(train, agent, observations, actions, goal):
    settings = {"rollout": 16} if agent == "ppo" else {}
    run = train(
        lambda: Spaces(observations, actions, goal),
        agent,
        steps=30_000 if agent == "genetic" else 10_000,
        **settings,
    )
    assert run.certificate.mean_return > -0.05
    policy = tg.load(run.path)
    assert (policy.observation_space, policy.action_space) == (observations, actions)
    assert actions.contains(policy.act(observations.sample()))
    batch = policy.act([observations.sample() for _ in range(3)])
    assert all(len(leaf) == 3 for leaf in jax.tree.leaves(batch))
