"""The same training jobs on a machine's CPU and on its GPU."""

import json
import sys
import tempfile
import time

from benchmarks.common import FIRST_SEED, header, row, run_parts, timed
from benchmarks.peer import Solved

JOBS = {
    "actor-free, tank": {"env": "tank"},
    "actor-free, HalfCheetah": {"env": "halfcheetah-speed", "short_start": 0},
    "PPO, pendulum, 2,048 lanes, width 256": {
        "env": "pendulum",
        "agent": "ppo",
        "steps": 2048 * 64 * 50,
        "lanes": 2048,
        "rollout": 64,
        "width": 256,
    },
}
_SECONDS = 4


def print_rate(label):
    """Trains for a few seconds once compiling is over."""
    import tailguard as tg

    marks = []

    def mark(metrics):
        marks.append((time.perf_counter(), metrics["step"]))
        if marks[-1][0] - marks[0][0] > _SECONDS or len(marks) == 40:
            raise Solved

    with tempfile.TemporaryDirectory() as out:
        try:
            tg.train(**JOBS[label], seed=FIRST_SEED, out=out, callback=mark)
        except Solved:
            print(json.dumps({"rate": (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])}))


def rates(_):
    header("Job", "CPU, steps a second", "GPU, steps a second", "Ratio")
    for label in JOBS:
        job = [sys.executable, "-c", f"from benchmarks.gpu import print_rate; print_rate({label!r})"]
        cpu, gpu = (
            timed(["env", f"JAX_PLATFORMS={each}", *job]).result["rate"] for each in ("cpu", "cuda,cpu")
        )
        row(label, round(cpu, -2), round(gpu, -2), f"{gpu / cpu:.3g}x")


if __name__ == "__main__":
    run_parts(__doc__, {"rates": rates})
