"""Charts that every run has: its certification episodes and its training."""

import math

import numpy as np

from tailguard.core.codecs import Codec
from tailguard.core.spaces import leaf_names
from tailguard.core.task import Task
from tailguard.reports.charts import BLUE, GREEN, GREY, ORANGE, RED, Section
from tailguard.runs.run import Run
from tailguard.training.wording import figure

Evidence = dict[str, np.ndarray]
_MOST_TRACES = 4


def distributions(run: Run, evidence: Evidence) -> Section:
    section = Section(
        "What the fresh episodes showed", "These episodes were not used to train or to tune the policy."
    )
    for result, costs in zip(run.certificate.limits, evidence["costs"].T, strict=False):
        worst = f"the worst {result.alpha * 100:g}%" if result.alpha < 1 else "all episodes"
        caption = (
            f"The estimate is the average of {worst}. "
            "The limit is met when the upper bound on that average is at "
            "or left of the limit. Single episodes may lie beyond it."
        )
        with section.chart(
            f"Episode {result.name}", f"{result.name} of an episode", "episodes (log scale)", caption
        ) as axes:
            axes.hist(
                costs,
                np.linspace(0, max(costs.max(), result.limit) or 1, 41),
                color="#b8d3e8",
                histtype="stepfilled",
                log=True,
            )
            axes.minorticks_off()
            axes.yaxis.set_major_formatter("{x:,g}")
            axes.set_ylim(bottom=0.7)
            for name, value, colour, style in (
                ("estimate", result.estimate, BLUE, "-"),
                ("bound", result.upper, ORANGE, "--"),
                ("limit", result.limit, RED, "-"),
            ):
                axes.axvline(
                    value, color=colour, linestyle=style, linewidth=1.3, label=f"{name} {figure(value)}"
                )
    with section.chart(
        "Episode return", "return of an episode", "episodes", "Return is the sum of an episode's rewards."
    ) as axes:
        returns = evidence["returns"]
        margin = 0.01 * (np.ptp(returns) + np.abs(returns).max() * 1e-3) or 1
        axes.hist(
            returns,
            np.linspace(returns.min() - margin, returns.max() + margin, 41),
            color="#b8d3e8",
            histtype="stepfilled",
        )
        axes.axvline(returns.mean(), color=BLUE, label=f"mean {figure(returns.mean())}")
    return section


def curves(run: Run) -> Section:
    section = Section(
        "Training", "Measured on recent training episodes, whose exploration the final policy does not have."
    )
    rows = [row for row in run.metrics if "return" in row]
    if not rows:
        return section
    steps = [row["step"] for row in rows]
    with section.chart("Return", "training steps", "mean return") as axes:
        axes.plot(steps, [row["return"] for row in rows], color=BLUE, marker="." * (len(rows) < 3))
    for limit in run.config.task.limits:
        risks = np.array([row[f"cvar/{limit.name}"] for row in rows])
        top = max(3 * limit.limit, 2 * np.median(risks))
        caption = f"The peak, {figure(risks.max())}, is off the top." if 0 < top < risks.max() else ""
        with section.chart(
            f"Risk ({limit.name})", "training steps", f"average of the worst {limit.alpha * 100:g}%", caption
        ) as axes:
            axes.plot(steps, risks, color=BLUE, marker="." * (len(rows) < 3))
            axes.axhline(limit.limit, color=RED, label="limit")
            axes.set_ylim(0, top if caption else None)
    return section


def column_names(codec: Codec, stem: str, one_hot: bool) -> list[str]:
    """A name for each column of a flat observation or action."""
    names = []
    for name, leaf, discrete in zip(leaf_names(codec.space, stem), codec.leaves, codec.choices, strict=True):
        size = math.prod(leaf.shape)
        for index in range(size):
            part = name if size == 1 else f"{name}[{index}]"
            if one_hot and discrete is not None:
                names += [f"{part} is {discrete[0][index] + value}" for value in range(discrete[1][index])]
            else:
                names.append(part)
    return names


def traces(task: Task, evidence: Evidence) -> Section:
    observations, actions = (
        column_names(task.observations, "observation", True),
        column_names(task.actions, "action", False),
    )
    cut = f" Only the first {_MOST_TRACES} of each are drawn." * (
        max(len(observations), len(actions)) > _MOST_TRACES
    )
    ranking = "cost" if task.limits else "return"
    section = Section(
        "The worst episodes beside a typical one", f"Worst by {ranking}, among the fresh episodes.{cut}"
    )
    worst = [f"worst/{rank}" for rank in range(3) if f"worst/{rank}/reward" in evidence]
    panels = [(f"{limit.name} so far", "cost", index) for index, limit in enumerate(task.limits)]
    panels += [("return so far", "reward", 0)]
    panels += [(name, "observation", index) for index, name in enumerate(observations[:_MOST_TRACES])]
    panels += [(name, "action", index) for index, name in enumerate(actions[:_MOST_TRACES])]
    styles = {
        "worst/0": (RED, "worst", 1.0),
        "worst/1": (GREY, "2nd, 3rd worst", 0.5),
        "typical": (GREEN, "typical", 1.0),
    }
    for title, field, index in panels:
        with section.chart(title[0].upper() + title[1:], "step", title) as axes:
            for episode in [*reversed(worst), "typical"]:
                values = evidence[f"{episode}/{field}"]
                values = values.reshape(len(values), -1)[:, index]
                colour, label, opacity = styles.get(episode, (GREY, None, 0.5))
                series = values.cumsum() if title.endswith("so far") else values
                axes.plot(
                    series,
                    color=colour,
                    label=label,
                    alpha=opacity,
                    linewidth=1.2,
                    marker="." * (len(values) < 12),
                )
    return section
