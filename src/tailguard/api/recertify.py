"""Certifying without training: a trained policy under a new limit, or a user's own controller."""

import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from tailguard.api.report import reported
from tailguard.api.request import Seed, default_out, naming, reopen
from tailguard.api.session import open_session
from tailguard.api.train import certify_into
from tailguard.core.errors import InputError
from tailguard.core.limits import Limit, PerLimit, checked_confidence, read_limits
from tailguard.core.settings import convert, read_settings
from tailguard.envs.probe import probe
from tailguard.envs.source import Source, find_callable
from tailguard.runs.config import Options
from tailguard.runs.folder import METRICS, Folder, PathName
from tailguard.runs.run import Run
from tailguard.training.certificate import Certificate
from tailguard.training.certification import Examiner, planned_episodes
from tailguard.training.controller import ControllerCollector, Guarded, Proposer


def _new_limits(old: tuple[Limit, ...], limit: Any, alpha: PerLimit, max_cost: PerLimit) -> tuple[Limit, ...]:
    values = {each.name: each.limit for each in old}
    if limit is not None:
        if not isinstance(limit, Mapping) and len(old) > 1:
            raise InputError(
                f"This run has several limits, so name the one to change: --limit {old[0].name}={limit}."
            )
        values |= limit if isinstance(limit, Mapping) else {old[0].name: limit}
    if len(values) > len(old):
        raise InputError(
            f"The critics know only these costs: {', '.join(each.name for each in old)}. "
            "Train anew for another."
        )
    new = read_limits(values, alpha, max_cost, old)
    return tuple(
        msgspec.structs.replace(each, explicit=before.explicit) for each, before in zip(new, old, strict=True)
    )


def recalibrate(
    run: PathName,
    *,
    limit: PerLimit = None,
    alpha: PerLimit = None,
    max_cost: PerLimit = None,
    controller: Callable[..., Any] | str | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    out: PathName | None = None,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    cost: Callable[..., Any] | str | None = None,
    progress: bool = False,
) -> Run:
    """Calibrates an actor-free run's threshold anew and certifies the result, as a new run in `out`.

    With `controller`, what is calibrated and certified is that controller behind the run's shield.
    """
    began, old = time.monotonic(), Folder(run)
    core, result = old.read_policy()
    if not (hasattr(core, "shield") and old.config.task.limits):
        raise InputError(
            f"{old.path} has no risk critic. Only an actor-free run that was trained with a limit has one."
        )
    if controller and old.config.task.memory:
        raise InputError("A policy with memory cannot shield another controller. Train one without memory.")
    limits = _new_limits(old.config.task.limits, limit, alpha, max_cost)
    act = find_callable(controller) if controller else None
    name = str(getattr(act, "__name__", type(act).__name__)) if act else None
    options = read_settings(
        Options,
        msgspec.structs.asdict(old.config.options)
        | {"calibrate": True}
        | ({"episodes": episodes} if episodes is not None else {}),
    )
    folder = Folder(out or default_out(old.config.name))
    folder.refuse_if_taken()
    source, found = reopen(old.config, env, env_args, cost)
    # Another seed than the run's, so that no episode has been seen before.
    own_seed = zlib.crc32(repr((old.config.seed, limits, name)).encode()) + 2**32
    folder.config = config = msgspec.structs.replace(
        old.config,
        **naming(source),
        identity=secrets.token_hex(8),
        seed=own_seed if seed is None else convert("seed", seed, Seed) + 2**33,
        rivals=1,
        controller=name,
        options=options,
        task=msgspec.structs.replace(old.config.task, limits=limits),
    )
    task, core = folder.agent.task, folder.agent.adopt(core)  # type: ignore[attr-defined]
    with folder.locked(), open_session(task, source, found, options.workers, progress) as session:
        folder.refuse_if_taken()
        examiner = session.examiner(config, result.certificate.mean_length)
        if act:
            examiner = replace(examiner, collector=ControllerCollector(session.collector), threads=1)
            core = Guarded(core, Proposer(task, act))
        certify_into(
            folder, examiner, [core], result.steps, result.training_cost, lambda: time.monotonic() - began
        )
        if (old.path / METRICS).exists():
            shutil.copyfile(old.path / METRICS, folder.path / METRICS)
        # Written last, so that a folder that was cut short is never taken for a run to train.
        folder.write_config(config)
    return reported(folder)


def certify_controller(
    controller: Callable[..., Any] | str,
    env: Any,
    *,
    limit: PerLimit | str = "default",
    alpha: PerLimit = None,
    max_cost: PerLimit = None,
    confidence: float = 0.95,
    episodes: int | None = None,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    cost: Callable[..., Any] | str | None = None,
    max_episode_steps: int | None = None,
    progress: bool = False,
) -> Certificate:
    """Certifies a controller as it is: a function of the observation, or a class whose objects are.

    A class is made anew for each episode, so it may keep state. To add the shield, see `recalibrate`.
    """
    options = read_settings(Options, {"episodes": episodes, "max_episode_steps": max_episode_steps})
    source, act = Source(env, env_args or {}, cost, options.max_episode_steps), find_callable(controller)
    limits = read_limits(limit, alpha, max_cost, source.default_limits)
    if not limits:
        raise InputError("There is no limit to certify. Give one: --limit 2.")
    found = probe(source, tuple(each.name for each in limits))
    task = found.task(limits, False)
    count = options.episodes or planned_episodes(task, task.horizon, found.slow)
    with open_session(task, source, found, None, progress) as session:
        collector, seed = ControllerCollector(session.collector), convert("seed", seed, Seed)
        examiner = Examiner(task, collector, session.watcher, seed, count, checked_confidence(confidence))
        return examiner.evaluate(Guarded(None, Proposer(task, act)))
