import csv
import json
import shutil

import pytest
from conftest import SIMULATORS, command
from simulators import Dial

import tailguard as tg

TINY = {"agent": "ppo", "steps": 2048, "lanes": 8, "rollout": 16, "episodes": 100, "report": False}


def test_seeds_are_vectorised_each_with_its_own_run_and_share_the_confidence(tmp_path):
    arguments = [
        "--agent",
        "genetic",
        "--steps",
        2_000_000,
        "--set",
        "episodes=2000",
        "--out",
        tmp_path,
        "--json",
    ]
    summary = json.loads(command("train", "tank", "--seeds", 3, "--set", "report=false", *arguments).stdout)
    runs = [tg.Run(each["run"]) for each in summary["runs"]]
    assert [run.config.seed for run in runs] == [0, 1, 2]
    assert len({run.certificate.mean_return for run in runs}) == 3
    assert summary["return"] == max(
        run.certificate.mean_return for run in runs if run.certificate.verdict == "met"
    )
    for run in runs:
        # The chance of an unseen event after n episodes is about ln(1/δ)/n, which shows the δ that was used.
        (result,) = run.certificate.limits
        error = (1 - result.chance_of_worse) ** result.episodes
        assert error == pytest.approx(0.05 / 3 / 2**run.result.attempts)


def test_a_sweep_can_be_continued_and_its_table_keeps_names_as_text(tmp_path):
    def env():
        return Dial()

    env.__name__ = "=SUM(A1)"
    arguments = TINY | {"vary": {"limit": [0.5, 5]}, "out": tmp_path}
    first, second = tg.sweep(env, **arguments)
    kept = (first.path / "policy.safetensors").stat().st_mtime_ns
    shutil.rmtree(second.path)
    assert tg.sweep(env, **arguments)[1].certificate == second.certificate
    assert (first.path / "policy.safetensors").stat().st_mtime_ns == kept
    with (tmp_path / "results.csv").open() as file:
        assert [(row["env"], row["limit/cost"]) for row in csv.DictReader(file)] == [
            ("'=SUM(A1)", "0.5"),
            ("'=SUM(A1)", "5.0"),
        ]
    with pytest.raises(tg.InputError, match="another sweep"):
        tg.sweep(env, **arguments | {"vary": {"limit": [1]}})


def test_a_mistake_in_the_last_run_is_refused_before_the_first(tmp_path):
    with pytest.raises(tg.InputError, match="alpha"):
        tg.sweep("tank", vary={"alpha": [0.1, 10]}, out=tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


def test_a_ray_sweep_survives_a_worker_killed_midway(tmp_path, monkeypatch):
    ray = pytest.importorskip("ray")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    ray.init(
        "local", num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=10**8
    )
    try:
        arguments = {"how": "die-once", "after": 20, "unless": str(tmp_path / "died")}
        runs = tg.sweep(
            f"{SIMULATORS}:Failing",
            env_args=arguments,
            limit=0.5,
            seeds=2,
            ray="auto",
            out=tmp_path / "sweep",
            **TINY,
        )
    finally:
        ray.shutdown()
    assert (tmp_path / "died").exists()
    assert [run.steps for run in runs] == [2048, 2048]
    assert all(Dial.action_space.contains(run.policy.act([0, 0.5])) for run in runs)
