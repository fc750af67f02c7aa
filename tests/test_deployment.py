"""Export, the shield, and certifying without training."""

import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from conftest import command
from simulators import Dial, numpy_tank, worst_mean

import tailguard as tg
from tailguard.core.errors import ExportError
from tailguard.exporting import model

PI = f"{Path(__file__).parents[1]}/examples/tank_pi.py"


def exported(run, tmp_path):
    return onnxruntime.InferenceSession(tg.export(run.path, tmp_path / "policy.onnx"))


def test_the_exported_tank_policy_matches_act_and_meets_the_limit(tank, tmp_path):
    session = exported(tank, tmp_path)
    assert [(each.name, each.type) for each in session.get_inputs()] == [("observation", "tensor(float)")]

    def act(levels):
        (actions,) = session.run(["action"], {"observation": levels.astype(np.float32)})
        assert np.abs(actions - tank.policy.act(levels)).max() <= 1e-3 * 10
        return actions

    assert worst_mean(numpy_tank(act, 3000)[1], 0.1) <= 2
    assert act(np.array([[1e6, -5.0]])).shape == (1, 1)


def test_the_interior_point_solver_is_inside_the_graph(hazards, tmp_path):
    positions = np.random.default_rng(1).uniform(-1.2, 1.2, (77, 2)).astype(np.float32)
    (actions,) = exported(hazards, tmp_path).run(None, {"observation": positions})
    np.testing.assert_allclose(actions, hazards.policy.act(positions), atol=2e-3)


def test_a_pickled_policy_acts_on_one_state_as_the_original_does_on_a_batch(hazards):
    positions = np.random.default_rng(2).uniform(-1.2, 1.2, (20, 2))
    together, copy = hazards.policy.act(positions), pickle.loads(pickle.dumps(hazards.policy))
    np.testing.assert_allclose([copy.act(each) for each in positions], together, atol=2e-3)


def test_a_sampling_policy_takes_its_randomness_as_an_input(grid, tmp_path):
    walls, noise = (
        np.tile([1, 0, 1, 0], (500, 1)),
        np.random.default_rng(4).standard_normal((500, 1), np.float32),
    )
    (actions,) = exported(grid, tmp_path).run(None, {"observation": walls, "noise": noise})
    assert (actions == tg.load(grid.path, seed=4).act(walls)).all()
    assert {1, 3} <= set(actions)


def test_a_model_that_differs_from_act_is_not_written(tank, tmp_path, monkeypatch):
    other = tg.load(tank.path)
    other.core = other.core.with_caution(other.core.caution + 1)
    monkeypatch.setattr(model, "build", lambda _, build=model.build: build(other))
    with pytest.raises(ExportError, match="differs"):
        tg.export(tank.path, tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_an_output_name_cannot_replace_a_file_of_the_run(tank):
    with pytest.raises(tg.InputError, match=r"\.onnx"):
        tg.export(tank.path, tank.path / "policy.safetensors")


@pytest.mark.parametrize("name", ["tank", "hazards"])
def test_the_shield_keeps_safe_actions_and_moves_others_to_the_nearest_safe_one(name, request):
    policy, rng = request.getfixturevalue(name).policy, np.random.default_rng(0)
    box = policy.action_space
    states = rng.uniform(*((9, 10.5) if name == "tank" else (-0.8, 0.8)), (128, 2))
    given, *others = rng.uniform(box.low, box.high, (60, 128, *box.shape)).astype(np.float32)
    shielded = policy.shield(states, given)
    before, after = policy.explain(states, given), policy.explain(states, shielded)
    safe, moved = before.risk <= before.threshold, np.linalg.norm(shielded - given, axis=1)
    assert 0 < safe.mean() < 1
    assert (shielded[safe] == given[safe]).all()
    assert (after.risk <= after.threshold + 1e-5)[after.feasible].all()
    for other in others:
        risk = policy.explain(states, other).risk
        assert (np.linalg.norm(other - given, axis=1) >= moved - 5e-3)[risk <= after.threshold].all()
        assert (risk >= after.risk - 1e-3 * (1 + risk))[~after.feasible].all()


def test_a_pi_controller_that_breaks_the_limit_is_certified_behind_the_shield(tank, tmp_path):
    assert tg.certify_controller(f"{PI}:Pi", "tank", episodes=200).verdict == "not met"
    done = command(
        "certify", f"{PI}:Pi", "--shield", tank.path, "--out", tmp_path, "--episodes", 4000, "--json"
    )
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["verdict"]) == (0, "met")
    assert 0.01 < summary["shielded"] < 0.9
    guard, make = tg.load(tmp_path), runpy.run_path(PI)["Pi"]
    controllers = [make() for _ in range(2000)]
    returns, costs = numpy_tank(
        lambda rows: guard.shield(rows, [pi(row) for pi, row in zip(controllers, rows, strict=True)]), 2000
    )
    assert worst_mean(costs, 0.1) <= 2
    assert returns.mean() == pytest.approx(summary["return"], abs=0.8)
    with pytest.raises(tg.InputError, match="shield"):
        guard.act([5, 5])


def test_a_plain_function_is_certified_on_a_host_environment_and_its_errors_come_through():
    certificate = tg.certify_controller(
        lambda observation: observation[1] - 0.2, Dial, limit=0.1, episodes=1500
    )
    assert (certificate.verdict, certificate.mean_return) == ("met", pytest.approx(1.5, abs=0.03))
    with pytest.raises(ZeroDivisionError):
        tg.certify_controller(lambda observation: 1 / 0, Dial, limit=0.1, episodes=20)
    with pytest.raises(tg.InputError, match="finite"):
        tg.certify_controller(lambda observation: [np.nan], Dial, limit=0.1, episodes=20)


@pytest.mark.parametrize("limit", [0.7, 6])
def test_recalibrating_meets_a_new_limit_and_leaves_the_run_as_it_was(tank, tmp_path, limit):
    before = tank.certificate
    run = tg.recalibrate(tank.path, limit=limit, out=tmp_path)
    assert run.certificate.verdict == "met"
    assert 0.7 * limit < worst_mean(numpy_tank(run.policy.act, 10_000)[1], 0.1) <= limit
    assert tg.Run(tank.path).certificate == before
