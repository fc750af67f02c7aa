"""What the benchmarks share: their arguments, timing a process, and printing a table."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

TAILGUARD = [sys.executable, "-m", "tailguard"]
FIRST_SEED = 200
"""Defaults were tuned on seeds below this one."""


def run_parts(doc, parts, **extra):
    """Runs the parts named on the command line, or all. Each takes the parsed arguments."""
    parser = argparse.ArgumentParser(description=doc)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)}")
    parser.add_argument(
        "--out", type=Path, default=Path("runs/benchmarks"), help="finished runs here are reused"
    )
    for name, options in extra.items():
        parser.add_argument(f"--{name}", **options)
    arguments = parser.parse_args()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(arguments.out.resolve() / "cache"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    for name in arguments.parts or parts:
        print(f"\n## {name}\n", flush=True)
        parts[name](arguments)


def trained(out, *arguments, **settings):
    """The run in `out`: trained, finished or merely opened, as it needs."""
    import tailguard as tg

    if (out / "run.json").exists():
        return tg.resume(out)
    return tg.train(*arguments, out=out, report=False, **settings)


class Timed(NamedTuple):
    seconds: float
    megabytes: float
    result: dict


def timed(command, cache=None):
    """From process start to exit, with an empty compilation cache unless one is given.

    `result` is the JSON on the last line of its output, if there is any.
    """
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache or empty)}
        # GNU time, because a direct child's peak memory would start from this process's.
        line = ["time", "--quiet", "--format", "\n%M", *map(str, command)]
        began = time.perf_counter()
        done = subprocess.run(line, capture_output=True, env=environment, text=True)
        seconds = time.perf_counter() - began
    if done.returncode not in (0, 3):
        raise RuntimeError(f"{command} failed:\n{done.stderr[-2000:]}")
    last = done.stdout.strip().rpartition("\n")[2]
    return Timed(
        seconds, int(done.stderr.split()[-1]) / 1024, json.loads(last) if last.startswith("{") else {}
    )


def latencies(call, count=2000):
    """The median and the 99th percentile of a call, in microseconds."""
    call()
    times = np.empty(count)
    for index in range(count):
        began = time.perf_counter()
        call()
        times[index] = time.perf_counter() - began
    return np.percentile(times, [50, 99]) * 1e6


def row(*cells):
    from tailguard.training.wording import figure

    print(
        "|",
        " | ".join(figure(cell) if isinstance(cell, int | float | np.number) else cell for cell in cells),
        "|",
        flush=True,
    )


def header(*names):
    row(*names)
    row(*["---"] * len(names))
