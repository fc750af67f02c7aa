"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the cause and the fix."""


class SimulatorError(RuntimeError):
    """The user's simulator failed in a worker process."""


class SaveError(OSError):
    """A file could not be written. What stood in its place is unchanged."""


class ExportError(RuntimeError):
    """An exported model did not match the policy."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is none of `choices`, with the likeliest meaning."""
    known = sorted(choices)
    close = difflib.get_close_matches(str(name).lower(), known, n=1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    return InputError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(known)}.")


def bad_output(field: str, episode: int, step: int) -> InputError:
    """The error for a simulator output that cannot be learned from. Counts start at 1."""
    problem = "negative, NaN or infinite" if field == "cost" else "NaN or infinite"
    return InputError(
        f"The environment gave a {problem} {field} in episode {episode}, at step {step}. "
        "Mend the simulator: every output must be finite, and costs must be 0 or more."
    )
