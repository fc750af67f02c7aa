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


def print_certificate(certificate: Certificate) -> None:
    from tailguard.training import wording

    typer.secho(wording.headline(certificate), fg=_COLOURS[certificate.verdict], bold=True)
    for result in certificate.limits:
        for line in wording.findings(result, certificate.confidence):
            print(f"  {line}")
    for line in wording.summary(certificate):
        print(f"  {line}")
    for title, lines in wording.notes(certificate):
        if lines:
            typer.secho(f"\n{title}", bold=True)
            print(*(f"  {line}" for line in lines), sep="\n")


def _next_steps(run: Run) -> list[tuple[str, str]]:
    path, config = shlex.quote(str(run.path)), run.config
    call = "episode().act(observation, last_cost)" if config.task.memory else "act(observation)"
    call = "shield(observation, action)" if config.controller else call
    steps = [("Read", str(run.path / "report.html"))] * config.options.report
    steps += [("Use", f"tailguard.load({str(run.path)!r}).{call}")]
    if not config.controller:
        steps += [
            ("Test again", f"tailguard evaluate {path}"),
            ("Export", f"tailguard export {path} --out policy.onnx"),
        ]
    return (
        steps
        + [("Train longer", f"tailguard resume {path} --steps {2 * config.steps}")]
        * run.folder.has_checkpoint
    )


def finish_all(runs: list[Run], as_json: bool, choose: bool) -> None:
    """With `choose` the runs are seeds of one setting, and the best of them speaks for all."""
    from tailguard.training.wording import figure

    best = max(runs, key=lambda run: (run.certificate.verdict == "met", run.certificate.mean_return))
    if as_json:
        print_json(
            (best.summary() if choose else {})
            | {"folder": str(best.path.parent), "runs": [run.summary() for run in runs]}
        )
    else:
        rows = [("RUN", "VERDICT", "RETURN", "RISK")]
        for run in runs:
            risks = " / ".join(figure(each.estimate) for each in run.certificate.limits)
            rows.append(
                (
                    run.path.name,
                    run.certificate.verdict or "no limit",
                    figure(run.certificate.mean_return),
                    risks,
                )
            )
        print_table(rows)
        print(
            f"\nSaved in {best.path.parent}. "
            "Picking among runs with the same limits keeps the stated confidence."
        )
        if choose:
            print(f"\nThe best is {best.path.name}.")
            finish(best, as_json)
    for run in [best] if choose else runs:
        exit_for(run.certificate.verdict)


def finish(run: Run, as_json: bool) -> None:
    if as_json:
        print_json(run.summary())
    else:
        print_certificate(run.certificate)
        typer.secho(
            f"\nSaved in {run.path} ({run.steps:,} training steps, {run.result.seconds:.0f} s)", bold=True
        )
        print_table([(f"  {what}", how) for what, how in _next_steps(run)])
    exit_for(run.certificate.verdict)


def exit_for(verdict: str | None) -> None:
    if verdict not in ("met", None):
        raise typer.Exit(NOT_SHOWN)
