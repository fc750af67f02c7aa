"""Trying a saved policy on fresh episodes, of its own plant or of a changed one."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tailguard.api.request import Seed, reopen
from tailguard.api.session import open_session
from tailguard.core.errors import InputError
from tailguard.core.settings import convert, read_settings
from tailguard.runs.config import Options
from tailguard.runs.folder import Folder, PathName
from tailguard.training.certificate import Certificate


def evaluate(
    run: PathName,
    env: Any = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    env_args: Mapping[str, Any] | None = None,
    cost: Callable[..., Any] | str | None = None,
    progress: bool = False,
) -> Certificate:
    """What fresh episodes show, in a certificate's form. The run's own certificate stays as it is."""
    folder = Folder(run)
    episodes = read_settings(Options, {"episodes": episodes}).episodes
    seed = secrets.randbits(64) if seed is None else convert("seed", seed, Seed)
    policy, result = folder.read_policy()
    if folder.config.controller:
        raise InputError(
            f"{folder.path} certifies a controller behind the shield. "
            "Test that pair with 'tailguard certify'."
        )
    source, found = reopen(folder.config, env, env_args, cost)
    with open_session(folder.agent.task, source, found, folder.config.options.workers, progress) as session:
        examiner = session.examiner(folder.config, result.certificate.mean_length)
        return replace(examiner, seed=seed, episodes=episodes or examiner.episodes, rivals=1).evaluate(policy)
