"""Many runs in one folder: over seeds, or over limits, agents and settings too."""

import collections
import itertools
import math
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from tailguard.api.progress import make_watcher
from tailguard.api.report import report
from tailguard.api.request import Request, prepare, versions
from tailguard.api.train import given, start
from tailguard.api.workers import finish_locally, finish_on_ray
from tailguard.core.errors import InputError
from tailguard.core.settings import Size, convert
from tailguard.runs import files
from tailguard.runs.config import Config
from tailguard.runs.folder import CONFIG, Folder, PathName
from tailguard.runs.run import Run

SWEEP, RESULTS = "sweep.json", "results.csv"
_MOST_RUNS = 10_000


def _with(arguments: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A name such as limit.heat or env_args.mass changes one entry of a dict."""
    arguments = dict(arguments)
    for name, value in changes.items():
        outer, dot, inner = name.partition(".")
        before = arguments.get(outer)
        arguments[outer] = {**(before if isinstance(before, Mapping) else {}), inner: value} if dot else value
    return arguments


def _plan(
    arguments: dict[str, Any], vary: Mapping[str, Sequence[Any]], seeds: int
) -> tuple[Path, list[Request]]:
    """Every run's request. So a mistake in the last run is refused before the first one starts."""
    for name, values in vary.items():
        if (
            name in ("seed", "out")
            or isinstance(values, str)
            or not isinstance(values, Sequence)
            or not values
        ):
            raise InputError(
                f"Cannot vary {name} over {values!r}. Give a list of a setting's values; "
                "for seeds use --seeds."
            )
    if (total := seeds * math.prod(map(len, vary.values()))) > _MOST_RUNS:
        raise InputError(
            f"This sweep has {total:,} runs, and the most is {_MOST_RUNS:,}. Vary fewer things at once."
        )
    cases = [dict(zip(vary, values, strict=True)) for values in itertools.product(*vary.values())]
    prepared = [prepare(_with(arguments, case), copies=1 if vary else seeds, new=False) for case in cases]
    out = prepared[0].out
    # Users will pick the best of the runs that state the same limits, so those share the chance of error.
    rivals = collections.Counter(each.config.task.limits for each in prepared)
    requests = []
    for number, (case, request) in enumerate(zip(cases, prepared, strict=True), 1):
        label = re.sub(r"[^\w.]+", "-", "-".join(f"{name}-{value}" for name, value in case.items()))[:80]
        for seed in range(request.config.seed, request.config.seed + seeds):
            shared = seeds * rivals[request.config.task.limits]
            config = msgspec.structs.replace(
                request.config, seed=seed, rivals=shared, identity=secrets.token_hex(8)
            )
            requests.append(
                request._replace(
                    config=config, out=out / (f"{number:03}-{label}-" * bool(vary) + f"seed-{seed}")
                )
            )
    return out, requests


def sweep(
    env: Any = None,
    agent: str | None = None,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 1,
    jobs: int | None = None,
    ray: str | None = None,
    progress: bool = False,
    **arguments: Any,
) -> list[Run]:
    """Trains every combination of the values in `vary`, on `seeds` seeds each, into folders under `out`.

    Other arguments are those of `train`. The same call again, or `resume`, finishes a stopped sweep.
    Runs go to `jobs` local processes, or to the Ray cluster at the address `ray`. Seeds alone, on a
    compiled task, are vectorised in this process.
    """
    began, seeds, jobs = time.monotonic(), convert("seeds", seeds, Size), convert("jobs", jobs, Size | None)
    if ray and find_spec("ray") is None:
        raise InputError("--ray needs Ray. Install tailguard with its 'ray' extra.")
    out, requests = _plan(given(env=env, agent=agent, **arguments), vary or {}, seeds)
    same: dict[str, Any] = {"identity": "", "versions": {}, "slow": False}
    plan = msgspec.json.decode(
        msgspec.json.encode({r.out.name: msgspec.structs.replace(r.config, **same) for r in requests})
    )
    if not (out / SWEEP).exists():
        Folder(out).refuse_if_taken()
    elif files.read_facts(out / SWEEP)["runs"] != plan:
        raise InputError(
            f"{out} holds another sweep. Choose another --out, or finish that one: tailguard resume {out}"
        )
    with Folder(out).locked():
        fresh = not (out / SWEEP).exists()
        for request in requests if fresh else ():
            Folder(request.out).refuse_if_taken()
        if fresh:
            files.write_facts(out / SWEEP, {"runs": plan, "slow": [each.config.slow for each in requests]})
        if fresh and not (vary or ray or jobs) and requests[0].found.compiled:
            start(requests, None, progress, began)
        return _finish(out, {request.out.name: request.source for request in requests}, jobs, ray, progress)


def resume_sweep(
    out: PathName, jobs: int | None = None, ray: str | None = None, progress: bool = False
) -> list[Run]:
    with Folder(out).locked():
        return _finish(Folder(out).path, {}, jobs, ray, progress)


def _finish(
    out: Path, sources: dict[str, Any], jobs: int | None, ray: str | None, progress: bool
) -> list[Run]:
    stored = files.read_facts(out / SWEEP)
    plan = stored["runs"]
    folders = [Folder(out / Path(name).name) for name in plan]
    for folder, config, slow in zip(folders, plan.values(), stored["slow"], strict=True):
        if not (folder.path / CONFIG).exists():
            with folder.locked():
                own = {"identity": secrets.token_hex(8), "versions": versions(), "slow": slow}
                folder.write_config(msgspec.convert(config | own, Config))
    pending = [
        (folder.path.resolve(), sources.get(folder.path.name)) for folder in folders if not folder.has_result
    ]
    if pending:
        with closing(make_watcher(progress)) as watcher:
            watcher.begin("runs", len(folders), len(folders) - len(pending))
            for _ in finish_on_ray(pending, ray) if ray else finish_locally(pending, jobs):
                watcher.advance(1)
    runs = [Run(folder.path) for folder in folders]
    _write_results(out / RESULTS, runs)
    if runs[0].config.options.report:
        report(out)
    return runs


def _write_results(path: Path, runs: list[Run]) -> None:
    rows = []
    for run in runs:
        row = {name: value for name, value in run.summary().items() if not isinstance(value, list | dict)}
        for each in run.certificate.limits:
            row |= {
                f"{field}/{each.name}": getattr(each, field)
                for field in ("limit", "alpha", "estimate", "upper", "mean")
            }
        rows.append(
            row
            | {"run": run.path.name}
            | {f"setting/{name}": value for name, value in run.config.settings.items()}
        )
    files.write_table(path, rows)
