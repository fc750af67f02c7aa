"""The last screen, or the JSON object in its place."""

import contextlib
import json
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from tailguard.runs.run import Run
    from tailguard.training.certificate import Certificate

NOT_SHOWN = 3
_COLOURS = {"met": "green", "not met": "red", "inconclusive": "yellow", None: None}


@contextlib.contextmanager
def working() -> Iterator[None]:
    """While a job runs, whatever a simulator prints goes to stderr, from C and from workers too."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_cache_folder()))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except KeyboardInterrupt:
        print("Stopped. A run goes on from its checkpoint with: tailguard resume RUN", file=sys.stderr)
        raise
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def _cache_folder() -> Any:
    from platformdirs import user_cache_path

    return user_cache_path("tailguard") / "jax"


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_certificate(certificate: "Certificate") -> None:
    from tailguard.training import wording

    typer.secho(wording.headline(certificate), fg=_COLOURS[certificate.verdict], bold=True)
    for result in certificate.limits:
        for line in wording.findings(result, certificate.confidence):
            print(f"  {line}")
    mean, error = wording.figure(certificate.mean_return), f"{certificate.return_error:.2g}"
    print(f"  Mean return was {mean} (standard error {error}) over {certificate.episodes:,} fresh episodes.")
    for name, cost in list(certificate.costs.items())[len(certificate.limits) :]:
        mean, tail = wording.figure(cost["mean"]), wording.figure(cost["cvar"])
        print(f"  With no limit on it, {name} averaged {mean}, and {tail} in the worst 10% of episodes.")
    for title, lines in (("What this rests on", wording.assumptions(certificate)), ("What to try", wording.advice(certificate))):
        if lines:
            typer.secho(f"\n{title}", bold=True)
            print(*(f"  {line}" for line in lines), sep="\n")


def finish(run: "Run", as_json: bool) -> None:
    if as_json:
        print_json(run.summary())
    else:
        print_certificate(run.certificate)
        path = shlex.quote(str(run.path))
        typer.secho(f"\nSaved in {run.path}, after {run.steps:,} training steps and {run.result.seconds:.0f} s", bold=True)
        driver = ".episode()" if run.config.task.memory else ""
        steps = [("  Use it", f"tailguard.load({str(run.path)!r}){driver}.act(observation)")]
        steps += [("  Read", str(run.path / "report.html"))] * (run.path / "report.html").exists()
        steps += [("  Test it again", f"tailguard evaluate {path}")]
        print_table([*steps, ("  Train longer", f"tailguard resume {path} --steps {2 * run.config.steps}")])
    exit_for(run.certificate.verdict)


def exit_for(verdict: str | None) -> None:
    if verdict not in ("met", None):
        raise typer.Exit(NOT_SHOWN)
