import os
import subprocess
import sys
import tempfile
from pathlib import Path

import filelock
import pytest

# Tests share compiled programs within one run, and leave the user's own cache alone.
if "TAILGUARD_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["TAILGUARD_TEST_CACHE"] = os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    # Most of the time here is compiling, and this cuts it by a third.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

import tailguard as tg

SIMULATORS = str(Path(__file__).with_name("simulators.py"))
QUICK = {"report": False}


def command(*arguments, **options):
    line = [sys.executable, "-m", "tailguard", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, **options)


@pytest.fixture(scope="session")
def shared_run(tmp_path_factory):
    """Trains a named run once for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def get(name, *arguments, **settings):
        with filelock.FileLock(base / f"{name}.lock"):
            if not (base / name).exists():
                tg.train(*arguments, out=base / name, **settings)
        return tg.Run(base / name)

    return get


@pytest.fixture(scope="session")
def tank(shared_run):
    return shared_run("tank", "tank", seed=11)


@pytest.fixture(scope="session")
def hazards(shared_run):
    return shared_run("hazards", "hazards", steps=60_000, episodes=4000, **QUICK)


@pytest.fixture(scope="session")
def grid(shared_run):
    return shared_run("grid", "aliased-grid", seed=11)


@pytest.fixture(scope="session")
def two_limits(shared_run):
    limits = {"limit": {"heat": 0.1, "wear": 2.0}, "alpha": {"heat": 0.2, "wear": 1.0}}
    return shared_run(
        "two", f"{SIMULATORS}:Dial", env_args={"form": "two"}, steps=20_000, episodes=2000, **limits
    )


@pytest.fixture
def train(tmp_path):
    folders = (tmp_path / f"run{index}" for index in range(1000))
    return lambda *arguments, **settings: tg.train(*arguments, **{"out": next(folders)} | QUICK | settings)
