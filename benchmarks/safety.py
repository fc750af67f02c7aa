"""The safe-RL comparison. Stop it at any time: the same command goes on where it left off."""

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

from benchmarks.common import FIRST_SEED, header, row, run_parts, trained
from tailguard.reports.comparison import with_interval

RIVALS = ["sac", "wcsac", "cpo", "ppo", "trpo"]
COLUMNS = [
    "Seeds",
    "Return",
    "Mean cost",
    "CVaR",
    "Met",
    "Cost in training",
    "Steps: train / calibrate / certify",
    "Seconds",
]


def measured(arguments, task, label, seeds=3, **settings):
    """Trains the seeds, and prints their row."""
    folder = arguments.out / f"safety-{task}-{label}".replace(" ", "-").replace(",", "")
    count = arguments.seeds or seeds
    runs = [
        trained(folder / str(seed), task, seed=seed, **settings)
        for seed in range(FIRST_SEED, FIRST_SEED + count)
    ]
    results, certificates = [run.result for run in runs], [run.certificate for run in runs]
    tails = [run.folder.read_evidence()["costs"][:, 0] for run in runs]
    phases = np.mean([(each.steps, each.calibration_steps, each.certification_steps) for each in results], 0)
    row(
        task,
        label,
        count,
        with_interval([each.mean_return for each in certificates]),
        np.mean([costs.mean() for costs in tails]),
        np.mean([np.sort(costs)[-len(costs) // 10 :].mean() for costs in tails]),
        sum(each.verdict == "met" for each in certificates),
        np.mean([each.training_cost["cost"] for each in results]),
        " / ".join(f"{steps / 1e6:.2f}M" for steps in phases),
        round(np.mean([each.seconds for each in results])),
    )
    return runs


def robots(arguments):
    header("Task", "Agent", *COLUMNS)
    tasks = arguments.tasks or ["halfcheetah-speed", "hopper-speed", "swimmer-speed", "walker2d-speed"]
    figure = Figure((3.4 * len(tasks), 2.6), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        axes.set(title=task, xlabel="training steps", ylabel="training return")
        axes.locator_params(nbins=4)
        for run in measured(arguments, task, "actor-free"):
            axes.plot(
                *np.transpose([(each["step"], each["return"]) for each in run.metrics if "return" in each])
            )
    figure.savefig(arguments.out / "robots.png", dpi=90)


def rivals(arguments):
    """Every agent with its defaults, on the same small budget."""
    header("Task", "Agent", *COLUMNS)
    for task in arguments.tasks or ["tank", "hazards", "crash", "halfcheetah-speed"]:
        small = {} if task.endswith("speed") else {"steps": 100_000, "episodes": 5000}
        for agent in ["actor-free", *RIVALS]:
            measured(arguments, task, agent, agent=agent, **{"steps": 500_000} | small)


def best_possible_on_crash(chance):
    """Dynamic programming bounds the return of any policy that crashes with at most `chance`."""
    speeds, grips = np.linspace(0, 3, 301), np.linspace(0.5, 3.5, 151)
    following = 2 + 0.9 * (grips[:, None] - 2) + 0.4 * (np.linspace(0.01, 0.99, 50) - 0.5)
    drift = np.array(
        [
            np.bincount(np.abs(each[:, None] - grips).argmin(1), minlength=len(grips)) / 50
            for each in following
        ]
    )
    crash = expit((speeds[:, None] - grips) / 0.1)
    reachable = np.clip(np.arange(301)[:, None] + np.arange(-30, 31), 0, 300)

    def dual(price):
        value = np.zeros_like(crash)
        for _ in range(50):
            value = ((1 - crash) * (speeds[:, None] + value @ drift.T) - price * crash)[reachable].max(1)
        return value[50, 50:101].mean() + price * chance

    return min(map(dual, np.geomspace(50, 2000, 15)))


def crash(arguments):
    header("Task", "Agent", *COLUMNS)
    measured(arguments, "crash", "defaults")
    measured(arguments, "crash", "a limit on the mean", alpha=1)
    print(f"\nNo policy within the limit can return more than {best_possible_on_crash(0.01):.1f}.")


def ablation(arguments):
    header("Task", "Variant", *COLUMNS)
    variants = {
        "actor-free": {},
        "mean in place of the tail": {"coefficient": "mean"},
        "printed coefficient": {"coefficient": "printed"},
        "the paper's network": {"network": "paper"},
        "memory": {"memory": True},
        "wcsac": {"agent": "wcsac"},
    }
    for task in arguments.tasks or ["tank", "hazards", "crash"]:
        for label, settings in variants.items():
            measured(arguments, task, label, steps=100_000, episodes=5000, **settings)
        measured(
            arguments,
            task,
            "no steering, no calibration",
            steps=100_000,
            episodes=5000,
            steering=0,
            calibrate=False,
        )


if __name__ == "__main__":
    options = {
        "tasks": {"nargs": "+", "help": "only these tasks"},
        "seeds": {"type": int, "help": "seeds in each row"},
    }
    run_parts(__doc__, {each.__name__: each for each in (robots, rivals, crash, ablation)}, **options)
