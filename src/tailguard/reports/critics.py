"""Charts of what an actor-free policy's critics believe."""

from typing import Any

import jax
import numpy as np

from tailguard.core.compiling import jit
from tailguard.core.task import Task
from tailguard.maths.risk import cvar
from tailguard.reports.charts import BLUE, GREEN, GREY, RED, Section
from tailguard.reports.episodes import Evidence, column_names

_GRID = 101
_GROUPS = 8


def critics(task: Task, core: Any, evidence: Evidence) -> Section:
    states, actions = evidence["visited/observation"], evidence["visited/action"]
    compiled = jit(type(core).scores)

    def scores(states: np.ndarray, actions: np.ndarray) -> dict[str, np.ndarray]:
        # Every call has one size, so that it compiles once.
        rows = np.arange(max(len(evidence["visited/action"]), 1 + _GRID, 1 + sum(task.actions.counts))) % len(
            states
        )
        return jax.tree.map(
            lambda x: np.asarray(x)[: len(states)], compiled(core, states[rows], actions[rows])
        )

    visited = scores(states, actions)
    # The state that shows most is one where the action decides whether the threshold is met.
    margins = (visited["risk"] - visited["threshold"])[:, :1].sum(1)
    chosen = int(np.argmin(np.abs(margins) + (np.abs(actions) > 0.9).all(1) * np.abs(margins).max()))
    shown = ", ".join(f"{value:.4g}" for value in states[chosen, :6]) + ", …" * (states.shape[1] > 6)
    section = Section(
        "Why it acts as it does",
        f"The critics' estimates across the action, for the observation [{shown}]. They are discounted sums "
        "over the future, so their scale is not the episode limit's.",
    )
    names = column_names(task.actions, "action", False)
    for component in range(min(task.actions.size, 2)):
        counts = task.actions.counts
        grid = np.arange(counts[component]) if counts else np.linspace(-1, 1, _GRID)
        tried = np.tile(actions[chosen], (len(grid) + 1, 1))
        tried[:-1, component] = grid
        found = scores(np.tile(states[chosen], (len(tried), 1)), tried)
        x = task.actions.flat(tried)[:, component]
        feasible = (found["risk"] <= found["threshold"])[:-1].all(1)
        lines = [
            (
                "Value",
                "reward value",
                found["reward_value"],
                None,
                "The policy takes the most valuable action in the green region.",
            )
        ]
        lines += [
            (
                f"Risk ({limit.name})",
                f"tail of {limit.name} to come",
                found["risk"][:, i],
                found["threshold"][0, i],
                "Calibration set the threshold.",
            )
            for i, limit in enumerate(task.limits)
        ]
        for title, y_label, values, threshold, caption in lines:
            caption = (
                caption
                if feasible.any()
                else "No action on this line is within the threshold, so risk is penalised."
            )
            with section.chart(
                f"{title} across {names[component]}", names[component], y_label, caption
            ) as axes:
                axes.plot(x[:-1], values[:-1], "s" if counts else "-", color=BLUE)
                axes.plot(x[-1], values[-1], "o", color="black", label="chosen", clip_on=False)
                if task.limits:
                    edges = np.repeat(x[:-1], 2) + np.tile([-0.5, 0.5], len(grid)) * (
                        x[1] - x[0] if len(grid) > 1 else 1
                    )
                    axes.fill_between(
                        edges,
                        0,
                        1,
                        np.repeat(feasible, 2),
                        color=GREEN,
                        alpha=0.15,
                        linewidth=0,
                        label="feasible",
                        transform=axes.get_xaxis_transform(),
                    )
                if threshold is not None:
                    axes.axhline(threshold, color=RED, label="threshold")
    for index, limit in enumerate(task.limits):
        predicted, measured = visited["risk"][:, index], evidence["visited/cost_to_go"][:, index]
        groups = np.array_split(np.argsort(predicted), min(_GROUPS, len(predicted)))
        caption = (
            "Visited states, grouped by predicted risk. "
            "Points above the line mean that the critic is too hopeful. "
            "The certificate does not rely on it."
        )
        with section.chart(
            f"Predicted against measured risk of {limit.name}", "predicted", "measured", caption
        ) as axes:
            points = np.array(
                [(predicted[group].mean(), cvar(measured[group], limit.alpha)) for group in groups]
            )
            axes.plot(
                [points.min(), points.max()],
                [points.min(), points.max()],
                "--",
                color=GREY,
                label="perfect prediction",
            )
            axes.plot(*points.T, "o", color=BLUE, label="groups of states")
    return section
