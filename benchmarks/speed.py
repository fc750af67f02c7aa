"""Time and memory, alone and beside other libraries. Run nothing else meanwhile."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import onnxruntime
from scipy import optimize

import tailguard as tg
from benchmarks.common import FIRST_SEED, TAILGUARD, header, latencies, row, run_parts, timed, trained
from benchmarks.learning import FAMILY
from benchmarks.peer import EPOCHS, WIDTH
from tailguard.core.compiling import jit, prompt_device
from tailguard.solvers import solve
from tests.simulators import numpy_tank, worst_mean

PEER = Path(__file__).with_name("peer.py")
PEER_COLUMNS = ["Work", "tailguard", "Fastest peer", "Ratio", "Returns: ours, theirs"]
QUICK_ROBOT = {
    "lanes": 4,
    "window": 4,
    "updates": 8,
    "learning_rate": 2e-3,
    "warm_up": 0,
    "shaping": 0,
    "short_start": 20_000,
    "calibrate": False,
    "episodes": 20,
}


class Arm:
    """A linear plant of any size, to train critics on. Its cost is the height of its first joint above 1."""

    horizon = 40

    def __init__(self, actions, observations=None):
        size = observations or actions + 1
        self.observation_space, self.action_space = (
            gym.spaces.Box(-9, 9, (size,)),
            gym.spaces.Box(-1, 1, (actions,)),
        )
        self.gain = np.random.default_rng(0).normal(0, 0.6 / actions**0.5, (size, actions)).astype(np.float32)

    def reset(self, key):
        state = jax.random.normal(key, self.observation_space.shape) / 2
        return state, state

    def step(self, state, action, key):
        state = 0.8 * state + self.gain @ action + 0.1 * jax.random.normal(key, state.shape)
        return state, tg.Step(
            state, 2 * state[0] - (state**2).mean() - 0.1 * (action**2).mean(), (state[0] - 1).clip(0)
        )


def tank(arguments):
    header("Seed", "Verdict", "Seconds", "MB", "Return in NumPy", "CVaR in NumPy")
    for seed in range(FIRST_SEED, FIRST_SEED + 5):
        with tempfile.TemporaryDirectory() as out:
            done = timed([*TAILGUARD, "train", "tank", "--seed", seed, "--out", out, "--json"])
            returns, costs = numpy_tank(tg.load(out).act, 20_000)
        row(
            seed,
            done.result["verdict"],
            round(done.seconds, 1),
            round(done.megabytes),
            returns.mean(),
            worst_mean(costs, 0.1),
        )


def solver(arguments):
    """Both sides run where a policy acts: on the CPU, in the caller's thread."""
    compiled = partial(jit, device=prompt_device())
    header(
        "Actions",
        "Worst relative gap",
        "Bound held",
        "SLSQP, µs",
        "One call, µs",
        "Ratio",
        "In a batch, µs",
        "Ratio",
    )
    for size in (1, 2, 6, 17):
        run = trained(
            arguments.out / f"arm-{size}",
            "benchmarks.speed:Arm",
            env_args={"actions": size},
            limit=1,
            steps=20_000,
            updates=8,
            episodes=50,
            calibrate=False,
        )
        core, states = (
            jax.device_put(run.policy.core, prompt_device()),
            run.folder.read_evidence()["visited/observation"][:128],
        )
        conditioned_on = compiled(lambda rows, core=core: core.condition(rows))
        penalty = float(run.policy.core.penalties[0])

        def functions(conditioned, action, core=core, states=states):
            return jax.numpy.concatenate(core.problem(conditioned, states[:1]).functions(action[:, None]))

        both = compiled(
            lambda c, a: jax.numpy.column_stack([functions(c, a), jax.jacrev(functions, 1)(c, a)])
        )
        solved = compiled(lambda rows, core=core: solve(core.problem(core.condition(rows), rows)))
        ours = compiled(lambda rows, core=core: core(rows, None))
        exact = compiled(functions)
        gaps, held, theirs_seconds, our_times = [], 0, [], []
        for state in states[:40, None]:
            both(conditioned_on(state), np.zeros(size, np.float32)).block_until_ready()
            began = time.perf_counter()
            conditioned = conditioned_on(state)
            best = _slsqp(
                lambda action, c=conditioned, f=both: np.asarray(f(c, action.astype(np.float32)), float),
                size,
                penalty,
            )
            theirs_seconds.append(time.perf_counter() - began)
            point, bound = ours(state), solved(state).gap
            found = [
                np.asarray(exact(conditioned, np.ravel(x).astype(np.float32)), float) for x in (point, best)
            ]
            mine, reference = (value + penalty * max(excess, 0) for value, excess in found)
            gaps.append((mine - reference) / max(abs(reference), 1))
            held += mine - reference <= bound[0]
            our_times.append(latencies(lambda s=state, f=ours: np.asarray(f(s)), 20)[0])
        theirs, one = np.median(theirs_seconds) * 1e6, np.median(our_times)
        batch = latencies(lambda f=ours, s=states: np.asarray(f(s)), 20)[0] / len(states)
        row(
            size,
            f"{max(gaps):.1e}",
            f"{held} of 40",
            round(theirs),
            round(one),
            f"{theirs / one:.0f}x",
            round(batch, 1),
            f"{theirs / batch:.0f}x",
        )


