"""Several runs side by side. Runs that differ only in their seed are one group."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from tailguard.reports.charts import RED, Section
from tailguard.runs.run import Run
from tailguard.training.wording import figure


def interval(values: Any) -> float:
    """Half the width of Student's 95% interval for the mean, or 0 for one value."""
    count = len(values)
    return float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count)) if count > 1 else 0.0


def with_interval(values: Any) -> str:
    return figure(float(np.mean(values))) + (
        f" ± {figure(float(f'{interval(values):.2g}'))}" if len(values) > 1 else ""
    )


def _traits(run: Run) -> dict[str, Any]:
    config, limits = run.config, run.config.task.limits
    stated = {"limit": [f"{each.limit:g}" for each in limits], "α": [f"{each.alpha:g}" for each in limits]}
    described = {"task": config.name, "agent": config.agent} | {
        name: "/".join(v) or "none" for name, v in stated.items()
    }
    extras = {"controller": config.controller, "steps": config.steps, "memory": config.options.memory}
    return described | config.env_args | extras | config.settings


def grouped(runs: list[Run]) -> dict[str, list[Run]]:
    """Groups by a label that names what sets each apart."""
    traits = [_traits(run) for run in runs]
    groups: dict[str, list[Run]] = {}
    for run, own in zip(runs, traits, strict=True):
        # Agents differ in their settings anyway, so settings are named only where they vary within one.
        peers = [other for other in traits if (other["task"], other["agent"]) == (own["task"], own["agent"])]
        parts = [
            value if name in ("task", "agent") else f"{name} {value}"
            for name, value in own.items()
            if any(
                other.get(name) != value
                for other in (traits if name in ("task", "agent", "limit", "α") else peers)
            )
        ]
        groups.setdefault(", ".join(parts) or own["agent"], []).append(run)
    return groups


def table(groups: dict[str, list[Run]]) -> list[list[str]]:
    rows = [["", "Runs", "Met", "Return", "Risk"]]
    for number, (label, runs) in enumerate(groups.items(), 1):
        certificates = [run.certificate for run in runs]
        risks = [
            with_interval([each.costs[name]["cvar"] for each in certificates])
            for name in certificates[0].costs
        ]
        met = (
            f"{sum(each.verdict == 'met' for each in certificates)} of {len(runs)}"
            if certificates[0].limits
            else "no limit"
        )
        rows.append(
            [
                str(number),
                label,
                met,
                with_interval([each.mean_return for each in certificates]),
                " / ".join(risks),
            ]
        )
    return rows


def charts(groups: dict[str, list[Run]]) -> Section:
    section = Section("Return against risk", "Numbers refer to the table. Bars are 95% intervals over seeds.")
    numbered = list(enumerate(groups.values(), 1))
    for name in dict.fromkeys(name for _, runs in numbered for name in runs[0].certificate.costs):
        caption = "Up and to the left is better. Dotted lines are the limits."
        with section.chart(
            f"Return against risk of {name}", f"average {name} of the worst episodes", "mean return", caption
        ) as axes:
            for number, runs in numbered:
                if name in runs[0].certificate.costs:
                    risks = [run.certificate.costs[name]["cvar"] for run in runs]
                    returns = [run.certificate.mean_return for run in runs]
                    centre = np.mean(risks), np.mean(returns)
                    axes.errorbar(
                        *centre, interval(returns), interval(risks), "o", color=f"C{number - 1}", capsize=2
                    )
                    axes.annotate(str(number), centre, xytext=(5, 5), textcoords="offset points")
            for limit in {
                each.limit for _, runs in numbered for each in runs[0].certificate.limits if each.name == name
            }:
                axes.axvline(limit, color=RED, linestyle=":", linewidth=0.8)
    with section.chart(
        "Return in training", "training steps", "mean return", "One line for each run."
    ) as axes:
        for number, runs in numbered:
            for index, run in enumerate(runs):
                points = np.reshape(
                    [(row["step"], row["return"]) for row in run.metrics if "return" in row], (-1, 2)
                )
                label = str(number) if index == 0 and len(numbered) <= 6 else None
                axes.plot(*points.T, color=f"C{number - 1}", linewidth=1, label=label)
    return section
