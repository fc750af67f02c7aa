"""The safe-RL comparison. Stop it at any time: the same command goes on where it left off."""

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

from benchmarks.common import FIRST_SEED, header, row, run_parts, trained
from tailguard.reports.comparison import with_interval
from tests.simulators import worst_mean

RIVALS = ["sac", "wcsac", "cpo", "ppo", "trpo"]
REPLAYING = ["actor-free", "sac", "wcsac"]
GOALS = {"tank": -57, "hazards": -26, "crash": 50, "halfcheetah-speed": 2600}
EPISODES = {"tank": 2000, "hazards": 5000, "crash": 5000, "halfcheetah-speed": 1000}
"""For the certificates in the race to each goal. Rare costs need more."""
ROBOT_SEEDS = {"halfcheetah-speed": 3, "hopper-speed": 3, "swimmer-speed": 3, "walker2d-speed": 1}
REPLAY_BUDGETS = (6250, 25_000, 100_000, 400_000)
ON_POLICY_BUDGETS = (100_000, 400_000, 1_600_000)
ROBOT_BUDGETS = (25_000, 50_000, 100_000)
_LEAST_CALIBRATION = 200_000
"""Calibration takes more steps than this on the small tasks, and a million on a robot."""
COLUMNS = [
    "Return",
    "Mean cost",
    "CVaR",
    "Met",
    "Cost in training",
    "Thousand steps: train / calibrate / certify",
    "Seconds",
]


def seeded(arguments, task, label, seeds=3, **settings):
    folder = arguments.out / f"safety-{task}-{label}".replace(" ", "-").replace(",", "")
    numbers = range(FIRST_SEED, FIRST_SEED + (arguments.seeds or seeds))
    return (trained(folder / str(seed), task, seed=seed, **settings) for seed in numbers)


def tuned(task, agent, steps, calibrate=True):
    """What did better than the defaults on tuning seeds."""
    settings = {"agent": agent, "steps": steps, "calibrate": calibrate}
    if agent == "actor-free" and not calibrate and task in ("tank", "crash"):
        settings["steering"] = 0
    if "sac" in agent and task in ("tank", "crash"):
        settings["final_entropy"] = -4
    if agent in REPLAYING and steps < 10_000:
        settings["updates"] = 48
        if agent == "actor-free" and task == "hazards":
            settings |= {"exploration": 1, "tau": 0.1}
    if task in ROBOT_SEEDS and agent in REPLAYING:
        # Few lanes finish episodes sooner, so feedback on the risk comes sooner.
        lanes = 4 if agent == "actor-free" else 2
        settings |= {"lanes": lanes, "window": lanes, "short_start": 3000 * lanes}
        settings["updates"] = 200_000 * lanes // steps  # 50,000 gradient steps in all
        # Speeding costs at once, while a somersault pays only at first.
        settings |= {"cost_gamma": 0.2, "gamma": 0.995, "learning_rate": 2e-3}
        if agent == "actor-free":
            settings |= {"warm_up": 0, "shaping": 0}
    return settings


def describe(task, label, runs, *more):
    results, certificates = [run.result for run in runs], [run.certificate for run in runs]
    costs = [run.folder.read_evidence()["costs"][:, 0] for run in runs]
    phases = np.mean([(each.steps, each.calibration_steps, each.certification_steps) for each in results], 0)
    row(
        task,
        label,
        with_interval([each.mean_return for each in certificates]),
        f"{np.mean([each.mean() for each in costs]):.3g}",
        f"{np.mean([worst_mean(each, 0.1) for each in costs]):.3g}",
        f"{sum(each.verdict == 'met' for each in certificates)} of {len(runs)}",
        round(np.mean([each.training_cost["cost"] for each in results])),
        " / ".join(f"{steps / 1e3:,.0f}" for steps in phases),
        round(np.mean([each.seconds for each in results])),
        *more,
    )


def measured(arguments, task, label, **settings):
    runs = list(seeded(arguments, task, label, **settings))
    describe(task, label, runs)
    return runs


def robots(arguments):
    header("Task", "Agent", *COLUMNS)
    tasks = arguments.tasks or ROBOT_SEEDS
    figure = Figure((3.4 * len(tasks), 2.6), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        axes.set(title=task, xlabel="training steps", ylabel="training return")
        axes.locator_params(nbins=4)
        for run in measured(arguments, task, "actor-free", seeds=ROBOT_SEEDS.get(task, 1)):
            axes.plot(
                *np.transpose([(each["step"], each["return"]) for each in run.metrics if "return" in each])
            )
    figure.savefig(arguments.out / "robots.png", dpi=90)


def _attempt(arguments, task, agent, steps, calibrate):
    """The runs at one budget, and how many are certified with the goal's return. Two failures end it."""
    settings = tuned(task, agent, steps, calibrate)
    settings["episodes"] = EPISODES[task]
    runs, reached = [], 0
    for run in seeded(arguments, task, f"{agent} {steps}{'' if calibrate else ' uncalibrated'}", **settings):
        runs.append(run)
        reached += run.certificate.verdict == "met" and run.certificate.mean_return >= GOALS[task]
        if len(runs) - reached == 2:
            break
    return runs, reached


def _steps_used(runs):
    return np.mean([run.result.steps + run.result.calibration_steps for run in runs])


def _quickest(arguments, task, agent):
    """The attempt that reaches the goal on most seeds in the fewest steps, or else the last one."""
    robot = task in ROBOT_SEEDS
    budgets = ROBOT_BUDGETS if robot else REPLAY_BUDGETS if agent in REPLAYING else ON_POLICY_BUDGETS
    best, fewest = None, np.inf
    for calibrate in (False,) if robot else (False, True):
        for steps in budgets:
            if steps + calibrate * _LEAST_CALIBRATION >= fewest:
                break
            runs, reached = last = _attempt(arguments, task, agent, steps, calibrate)
            if reached > len(runs) / 2 and _steps_used(runs) < fewest:
                best, fewest = last, _steps_used(runs)
                break
    return best or last


def rivals(arguments):
    header("Task", "Agent", *COLUMNS, "Goal reached")
    for task in arguments.tasks or GOALS:
        for agent in arguments.agents or (REPLAYING if task in ROBOT_SEEDS else ["actor-free", *RIVALS]):
            runs, reached = _quickest(arguments, task, agent)
            describe(task, agent, runs, f"{reached} of {len(runs)}")


def robot_rivals(arguments):
    header("Task", "Agent", *COLUMNS)
    for agent in arguments.agents or [each for each in RIVALS if each not in REPLAYING]:
        steps = 5_000_000 if agent == "ppo" else 10_000_000
        measured(arguments, "halfcheetah-speed", f"{agent} {steps}", seeds=1, agent=agent, steps=steps)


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
        "actor-free 100000": {},
        "mean in place of the tail": {"coefficient": "mean"},
        "printed coefficient": {"coefficient": "printed"},
        "the paper's network": {"network": "paper"},
        "memory": {"memory": True},
        "wcsac 100000": {"agent": "wcsac"},
    }
    for task in arguments.tasks or ["tank", "hazards", "crash"]:
        for label, settings in variants.items():
            shared = tuned(task, settings.get("agent", "actor-free"), 100_000)
            measured(arguments, task, label, episodes=5000, **shared | settings)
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
        "agents": {"nargs": "+", "help": "only these rivals"},
        "seeds": {"type": int, "help": "seeds in each row"},
    }
    run_parts(
        __doc__, {each.__name__: each for each in (robots, robot_rivals, rivals, crash, ablation)}, **options
    )
