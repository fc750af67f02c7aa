"""Saving, loading, resuming and using a run."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import SIMULATORS
from simulators import Dial

import tailguard as tg
from tailguard.runs import files
from tailguard.runs.folder import Folder


def policy_arrays(path):
    return {
        name: array.tobytes()
        for name, array in files.read_arrays(Path(path, "policy.safetensors"))[1].items()
    }


def start_command(*arguments):
    line = [sys.executable, "-m", "tailguard", *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def test_ctrl_c_then_a_kill_end_bit_for_bit_as_an_unbroken_run(tank, tmp_path):
    first = start_command("train", "tank", "--seed", 11, "--out", tmp_path)
    while not (tmp_path / "checkpoint.safetensors").exists() and first.poll() is None:
        time.sleep(0.02)
    with pytest.raises(tg.InputError, match="Another process"):
        tg.resume(tmp_path)
    first.send_signal(signal.SIGINT)
    assert "resume" in first.communicate()[1]
    assert first.returncode == 130
    second = start_command("resume", tmp_path)
    next(line for line in second.stderr if line.startswith("calibrating"))
    second.kill()
    second.communicate()
    resumed = tg.resume(tmp_path)
    assert policy_arrays(tmp_path) == policy_arrays(tank.path)
    assert (resumed.certificate, resumed.metrics) == (tank.certificate, tank.metrics)


def test_a_full_disk_leaves_the_last_checkpoint_and_policy_whole(grid, tmp_path, monkeypatch):
    run = shutil.copytree(grid.path, tmp_path / "run")
    before = (run / "checkpoint.safetensors").read_bytes()

    def fill_up(arrays, path, metadata):
        Path(path).write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(files.safetensors.numpy, "save_file", fill_up)
        with pytest.raises(OSError, match="No space"):
            tg.resume(run, steps=grid.config.steps + 5000)
    assert (run / "checkpoint.safetensors").read_bytes() == before
    assert tg.load(run).certificate == grid.certificate

    longer = tg.resume(run)
    assert grid.steps < longer.steps <= grid.config.steps + 5000
    assert longer.result.attempts == grid.result.attempts + 1
    assert tg.load(run / "earlier" / str(grid.config.steps)).certificate == grid.certificate


def test_a_stopped_host_run_keeps_what_it_learned_and_a_closure_is_asked_for_again(train, tmp_path):
    rows, settings = [], {"steps": 2048, "lanes": 8, "rollout": 16, "episodes": 100, "limit": 0.5}

    def stop_midway(row):
        rows.append(row)
        if len(rows) == 8:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(lambda: Dial(), "ppo", out=tmp_path / "run", callback=stop_midway, **settings)
    with pytest.raises(tg.InputError, match="env="):
        tg.resume(tmp_path / "run")
    later = []
    run = tg.resume(tmp_path / "run", lambda: Dial(), callback=later.append)
    assert later[0]["step"] == rows[-1]["step"] + 128
    assert run.metrics == rows + later


def test_a_folder_that_holds_a_run_is_never_overwritten(tank):
    with pytest.raises(tg.InputError, match="already holds a run"):
        tg.train("tank", out=tank.path)


def test_a_list_a_float64_array_and_batches_all_give_the_same_action(tank):
    policy = tg.load(tank.path)
    action = policy.act(np.array([9.9, 8], np.float32))
    assert (action.shape, action.dtype) == ((1,), np.float32)
    assert policy.act([9.9, 8]) == policy.act(np.array([9.9, 8])) == action
    for size in (0, 1, 5, 300):
        np.testing.assert_allclose(
            policy.act(np.tile([9.9, 8], (size, 1))), np.tile(action, (size, 1)), atol=2e-3
        )


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ([1, 2, 3], r"shape \(2,\)"),
        (5.0, r"shape \(2,\)"),
        (np.ones((2, 2, 2)), "batch"),
        ([1, np.nan], "finite"),
        (np.array([np.inf, 1], np.float32), "finite"),
        ([1e300, 1], "finite"),
        (["a", "b"], "finite"),
        (None, "shape"),
    ],
)
def test_a_bad_observation_never_gives_an_action(tank, observation, message):
    with pytest.raises(tg.InputError, match=message):
        tank.policy.act(observation)


def test_a_sampling_policy_draws_afresh_and_a_seed_repeats_it(grid):
    def draws(seed):
        policy = tg.load(grid.path, seed=seed)
        return [int(policy.act([1, 0, 1, 0])) for _ in range(60)]

    assert draws(1) == draws(1) != draws(2)


def test_a_policy_loads_without_its_environment_and_changes_no_jax_setting(two_limits, tmp_path):
    program = (
        "import sys, jax; before = dict(jax.config.values); import tailguard as tg;"
        "print(tg.load(sys.argv[1]).act([0, 0.5])[0].item());"
        "assert all(jax.config.values[name] == value for name, value in before.items());"
        "assert not any('simulators' in name or 'tailguard.envs.source' == name for name in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, two_limits.path], cwd=tmp_path)
    assert float(printed) == two_limits.policy.act([0, 0.5])[0]


def flip_last_byte(data):
    return data[:-1] + bytes([data[-1] ^ 1])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("policy.safetensors", lambda data: data[:-20], "cut off"),
        ("policy.safetensors", lambda data: b"", "cut off"),
        ("policy.safetensors", flip_last_byte, "edited"),
        ("policy.safetensors", lambda data: data.replace(b'limit\\":2.0', b'limit\\":1.0'), "edited"),
        ("policy.safetensors", lambda data: data.replace(b'format\\":1', b'format\\":9'), "newer"),
        ("run.json", lambda data: data[:-20], "cut off"),
        ("run.json", lambda data: data.replace(b'"10.0"', b'"20.0"'), "edited"),
        ("run.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "newer"),
    ],
)
def test_a_damaged_file_says_what_happened_to_it(tank, tmp_path, name, change, message):
    run = shutil.copytree(tank.path, tmp_path / "run")
    (run / name).write_bytes(change((run / name).read_bytes()))
    with pytest.raises(tg.InputError, match=message):
        tg.load(run)


def test_line_endings_and_indentation_are_not_edits(tank, tmp_path):
    run = shutil.copytree(tank.path, tmp_path / "run")
    text = json.dumps(json.loads((run / "run.json").read_text()), indent=4, sort_keys=True)
    (run / "run.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert tg.load(run).certificate == tank.certificate


def test_another_runs_policy_is_noticed(tank, grid, tmp_path):
    run = shutil.copytree(tank.path, tmp_path / "run")
    shutil.copy(grid.path / "policy.safetensors", run)
    with pytest.raises(tg.InputError, match="another run"):
        tg.load(run)


def test_evaluating_on_a_changed_plant_leaves_the_certificate_alone(two_limits):
    before = (two_limits.path / "certificate.json").read_bytes()
    same = tg.evaluate(two_limits.path, episodes=1003, seed=0)
    assert (same.episodes, same.mean_return) == (
        1003,
        pytest.approx(two_limits.certificate.mean_return, abs=0.03),
    )
    assert tg.evaluate(two_limits.path, env_args={"length": 10}, episodes=500, seed=0).verdict == "not met"
    with pytest.raises(tg.InputError, match=r'info\["cost"\]'):
        tg.evaluate(two_limits.path, f"{SIMULATORS}:Dial", env_args={"form": "none"})
    assert (two_limits.path / "certificate.json").read_bytes() == before


STORED = sorted(Path(__file__).parent.glob("stored/*/*/run.json"))


@pytest.mark.parametrize(
    "path", [each.parent for each in STORED], ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_runs_stored_by_earlier_releases_open_whole(path):
    folder, expected = Folder(path), json.loads((path / "actions.json").read_text())
    np.testing.assert_allclose(
        tg.load(path, seed=0).act(expected["observations"]), expected["actions"], atol=2e-3
    )
    assert folder.read_evidence()["returns"].mean() == pytest.approx(tg.Run(path).certificate.mean_return)
    assert folder.load_progress(blank_progress(folder))[0].steps == tg.Run(path).steps


def blank_progress(folder):
    from tailguard.api.request import reopen
    from tailguard.api.session import open_session
    from tailguard.training.loop import Loop

    with open_session(folder.agent.task, *reopen(folder.config), None, False) as session:
        return Loop(folder.agent, session.collector, folder.config.steps, session.watcher).start(0)
