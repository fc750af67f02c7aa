"""Does each agent learn, and do certificates hold up? Nothing here is timed."""

import random
import subprocess
import time

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import brentq

import tailguard as tg
from benchmarks.common import FIRST_SEED, TAILGUARD, header, row, run_parts, trained
from benchmarks.unseen_tasks import PLANTS
from tailguard.runs.files import read_arrays
from tests.simulators import numpy_tank, worst_mean

FAMILY = [
    "hill-climbing",
    "genetic",
    "reinforce",
    "q-actor-critic",
    "actor-critic",
    "trpo",
    "ppo",
    "actor-free",
]


def seeds_of(arguments, env, agent, count, **settings):
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    return [
        trained(arguments.out / f"{env}-{agent}-{seed}".replace(":", "-"), env, agent, seed=seed, **settings)
        for seed in seeds
    ]


def describe(env, agent, runs):
    returns = ", ".join(f"{run.certificate.mean_return:.4g}" for run in runs)
    limits = [each for run in runs for each in run.certificate.limits]
    met = f"{sum(each.verdict == 'met' for each in limits)} of {len(limits)}" if limits else ""
    row(env, agent, runs[0].config.steps, returns, ", ".join(f"{each.estimate:.3g}" for each in limits), met)


def draw(path, curves):
    figure = Figure((4.5, 2.2), layout="constrained")
    axes = figure.add_subplot(xlabel="training steps", ylabel="training return")
    for run in curves:
        axes.plot(
            *np.transpose([(each["step"], each["return"]) for each in run.metrics if "return" in each]),
            linewidth=1,
        )
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(nbins=5)
    figure.savefig(path, dpi=90)


def agents(arguments):
    header("Task", "Agent", "Steps", "Return on each seed", "Risk", "Met")
    cases = [("cartpole", agent, 5) for agent in [*FAMILY, "cpo"]] + [
        ("pendulum", "ppo", 5),
        ("pendulum", "trpo", 5),
    ]
    cases += [("pendulum", "sac", 3)]
    cases += [("tank", agent, 2) for agent in ("ppo", "trpo", "genetic")]
    cases += [("rock-paper-scissors", "ppo", 3), ("aliased-grid", "ppo", 3)]
    for env, agent, count in cases:
        runs = seeds_of(arguments, env, agent, count)
        describe(env, agent, runs)
        if (env == "cartpole" or agent == "sac") and arguments.curves:
            draw(f"{arguments.curves}/{agent}.png", runs)
        if (seen := {"rock-paper-scissors": 0, "aliased-grid": [1, 0, 1, 0]}.get(env)) is not None:
            observations = np.array([seen] * 100_000)
            odds = [np.bincount(run.policy.act(observations)) / len(observations) for run in runs]
            row("", "odds of each action", "", "; ".join(str(each.round(3)) for each in odds), "", "")


def actor_free(arguments):
    header("Task", "Agent", "Steps", "Return on each seed", "Risk", "Met")
    describe("pendulum", "actor-free", seeds_of(arguments, "pendulum", "actor-free", 5, steps=15_000))
    describe("hazards", "actor-free", seeds_of(arguments, "hazards", "actor-free", 3))
    free = trained(arguments.out / "hazards-no-limit", "hazards", limit=None, seed=FIRST_SEED)
    row(
        "hazards, no limit",
        "actor-free",
        free.config.steps,
        free.certificate.mean_return,
        free.certificate.costs["cost"]["cvar"],
        "",
    )


def tank_sweep(arguments):
    header("Limit", "α", "Verdict", "Upper bound", "CVaR in NumPy", "Return in NumPy")
    for limit, alpha in [(8, 0.1), (4, 0.1), (2, 0.1), (0.5, 0.1), (2, 1), (2, 0.5), (2, 0.02)]:
        run = trained(
            arguments.out / f"tank-{limit}-{alpha}", "tank", limit=limit, alpha=alpha, seed=FIRST_SEED
        )
        returns, costs = numpy_tank(run.policy.act, 20_000)
        row(
            limit,
            alpha,
            run.certificate.verdict,
            run.certificate.upper,
            worst_mean(costs, alpha),
            returns.mean(),
        )