def _slsqp(evaluate, size, penalty):
    """SciPy on the smooth form, with a slack for the violation. `evaluate` gives values and gradients."""
    last = {}

    def at(z):
        if last.get("key") != (key := z[:size].tobytes()):
            last.update(key=key, table=evaluate(z[:size]))
        return last["table"]

    room = {"type": "ineq", "fun": lambda z: z[size] - at(z)[1, 0], "jac": lambda z: np.r_[-at(z)[1, 1:], 1]}
    return optimize.minimize(
        lambda z: (at(z)[0, 0] + penalty * z[size], np.r_[at(z)[0, 1:], penalty]),
        np.zeros(size + 1),
        jac=True,
        method="SLSQP",
        bounds=[(-1, 1)] * size + [(0, None)],
        constraints=room,
        options={"ftol": 1e-6},
    ).x[:size]


def agents(arguments):
    header("Agent", "Steps a second", "Steps to solve CartPole", "Seconds from process start")
    for agent in FAMILY:
        done = timed([sys.executable, PEER, "tailguard-compiled", "solve", agent, "CartPole-v1"])
        row(
            agent,
            round(done.result.get("rate", 0), -2),
            done.result.get("steps", "not solved"),
            round(done.seconds, 1),
        )


def interfaces(arguments):
    run = trained(arguments.out / "tank-2-0.1", "tank", seed=FIRST_SEED)
    header("Job, in a new process", "Seconds", "MB")
    scratch, python = Path(tempfile.mkdtemp()), [sys.executable, "-c"]
    certify = (
        "import numpy, tailguard; tailguard.certify(numpy.random.default_rng(0).exponential(size={}), 4)"
    )
    arm = [
        *TAILGUARD,
        "train",
        "benchmarks.speed:Arm",
        "--agent",
        "ppo",
        "--env-arg",
        "actions=2",
        "--set",
        "report=false",
        "--steps",
        100_000,
    ]
    dial = [
        *TAILGUARD,
        "train",
        "tests.simulators:Dial",
        "--set",
        "replay=10000",
        "--set",
        "updates=2",
        "--set",
        "report=false",
    ]
    for label, command in {
        "import tailguard": [*python, "import tailguard"],
        "tailguard --help": [*TAILGUARD, "--help"],
        "check CartPole-v1": [*TAILGUARD, "check", "CartPole-v1"],
        "load the tank and act once": [
            *python,
            f"import tailguard; tailguard.load({str(run.path)!r}).act([5, 5])",
        ],
        "evaluate the tank on 20,000 episodes": [*TAILGUARD, "evaluate", run.path],
        "report": [*TAILGUARD, "report", run.path, "--out", scratch / "report.html"],
        "export": [*TAILGUARD, "export", run.path, "--out", scratch / "tank.onnx"],
        "certify 1,000 costs": [*python, certify.format(1000)],
        "certify 10 million costs": [*python, certify.format(10**7)],
        "PPO, 100,000 steps, observations of 2": [
            *arm,
            "--env-arg",
            "observations=2",
            "--out",
            scratch / "a",
        ],
        "PPO, 100,000 steps, observations of 400": [
            *arm,
            "--env-arg",
            "observations=400",
            "--out",
            scratch / "b",
        ],
        "actor-free on a host task, 30,000 steps, replay full": [
            *dial,
            "--steps",
            30_000,
            "--out",
            scratch / "c",
        ],
        "the same, 300,000 steps": [*dial, "--steps", 300_000, "--out", scratch / "d"],
    }.items():
        done = timed(command)
        row(label, round(done.seconds, 2), round(done.megabytes))
    print()
    header("Call on the tank", "Median, µs", "99th percentile, µs")
    policy, state, session = (
        run.policy,
        np.array([9.9, 8], np.float32),
        onnxruntime.InferenceSession(scratch / "tank.onnx"),
    )
    batch = np.tile(state, (10_000, 1))
    for label, call, count in [
        ("act", lambda: policy.act(state), 5000),
        ("act on 10,000 rows", lambda: policy.act(batch), 30),
        ("explain", lambda: policy.explain(state), 1000),
        ("shield", lambda: policy.shield(state, [10.0]), 1000),
        ("ONNX Runtime", lambda: session.run(None, {"observation": state[None]}), 5000),
    ]:
        row(label, *latencies(call, count).round())


