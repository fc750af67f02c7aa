"""Flags that several commands share, and reading their values."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from tailguard.core.errors import InputError

_ENV = "A built-in name, a Gymnasium id, package.module:callable or file.py:callable."

Env = Annotated[str, Argument(help=_ENV, show_default=False)]
OptionalEnv = Annotated[str | None, Argument(metavar="ENV", help=_ENV, show_default=False)]
OtherEnv = Annotated[str | None, Option("--env", help=f"In place of the run's own. {_ENV}")]
RunPath = Annotated[str, Argument(help="A run's folder.", show_default=False)]
Agent = Annotated[
    str | None, Option(help="See 'tailguard agents'. Default: actor-free, or ppo for discrete actions.")
]
Limit = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]X", help="The most that the worst episodes may cost on average, or 'none'."),
]
Alpha = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]X", help="The share of worst episodes; 1 limits the mean. Default: 0.1."),
]
MaxCost = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]X", help="The most that one episode can ever cost. It makes the bound exact."),
]
Steps = Annotated[str | None, Option(metavar="N", help="Training steps in all.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same result.")]
Out = Annotated[str | None, Option(metavar="DIR", help="A new folder. Default: one under runs/.")]
Set = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="See 'tailguard agents NAME'.")]
EnvArg = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="A keyword argument for the environment.")
]
Cost = Annotated[
    str | None,
    Option(metavar="FILE.py:FUNCTION", help="Cost as a function of (observation, action, next_observation)."),
]
MaxEpisodeSteps = Annotated[int | None, Option(metavar="N", help="Cut episodes after this many steps.")]
Config = Annotated[str | None, Option(metavar="FILE.toml", help="Arguments and settings. Flags win over it.")]
Episodes = Annotated[str | None, Option(metavar="N", help="Fresh episodes to run.")]
Seeds = Annotated[
    int, Option(metavar="N", help="Train this many seeds, each with its own folder and certificate.")
]
Vary = Annotated[
    list[str] | None, Option(metavar="NAME=A,B,...", help="Sweep a limit, alpha, agent or setting.")
]
Jobs = Annotated[
    int | None, Option(metavar="N", help="Runs at a time in a sweep. Default: one for each core.")
]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run a sweep on this Ray cluster, such as 'auto'.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout, and nothing else.")]


def pairs(flag: str, items: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items or []:
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals):
            raise InputError(f"{flag} takes NAME=VALUE, not '{item}'.")
        if name in found:
            raise InputError(f"{flag} gives '{name}' twice. Keep one.")
        found[name] = value
    return found


def per_limit(flag: str, items: list[str] | None) -> Any:
    """One value for every limit, or a dict of them by name."""
    if not items:
        return None
    return (
        items[0]
        if len(items) == 1 and "=" not in items[0]
        else pairs(f"{flag}, given for several limits,", items)
    )


def _literal(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        try:
            return float(text) if text[-1:].isdigit() or text.endswith(".") else text
        except ValueError:
            return text


def limits(limit: list[str] | None, alpha: list[str] | None, max_cost: list[str] | None) -> dict[str, Any]:
    """Those of the three flags that were given, as arguments."""
    flags = {"limit": limit, "alpha": alpha, "max_cost": max_cost}
    return {name: per_limit(f"--{name.replace('_', '-')}", items) for name, items in flags.items() if items}


def varied(items: list[str] | None) -> dict[str, list[Any]]:
    lists = pairs("--vary", items).items()
    return {
        name.replace("-", "_"): [_literal(value.strip()) for value in values.split(",")]
        for name, values in lists
    }


def env_arguments(items: list[str] | None) -> dict[str, Any] | None:
    """Values are read as numbers, booleans or JSON lists where they can be, and are text otherwise."""
    return {name: _literal(value) for name, value in pairs("--env-arg", items).items()} or None


def settings(items: list[str] | None, taken: dict[str, Any]) -> dict[str, Any]:
    """The --set values, added to the arguments that have flags of their own."""
    chosen = {name.replace("-", "_"): value for name, value in pairs("--set", items).items()}
    for name in chosen:
        if taken.get(name) is not None or name in ("callback", "progress", "seeds", "vary", "jobs", "ray"):
            raise InputError(
                f"'{name}' cannot be given with --set here. See 'tailguard train --help' for its flag."
            )
    return taken | chosen