def outside(arguments):
    """Others' environments. BallCircle needs `pip install --no-deps pybullet bullet-safety-gym==1.4.0`."""
    header("Task", "Agent", "Steps", "Return on each seed", "Risk", "Met")
    for env, agent in [("CartPole-v1", "ppo"), ("CartPole-v1", "trpo"), ("Pendulum-v1", "actor-free")]:
        describe(env, agent, seeds_of(arguments, env, agent, 2))
    ball = "bullet_safety_gym:SafetyBallCircle-v0"
    describe("BallCircle", "actor-free", seeds_of(arguments, ball, "actor-free", 1, limit=25, alpha=1))
    still = tg.certify_controller(lambda _: [0, 0], ball, limit=25, alpha=1, episodes=50)
    row("BallCircle", "standing still", "", still.mean_return, still.estimate, "")


def unseen(arguments):
    header(
        "Plant",
        "Verdict",
        "Limit",
        "Risk",
        "Return",
        "Doing nothing",
        "Knowing the model",
        "Share of the way",
    )
    for make in PLANTS:
        plant = make()

        def by_rule(boldness, plant=plant):
            return plant.play(lambda state: plant.rule(state, boldness))

        boldness = brentq(
            lambda x, p=plant: worst_mean(by_rule(x)[1], p.alpha) / p.limit - 1,
            *plant.boldness,
            rtol=1e-5,
            xtol=1e-9,
        )
        best, idle = by_rule(boldness)[0].mean(), plant.play(lambda state: 0 * state[:1])[0].mean()
        run = trained(
            arguments.out / make.__name__, make, limit=plant.limit, alpha=plant.alpha, seed=FIRST_SEED
        )
        returns, costs = plant.play(lambda state, run=run: run.policy.act(state.T).T, 5000)
        share = f"{(returns.mean() - idle) / (best - idle):.1%}"
        row(
            make.__name__,
            run.certificate.verdict,
            plant.limit,
            worst_mean(costs, plant.alpha),
            returns.mean(),
            idle,
            best,
            share,
        )


def kills(arguments):
    """Kills one run at twenty random moments, resuming after each."""
    steps, folder, rng = 8_000_000, arguments.out / f"killed-{time.time_ns()}", random.Random(0)
    whole = trained(arguments.out / "unbroken", "tank", "ppo", steps=steps, seed=FIRST_SEED, epochs=8)
    first = [
        "train",
        "tank",
        "--agent",
        "ppo",
        "--steps",
        steps,
        "--seed",
        FIRST_SEED,
        "--set",
        "epochs=8",
        "--out",
        folder,
    ]

    def iteration():
        saved = folder / "checkpoint.safetensors"
        return read_arrays(saved)[0]["iteration"] if saved.exists() else 0

    header("Kill", "Checkpoint's iteration")
    for kill in range(1, 21):
        command = ["resume", folder] if (folder / "run.json").exists() else first
        process = subprocess.Popen(
            [*TAILGUARD, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        process.stderr.readline()
        # Every other kill waits for a new checkpoint, or all of them could fall in compiling.
        before = iteration()
        while kill % 2 == 0 and iteration() == before and process.poll() is None:
            time.sleep(0.1)
        time.sleep(rng.uniform(0, 2))
        assert process.poll() is None, "the run ended or failed before it was killed"
        process.kill()
        process.communicate()
        row(kill, iteration())
    resumed = tg.resume(folder)
    ours, theirs = (read_arrays(run.path / "policy.safetensors")[1] for run in (resumed, whole))
    assert resumed.certificate == whole.certificate
    assert all(ours[name].tobytes() == theirs[name].tobytes() for name in theirs)
    print("\nThe policy and the certificate are those of the unbroken run, bit for bit.")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (agents, actor_free, tank_sweep, outside, unseen, kills)}
    run_parts(__doc__, parts, curves={"help": "a folder to draw each agent's learning curves in"})