def _compare(arguments, job, algorithm, task, ours, rivals, cache=None, note="", seeds=1):
    """One row: each library's median run, and our ratio to the fastest rival."""
    pythons = {"sb3": arguments.sb3, "sbx": arguments.sb3, "rejax": arguments.rejax}

    def speed(run):
        return bool(run.result) / run.seconds if job == "solve" else run.result["rate"]

    def median_run(name):
        line = [pythons.get(name, sys.executable), PEER, name, job, algorithm, task]
        runs = [timed(["env", f"SEED={FIRST_SEED + index}", *line], cache) for index in range(seeds)]
        return sorted(runs, key=speed)[seeds // 2]

    def shown(run):
        return (
            f"{speed(run):,.0f}/s"
            if job != "solve"
            else f"{run.seconds:.1f} s" + ", not solved" * (not run.result)
        )

    mine = median_run(ours)
    best, theirs = max(((name, median_run(name)) for name in rivals), key=lambda pair: speed(pair[1]))
    returns = ", ".join(f"{run.result.get('return', np.nan):.0f}" for run in (mine, theirs))
    ratio = f"{speed(mine) / speed(theirs):.1f}x" if speed(theirs) else ""
    row(f"{algorithm.upper()}, {task}, {job}{note}", shown(mine), f"{best} {shown(theirs)}", ratio, returns)


def cartpole(arguments):
    """Needs --sb3. Luck can triple the steps that CartPole takes, so these rows have three seeds."""
    header(*PEER_COLUMNS)
    _compare(arguments, "solve", "ppo", "CartPole-v1", "tailguard", ["sb3", "sbx"], seeds=3)
    trpo = partial(_compare, arguments, "solve", "trpo", "CartPole-v1", "tailguard", ["sb3"], seeds=3)
    trpo()
    with tempfile.TemporaryDirectory() as cache:
        timed([sys.executable, PEER, "tailguard", "solve", "trpo", "CartPole-v1"], cache)
        trpo(cache, ", warm")


def peers(arguments):
    """Needs --sb3 (with sb3-contrib and SBX) and --rejax: each the Python of an environment of its own."""
    header(*PEER_COLUMNS)
    compare = partial(_compare, arguments)
    run = trained(arguments.out / "tank-2-0.1", "tank", seed=FIRST_SEED)
    state = np.array([9.9, 8], np.float32)
    theirs = timed([arguments.sb3, PEER, "sb3", "predict", "sac", "Pendulum-v1"]).result["microseconds"]
    ours = latencies(lambda: run.policy.act(state))[0]
    row(
        "One act, against one SAC predict",
        f"{ours:.0f} µs",
        f"sb3 {theirs:.0f} µs",
        f"{theirs / ours:.1f}x",
        "",
    )
    compare("overhead", "ppo", "CartPole-v1", "tailguard", ["sb3"])
    compare("throughput", "ppo", "CartPole-v1", "tailguard", ["sb3", "sbx"])
    compare("throughput", "trpo", "CartPole-v1", "tailguard", ["sb3"])
    for job in ("throughput", "solve"):
        compare(job, "sac", "Pendulum-v1", "tailguard", ["sb3", "sbx"])
    compare("throughput", "ppo", "CartPole-v1", "tailguard-compiled", ["rejax"], note=", compiled")
    with tempfile.TemporaryDirectory() as cache:
        for note in (", compiled, cold", ", compiled, warm"):
            compare("solve", "ppo", "Pendulum-v1", "tailguard-compiled", ["rejax"], cache, note)


def ceilings(_):
    """What the fixed parts of a job allow, if nothing else took any time."""
    header("Part", "µs")
    weights = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))[0].astype(np.float32)
    products = jit(lambda w, x: jax.lax.fori_loop(0, 100, lambda _, x: w @ (w @ x), x))
    product = latencies(lambda: np.asarray(products(weights, np.tile(weights, 4))), 50)[0] / 200
    # An update passes three times through a network that it trains. SAC trains three, evaluates three for its
    # target, and passes twice through two for the actor's gradient.
    row("The hidden layers' products in one SAC update", round(16 * product))
    row("The same for one step of PPO's data", round((EPOCHS * 2 * 3 + 2) * product / 256, 2))
    env, push = gym.make("Pendulum-v1", max_episode_steps=-1), np.zeros(1, np.float32)
    env.reset()
    row("One step of Pendulum-v1", round(latencies(lambda: env.step(push))[0]))
    nothing = jit(lambda x: x + 1, prompt_device())
    row("A compiled call that does nothing", round(latencies(lambda: np.asarray(nothing(push)))[0]))
    imports = timed([sys.executable, "-c", "import equinox, gymnasium, jax, optax"])
    row("Importing JAX, Equinox, Optax and Gymnasium", round(imports.seconds * 1e6, -4))


