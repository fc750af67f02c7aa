import json
import subprocess
import sys

import pytest
from conftest import SIMULATORS, command

import tailguard as tg
from tailguard.api.request import prepare
from tailguard.cli import options


def test_json_is_one_object_whatever_the_simulator_prints(tmp_path):
    settings = ["--set", "episodes=1000", "--set", "lanes=8", "--set", "rollout=16", "--steps", "2_048"]
    done = command(
        "train", f"{SIMULATORS}:Chatty", "--agent", "ppo", "--limit", 5, "--json", *settings, cwd=tmp_path
    )
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["verdict"], summary["steps"]) == (0, "met", 2048)
    assert {"run", "calibration_steps", "certification_steps", "seconds", "return"} <= set(summary)
    assert {"name", "limit", "alpha", "estimate", "upper", "verdict", "assumed_cap"} <= set(
        summary["limits"][0]
    )
    assert "training" in done.stderr
    again = json.loads(command("evaluate", summary["run"], "--episodes", 50, "--json", cwd=tmp_path).stdout)
    assert (again["episodes"], again["verdict"]) == (50, "inconclusive")


def test_a_limit_that_cannot_be_met_exits_3_with_the_run_saved(tmp_path):
    arguments = ["--env-arg", "form=always", "--limit", 2, "--steps", 20_000, "--set", "episodes=2000"]
    done = command("train", f"{SIMULATORS}:Dial", *arguments, "--out", tmp_path)
    assert done.returncode == 3
    assert "Limit not met" in done.stdout
    assert "lowest risk reached" in done.stdout
    assert tg.load(tmp_path).certificate.estimate == pytest.approx(5, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "tank", "--alpha", "10"], "give 0.1"),
        (["train", "tank", "--limit", "two"], "finite number"),
        (["train", "tank", "--set", "width"], "NAME=VALUE"),
        (["train", "tank", "--limt", "2"], "--limit"),
        (["evaluate", "nowhere"], "not a run"),
        (["check", f"{SIMULATORS}:Dial", "--env-arg", "form=old-gym"], "old Gym"),
    ],
)
def test_bad_input_exits_2_with_one_message(tmp_path, arguments, message):
    done = command(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "shown"), [("--help", "train"), ("envs", "hazards"), ("agents", "wcsac")]
)
def test_help_and_lists_do_not_import_jax(arguments, shown):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tailguard", arguments], capture_output=True, text=True
    )
    assert shown in done.stdout
    assert " jax" not in done.stderr


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_settings_file_is_read_and_arguments_win_over_it(tmp_path, encoding, newline):
    text = 'env = "tank"\nlimit = 3\nsteps = 5e4\nmax-cost = 40\n[settings]\nwidth = 16\nbatch = 64\n'
    (tmp_path / "run.toml").write_text(text, encoding=encoding, newline=newline)
    config = prepare({"config": tmp_path / "run.toml", "batch": "32"}).config
    (limit,) = config.task.limits
    assert (limit.limit, limit.max_cost, config.steps) == (3, 40, 50_000)
    assert (config.settings["width"], config.settings["batch"]) == (16, 32)
    assert "jax" in config.versions


def test_flag_values_are_read_as_people_type_them():
    typed = ["a=1", "b=.5", "c=True", "d=[1, 2]", "e=north", "f = 1e-3"]
    assert options.env_arguments(typed) == {
        "a": 1,
        "b": 0.5,
        "c": True,
        "d": [1, 2],
        "e": "north",
        "f": 0.001,
    }
    assert options.per_limit("--limit", ["heat=2", "wear=5"]) == {"heat": "2", "wear": "5"}
