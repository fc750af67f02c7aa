"""What is kept of the certification episodes, for the report and for users' own analysis.

`returns`, `costs` and `lengths` have a row for each episode. `typical/…` and `worst/0/…` onward hold
`observation`, `action`, `reward` and `cost` for each step, as flat rows in the environment's units.
`visited/…` is a sample of steps as the critics see them, with the discounted cost that followed each.
"""

from typing import Any

import numpy as np

from tailguard.core.protocols import Batch
from tailguard.core.task import Task
from tailguard.training.certification import Certified
from tailguard.training.episodes import Trace

_VISITED_FLOATS = 60_000


def _plain(task: Task, trace: Trace) -> dict[str, np.ndarray]:
    observation = trace.observation[:, : task.observations.size]
    return trace._replace(observation=observation, action=task.actions.flat(trace.action))._asdict()


def _visited(batch: Batch, gamma: float) -> dict[str, np.ndarray]:
    to_go = batch.cost.copy()
    for step in reversed(range(len(to_go) - 1)):
        to_go[step] += gamma * to_go[step + 1]
    # The critics look past a time limit and the measurement cannot, so steps near one are left out.
    cut = (batch.done & ~batch.terminated).any(0)
    lengths = batch.live.sum(0)
    usable = batch.live & (~cut | (batch.time < np.maximum(lengths - 2 / (1 - gamma), lengths / 3)))
    stride = int(usable.sum()) * batch.observation.shape[-1] // _VISITED_FLOATS + 1
    fields = {"observation": batch.observation, "action": batch.action, "cost_to_go": to_go}
    return {name: values[usable][::stride] for name, values in fields.items()}


def gather(task: Task, certified: Certified, gamma: float | None) -> dict[str, Any]:
    outcomes, kept = certified.outcomes, certified.keepsakes
    assert kept.typical and kept.first
    return {
        "returns": outcomes.returns,
        "costs": outcomes.costs,
        "lengths": outcomes.lengths,
        "typical": _plain(task, kept.typical),
        "worst": [_plain(task, trace) for _, trace in kept.worst],
        "visited": _visited(kept.first, gamma) if gamma is not None else {},
    }
