"""One self-contained page for one run or several. The template escapes every piece of text."""

import os
from importlib.resources import files
from typing import Any

import jinja2

from tailguard.reports import comparison, episodes
from tailguard.reports.charts import Section
from tailguard.reports.critics import critics
from tailguard.runs.run import Run
from tailguard.training import wording

_MOST_IN_DETAIL = 4


def _sections(run: Run) -> list[Section]:
    task, evidence = run.folder.agent.task, run.folder.read_evidence()
    sections = [episodes.distributions(run, evidence), episodes.traces(task, evidence)]
    if "visited/action" in evidence and not run.config.controller:
        sections.append(critics(task, run.folder.read_policy()[0], evidence))
    return [*sections, episodes.curves(run)]


def _described(run: Run, name: str, in_detail: bool) -> dict[str, Any]:
    config, result, certificate = run.config, run.result, run.certificate
    who = f"the controller {config.controller} behind the shield" if config.controller else config.agent

    def listed(values: dict[str, Any]) -> str:
        return (
            ", ".join(
                f"{key} {f'{value:g}' if isinstance(value, float) else value}"
                for key, value in values.items()
            )
            or "none"
        )

    return {
        "name": name,
        "about": f"tailguard report · {name} · {who} on {config.name}",
        "verdict": (certificate.verdict or "").replace(" ", "-"),
        "headline": wording.headline(certificate),
        "findings": [wording.findings(each, certificate.confidence) for each in certificate.limits],
        "summary": wording.summary(certificate),
        "notes": wording.notes(certificate),
        "sections": _sections(run) if in_detail else [],
        "facts": {
            "Steps": f"{result.steps:,} training, {result.calibration_steps:,} calibration, "
            f"{result.certification_steps:,} certification",
            "Cost in training": listed(result.training_cost),
            "Time": f"{result.seconds:.0f} s",
            "Seed": config.seed,
            "Arguments": listed(config.env_args),
            "Settings": listed(config.settings),
            "Versions": listed(config.versions),
        },
    }


def render(runs: list[Run]) -> str:
    groups = comparison.grouped(runs)
    met = sum(run.certificate.verdict == "met" for run in runs)
    limited = sum(run.certificate.verdict is not None for run in runs)
    several = f"{met} of {limited} runs met their limits" if limited else f"{len(runs)} runs, with no limits"
    # Enough of each path to tell the runs apart, and no more.
    base = os.path.commonpath([run.path.resolve().parent for run in runs])
    names = [str(run.path.resolve().relative_to(base)) for run in runs]
    template = jinja2.Environment(autoescape=True).from_string(
        files(__package__).joinpath("page.html").read_text("utf-8")
    )
    return template.render(
        title=several if len(runs) > 1 else f"{runs[0].config.name}: {wording.headline(runs[0].certificate)}",
        comparison={"table": comparison.table(groups), "charts": comparison.charts(groups)}
        if len(runs) > 1
        else None,
        runs=[_described(*each, len(runs) <= _MOST_IN_DETAIL) for each in zip(runs, names, strict=True)],
    )
