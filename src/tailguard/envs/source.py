"""From what a user calls ENV to an environment object."""

import difflib
import functools
import importlib
import inspect
import runpy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium

from tailguard.core.errors import InputError, unknown
from tailguard.core.limits import Limit
from tailguard.envs.catalogue import BUILT_IN


@functools.cache
def _run_file(path: Path, modified: int) -> dict[str, Any]:
    return runpy.run_path(str(path), run_name=f"tailguard_user_{path.stem}")


def _names_in(place: str) -> Mapping[str, Any]:
    folder = Path(place).resolve().parent if place.endswith(".py") else Path.cwd()
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    if place.endswith(".py"):
        if not Path(place).is_file():
            raise InputError(
                f"There is no file '{place}'. Give a path from the current folder, {Path.cwd()}."
            )
        return _run_file(Path(place).resolve(), Path(place).stat().st_mtime_ns)
    try:
        return vars(importlib.import_module(place))
    except ModuleNotFoundError as error:
        raise InputError(f"Cannot import '{place}': {error}. Install it, or give file.py:callable.") from None


def find_callable(reference: Any) -> Callable[..., Any]:
    """The function that `package.module:callable` or `file.py:callable` names, or the function given."""
    if callable(reference):
        return reference
    place, _, name = str(reference).rpartition(":")
    if not place:
        raise InputError(
            f"'{reference}' names no function. Write file.py:callable or package.module:callable."
        )
    names = _names_in(place)
    if not callable(names.get(name)):
        raise unknown(f"function in {place}:", name, (n for n in names if callable(names[n]) and n[0] != "_"))
    return names[name]


def storable(reference: Any) -> str | None:
    """Text that finds `reference` again from any folder, or None if there is none, as for a closure."""
    if isinstance(reference, str):
        place, _, name = reference.rpartition(":")
        return f"{Path(place).resolve()}:{name}" if place.endswith(".py") else reference
    module, name = getattr(reference, "__module__", "__main__"), getattr(reference, "__qualname__", "")
    findable = module != "__main__" and getattr(sys.modules.get(module), name, None) is reference
    return f"{module}:{name}" if findable else None


@dataclass(frozen=True)
class Source:
    """How to make the user's environment, in this process or in a worker."""

    env: Any
    arguments: Mapping[str, Any] = field(default_factory=dict)
    cost: Any = None
    max_episode_steps: int | None = None

    @property
    def name(self) -> str:
        return (
            self.env if isinstance(self.env, str) else getattr(self.env, "__name__", type(self.env).__name__)
        )

    @property
    def default_limits(self) -> tuple[Limit, ...]:
        return BUILT_IN[self.env].limits if isinstance(self.env, str) and self.env in BUILT_IN else ()

    def make(self) -> Any:
        env = self.env
        if is_compiled(env) and not isinstance(env, type):
            return env
        if not isinstance(env, str):
            if not callable(env) or isinstance(env, gymnasium.Env):
                raise InputError(
                    f"ENV must be a name or a function that makes a new environment, not {env!r}. "
                    "Each lane needs its own: pass the class, or lambda: MyEnv()."
                )
            return self._call(env)
        if env in BUILT_IN:
            entry = BUILT_IN[env]
            return self._call(find_callable(f"tailguard.envs.builtin.{entry.maker}"), *entry.arguments)
        place, _, name = env.rpartition(":")
        if place == "gymnax":
            return _names_in(place)["make"](name, **self.arguments)
        if env.endswith(".py"):
            raise InputError(
                f"Name the function or class in {env} that makes the environment: {env}:make_env."
            )
        if place and (name in _names_in(place) or (name.isidentifier() and not _registered(name))):
            return self._call(find_callable(env))
        if not _registered(name):
            raise _unknown_environment(name)
        try:
            # Gymnasium's time limit cannot pass on a six-value step, so we keep the time ourselves.
            made = gymnasium.make(name, max_episode_steps=-1, disable_env_checker=True, **self.arguments)
        except (gymnasium.error.Error, TypeError) as error:
            raise InputError(f"Gymnasium could not make '{name}': {error}") from None
        made.max_episode_steps = gymnasium.spec(made.unwrapped.spec.id).max_episode_steps  # type: ignore
        return made

    def _call(self, maker: Callable[..., Any], *fixed: Any) -> Any:
        try:
            inspect.signature(maker).bind(*fixed, **self.arguments)
        except TypeError as error:
            raise InputError(
                f"The arguments do not fit {self.name}: {error}. Set them with --env-arg."
            ) from None
        return maker(*fixed, **self.arguments)

    def cost_function(self) -> Callable[[Any, Any, Any, Any], Any] | None:
        """The user's function of (observation, action, next_observation), which may also take info."""
        if self.cost is None:
            return None
        function = find_callable(self.cost)
        parameters = inspect.signature(function).parameters.values()
        needed = sum(each.default is each.empty and each.kind < each.VAR_POSITIONAL for each in parameters)
        if needed not in (3, 4):
            raise InputError(
                "A cost function takes (observation, action, next_observation), and info if needed."
            )
        return function if needed == 4 else lambda before, action, after, _: function(before, action, after)


def _registered(name: str) -> bool:
    return name in gymnasium.registry or any(spec.name == name for spec in gymnasium.registry.values())


def _unknown_environment(name: str) -> InputError:
    by_lower = {known.lower(): known for known in [*gymnasium.registry, *BUILT_IN]}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    hint = f" Did you mean '{by_lower[close[0]]}'?" if close else ""
    return InputError(
        f"Unknown environment '{name}'.{hint} Give a name from 'tailguard envs', a Gymnasium id (after "
        "'package:' if a package registers it), package.module:callable or file.py:callable."
    )


def is_compiled(env: Any) -> bool:
    """Whether `env` follows our JAX protocol or is gymnax's, rather than Gymnasium's."""
    if isinstance(env, tuple):
        return len(env) == 2 and hasattr(env[0], "step_env")
    if isinstance(env, gymnasium.Env) or not callable(getattr(env, "step", None)):
        return False
    return hasattr(env, "step_env") or len(inspect.signature(env.step).parameters) == 3