def robot(arguments):
    """Needs --omnisafe. From process start to a return of 2,600 at a mean cost within 25.

    OmniSafe is stopped once it has had ten times our time.
    """
    header("Library", "Seconds", "Steps", "Return", "Mean cost")
    with tempfile.TemporaryDirectory() as out:
        line = ["train", "halfcheetah-speed", "--alpha", 1, "--seed", FIRST_SEED, "--out", out]
        line += ["--steps", 100_000, *(f"--set={name}={value}" for name, value in QUICK_ROBOT.items())]
        seconds, _, ours = timed([*TAILGUARD, *line, "--json"])
    row("tailguard", round(seconds), ours["steps"], ours["return"], ours["costs"]["cost"]["mean"])
    seconds, _, theirs = timed([arguments.omnisafe, PEER, "omnisafe", "solve", "SACLag", 10 * seconds])
    row("OmniSafe SACLag", round(seconds), theirs["steps"], theirs["return"], theirs["cost"])


if __name__ == "__main__":
    options = {name: {"help": f"the Python that has {name}"} for name in ("sb3", "rejax", "omnisafe")}
    run_parts(
        __doc__,
        {
            each.__name__: each
            for each in (tank, solver, agents, interfaces, peers, cartpole, ceilings, robot)
        },
        **options,
    )
