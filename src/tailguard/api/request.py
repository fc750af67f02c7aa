"""From a user's arguments to a run's config. Every refusal happens here, before anything compiles."""

import platform
import re
import secrets
import time
import tomllib
from collections.abc import Mapping
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import psutil

from tailguard.agents import agent_class
from tailguard.core.errors import InputError, unknown
from tailguard.core.limits import checked_confidence, read_limits
from tailguard.core.settings import Count, convert, read_settings, typed_settings
from tailguard.core.spaces import describe
from tailguard.envs.probe import Findings, probe
from tailguard.envs.source import Source, storable
from tailguard.runs.config import Config, Options, StoredTask
from tailguard.runs.folder import Folder, PathName

Seed = Annotated[int, msgspec.Meta(ge=0)]
ARGUMENTS = ("env", "agent", "limit", "alpha", "max_cost", "steps", "seed", "out", "env_args", "cost")


class Request(NamedTuple):
    config: Config
    source: Source
    found: Findings
    out: Path


def read_file(path: PathName) -> dict[str, Any]:
    """A TOML file's arguments and settings. Settings may stand at the top or under [settings]."""
    try:
        values = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the settings file {path} as UTF-8 TOML: {error}.") from None
    nested = values.pop("settings", {})
    if not isinstance(nested, dict):
        raise InputError(
            f"In {path}, settings must be a table: a line '[settings]', then name = value lines."
        )
    return {name.replace("-", "_"): value for name, value in (values | nested).items()}


def default_out(name: str) -> Path:
    stem = re.sub(r"[^\w-]+", "-", name.rpartition(":")[2]).strip("-")[:40] or "run"
    path = Path("runs", f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}")
    return path.with_name(f"{path.name}-{secrets.token_hex(2)}") if path.exists() else path


def naming(source: Source) -> dict[str, Any]:
    """What a config keeps, to find the environment again. Arguments that JSON would change cannot be kept."""
    try:
        plain = msgspec.json.decode(msgspec.json.encode(source.arguments)) == source.arguments
    except TypeError, ValueError:
        plain = False
    return {
        "name": source.name,
        "env": storable(source.env) if plain else None,
        "env_args": dict(source.arguments) if plain else {},
        "cost": storable(source.cost),
        "has_cost_function": source.cost is not None,
    }


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: version(name) for name in ("tailguard", "jax", "numpy", "gymnasium")
    }


def _refuse_if_too_large(floats: dict[str, float], copies: int) -> None:
    needed, there = 4 * copies * sum(floats.values()), psutil.virtual_memory().total
    if needed > there:
        raise InputError(
            f"These settings need about {needed / 1e9:,.0f} GB of memory, "
            f"and this machine has {there / 1e9:,.0f} GB. "
            f"Lower {max(floats, key=floats.__getitem__)}."
        )


def prepare(given: Mapping[str, Any], copies: int = 1, new: bool = True) -> Request:
    """`given` holds the arguments of `train` that were given, and the settings."""
    values = dict(given)
    values = (read_file(values.pop("config")) if "config" in values else {}) | values
    if "env" not in values:
        raise InputError(
            "Give an environment: a name from 'tailguard envs', a Gymnasium id or file.py:callable."
        )
    option_names = Options.__struct_fields__
    options = read_settings(Options, {name: values[name] for name in option_names if name in values})
    checked_confidence(options.confidence)
    if options.tensorboard and find_spec("tensorboardX") is None:
        raise InputError(
            "tensorboard=true needs tailguard's 'tensorboard' extra. Install it, or leave the setting out."
        )
    if not isinstance(arguments := values.get("env_args", {}), Mapping):
        raise InputError(
            f"env_args must be a dict of the environment's keyword arguments, not {arguments!r}."
        )
    source = Source(values["env"], arguments, values.get("cost"), options.max_episode_steps)
    limits = read_limits(
        values.get("limit", "default"), values.get("alpha"), values.get("max_cost"), source.default_limits
    )
    steps, seed = (
        convert("steps", values.get("steps"), Count | None),
        convert("seed", values.get("seed", 0), Seed),
    )
    out = Path(values.get("out") or default_out(source.name)).expanduser()
    if new:
        Folder(out).refuse_if_taken()
    if "agent" in values:
        agent_class(values["agent"])

    found = probe(source, tuple(each.name for each in limits))
    task = found.task(limits, options.memory)
    agent = values.get("agent", "ppo" if task.actions.counts else "actor-free")
    kind = agent_class(agent)
    chosen = {name: value for name, value in values.items() if name not in (*ARGUMENTS, *option_names)}
    for name in chosen:
        if name not in kind.Settings.__struct_fields__:
            raise unknown(
                f"setting of {agent}:", name, (*kind.Settings.__struct_fields__, *option_names, *ARGUMENTS)
            )
    defaults = kind.defaults(task, steps, typed_settings(kind.Settings, chosen))
    budget = defaults.pop("steps")
    settings = read_settings(kind.Settings, defaults | chosen)
    _refuse_if_too_large(settings.floats(task), copies)
    config = Config(
        identity=secrets.token_hex(8),
        **naming(source),
        agent=agent,
        steps=steps or budget,
        seed=seed,
        rivals=1,
        slow=found.slow,
        settings=msgspec.structs.asdict(settings),
        options=options,
        task=StoredTask.of(task),
        versions=versions(),
    )
    config.make_agent()
    return Request(config, source, found, out)


def reopen(
    config: Config, env: Any = None, env_args: Any = None, cost: Any = None
) -> tuple[Source, Findings]:
    """A stored run's environment, or another that the policy fits."""
    if env is None and config.env is None:
        raise InputError(
            f"The environment '{config.name}' cannot be found again by name. Give it once more: "
            "--env file.py:callable, or env= (and env_args=) in Python."
        )
    if cost is None and config.has_cost_function and config.cost is None:
        raise InputError(
            "The run's cost function cannot be found again by name. Give it once more: --cost, or cost=."
        )
    same = env is None or storable(env) == config.env
    arguments = (config.env_args if same else {}) | dict(env_args or {})
    source = Source(env or config.env, arguments, cost or config.cost, config.options.max_episode_steps)
    task = config.task.restore()
    found = probe(source, tuple(each.name for each in task.limits))
    found.task(task.limits, task.memory)
    other = found.task((), False)
    if (
        describe(other.action_space) != describe(task.action_space)
        or other.observations.layout != task.observations.layout
    ):
        raise InputError(
            f"The policy takes {task.observation_space} and gives {task.action_space}, but {source.name} has "
            f"{other.observation_space} and {other.action_space}. Give an environment with the same spaces."
        )
    return source, found
