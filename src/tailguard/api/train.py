"""Training a run to its certificate, from the start or from its checkpoint."""

import contextlib
import itertools
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
import numpy as np

from tailguard.api.report import reported
from tailguard.api.request import Request, prepare, reopen
from tailguard.api.session import Session, open_session
from tailguard.core.errors import InputError
from tailguard.core.limits import PerLimit
from tailguard.core.settings import Count, convert
from tailguard.envs.probe import Findings
from tailguard.envs.source import Source
from tailguard.runs.config import Result
from tailguard.runs.evidence import gather
from tailguard.runs.folder import REPORT, Folder, PathName
from tailguard.runs.run import Run
from tailguard.training.certification import Examiner
from tailguard.training.loop import Loop, Progress

Callback = Callable[[dict[str, Any]], object]


def given(**arguments: Any) -> dict[str, Any]:
    """The arguments that the caller set. The others may come from a settings file."""
    limit = arguments.pop("limit", "default")
    chosen = {name: value for name, value in arguments.items() if value is not None}
    return chosen if isinstance(limit, str) and limit == "default" else chosen | {"limit": limit}


def train(
    env: Any = None,
    agent: str | None = None,
    *,
    limit: PerLimit | str = "default",
    alpha: PerLimit = None,
    max_cost: PerLimit = None,
    steps: int | None = None,
    seed: int | None = None,
    out: PathName | None = None,
    env_args: Mapping[str, Any] | None = None,
    cost: Callable[..., Any] | str | None = None,
    config: PathName | None = None,
    callback: Callback | None = None,
    progress: bool = False,
    **settings: Any,
) -> Run:
    """Trains a policy, calibrates it, certifies it on fresh episodes, and saves it in `out`.

    The worst `alpha` share of episodes (0.1 unless given) must average a cost of at most `limit`.
    A built-in task brings its own limit, which `limit=None` turns off. `callback` gets each row of
    metrics. Other keywords are settings, and they win over those in the TOML file `config`.
    """
    began = time.monotonic()
    arguments = given(
        env=env,
        agent=agent,
        limit=limit,
        alpha=alpha,
        max_cost=max_cost,
        steps=steps,
        seed=seed,
        out=out,
        env_args=env_args,
        cost=cost,
        config=config,
        **settings,
    )
    return start([prepare(arguments)], callback, progress, began)[0]


def start(requests: list[Request], callback: Callback | None, progress: bool, began: float) -> list[Run]:
    """Several requests differ only in their seed and folder."""
    folders = [Folder(request.out) for request in requests]
    with contextlib.ExitStack() as stack:
        for folder, request in zip(folders, requests, strict=True):
            stack.enter_context(folder.locked())
            folder.refuse_if_taken()
            folder.write_config(request.config)
        return _carry_out(folders, requests[0].source, requests[0].found, callback, progress, began)


def resume(
    run: PathName,
    env: Any = None,
    *,
    steps: int | None = None,
    env_args: Mapping[str, Any] | None = None,
    cost: Callable[..., Any] | str | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> Run:
    """Finishes a stopped run. With `steps`, trains until the run has that many in all."""
    began, folder = time.monotonic(), Folder(run)
    steps = convert("steps", steps, Count | None) or folder.config.steps
    if steps < folder.config.steps:
        raise InputError(
            f"steps is the run's total, and this run's is {folder.config.steps:,} already. "
            f"For {steps:,} more, give {folder.config.steps + steps}."
        )
    with folder.locked():
        result = folder.read_result() if folder.has_result else None
        if result and result.budget == steps:
            folder.write_certificate(result)
            return reported(folder) if not (folder.path / REPORT).exists() else Run(run)
        if result and not folder.has_checkpoint:
            raise InputError(
                f"{folder.path} has a policy but no checkpoint, so it cannot be trained further."
            )
        source, found = reopen(folder.config, env, env_args, cost)
        if bool(found.compiled) != folder.config.task.compiled:
            raise InputError(
                "A run cannot move between a JAX environment and a Gymnasium one. Give the one it had."
            )
        if result and result.budget == folder.config.steps:
            folder.keep_earlier(result)
        folder.write_config(msgspec.structs.replace(folder.config, steps=steps))
        return _carry_out([folder], source, found, callback, progress, began)[0]


def _carry_out(
    folders: list[Folder],
    source: Source,
    found: Findings,
    callback: Callback | None,
    progress: bool,
    began: float,
) -> list[Run]:
    config, agent = folders[0].config, folders[0].agent
    with contextlib.ExitStack() as stack:
        session = stack.enter_context(
            open_session(agent.task, source, found, config.options.workers, progress)
        )
        loop = Loop(agent, session.collector, config.steps, session.watcher)
        group, earlier = zip(
            *(folder.load_progress(loop.start(folder.config.seed)) for folder in folders), strict=True
        )
        boards = [stack.enter_context(_board(folder)) for folder in folders if config.options.tensorboard]

        def seconds() -> float:
            return earlier[0] + time.monotonic() - began

        def save() -> None:
            for folder, each in zip(folders, group, strict=True):
                folder.save_progress(each, seconds())

        def on_row(index: int, row: dict[str, Any]) -> None:
            for name, value in row.items() if boards else ():
                boards[index].add_scalar(name, value, row["step"])
            if callback:
                callback(dict(row))

        with ThreadPoolExecutor(1) as spare_core:
            if found.compiled:
                lanes = session.examiner(config, agent.task.horizon).lanes
                # Compiles the episodes' program while training runs. Its result and errors are dropped.
                spare_core.submit(
                    session.collector.episodes, loop.freeze(group[0]), lanes, np.zeros(2, np.uint32)
                )
            loop.run(list(group), [folder.config.seed for folder in folders], save, on_row)
        for folder, each in zip(folders, group, strict=True):
            _conclude(folder, session, each, [*each.snapshots, loop.freeze(each)], seconds)
    return [reported(folder) for folder in folders]


def _board(folder: Folder) -> Any:
    from tensorboardX import SummaryWriter

    return SummaryWriter(str(folder.path / "tensorboard"))


def _conclude(
    folder: Folder, session: Session, progress: Progress, snapshots: list[Any], seconds: Callable[[], float]
) -> None:
    folder.write_metrics(progress.rows)
    (folder.path / REPORT).unlink(missing_ok=True)
    examiner = session.examiner(folder.config, progress.rows[-1].get("length", session.task.horizon))
    spent = dict(zip(session.task.cost_names, progress.spent, strict=True))
    certify_into(folder, examiner, snapshots, progress.steps, spent, seconds)


def certify_into(
    folder: Folder,
    examiner: Examiner,
    snapshots: list[Any],
    steps: int,
    spent: dict[str, float],
    seconds: Callable[[], float],
) -> None:
    attempts = itertools.count(1 + (folder.read_result().attempts if folder.has_result else 0))
    certified = examiner.certify(snapshots, attempts.__next__)
    result = Result(
        identity=folder.config.identity,
        budget=folder.config.steps,
        steps=steps,
        calibration_steps=certified.calibration_steps,
        certification_steps=certified.certification_steps,
        attempts=next(attempts) - 1,
        seconds=seconds(),
        training_cost=spent,
        certificate=certified.certificate,
    )
    gamma = folder.agent.settings.cost_gamma if hasattr(certified.policy, "explain") else None
    policy = certified.policy.core if folder.config.controller else certified.policy
    folder.save_result(policy, result, gather(examiner.task, certified, gamma))
