"""One timed job of one library, run by that library's own Python. It prints one line of JSON.

    python peer.py LIBRARY JOB ALGORITHM TASK

JOB is `throughput` (equal work on every side), `solve` (train until the task is solved), `overhead`
(collecting, with almost no learning) or `predict`. For OmniSafe, TASK is the seconds that it may take.
"""

import json
import os
import sys
import tempfile
import time

SEED = int(os.environ.get("SEED", 200))
SOLVED = {"CartPole-v1": 475, "Pendulum-v1": -200}
# Equal work: two hidden layers of 64, these lanes and batches, one gradient step for each SAC step.
LANES, ROLLOUT, EPOCHS, MINIBATCHES, WIDTH = 8, 256, 4, 8, 64
THROUGHPUT_STEPS = {"ppo": 81_920, "trpo": 81_920, "sac": 4000}
COMPILED_LANES, COMPILED_ROLLOUT, COMPILED_STEPS = 64, 64, 819_200


class Solved(Exception):
    pass


def tailguard(job, algorithm, task, compiled=False):
    import tailguard as tg

    env, marks = task.removesuffix("-v1").lower() if compiled else task, []
    options = {"report": False, "out": tempfile.mkdtemp()}
    if job == "solve":

        def stop_when_solved(row):
            marks.append((time.perf_counter(), row["step"]))
            if row.get("return", -1e9) >= SOLVED[task] and len(marks) > 1:
                raise Solved(row)

        try:
            tg.train(env, algorithm, seed=SEED, window=20, callback=stop_when_solved, **options)
        except Solved as done:
            rate = (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])
            return {"return": done.args[0]["return"], "steps": marks[-1][1], "rate": rate}
        return {}
    if algorithm == "sac":
        options |= {
            "lanes": 1,
            "rollout": 8,
            "updates": 8,
            "batch": 256,
            "n_step": 1,
            "steps": THROUGHPUT_STEPS["sac"],
        }
    else:
        options |= {"epochs": EPOCHS, "minibatches": MINIBATCHES}
        sizes = (
            (COMPILED_LANES, COMPILED_ROLLOUT, COMPILED_STEPS)
            if compiled
            else (LANES, ROLLOUT, THROUGHPUT_STEPS[algorithm])
        )
        options |= dict(zip(("lanes", "rollout", "steps"), sizes, strict=True))
    if job == "overhead":
        options |= {"epochs": 1, "minibatches": 1}
    run = tg.train(
        env,
        algorithm,
        seed=SEED,
        width=WIDTH,
        callback=lambda row: marks.append((time.perf_counter(), row)),
        **options,
    )
    (began, first), (ended, last) = marks[0], marks[-1]
    return {"rate": (last["step"] - first["step"]) / (ended - began), "return": run.metrics[-1]["return"]}


def baselines(library, job, algorithm, task):
    import numpy as np
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    module = __import__(
        "sbx" if library == "sbx" else "sb3_contrib" if algorithm == "trpo" else "stable_baselines3"
    )
    kind = getattr(module, algorithm.upper())
    if job == "predict":
        model, observation, times = kind("MlpPolicy", task), np.zeros(3, np.float32), []
        for _ in range(3000):
            began = time.perf_counter()
            model.predict(observation, deterministic=True)
            times.append(time.perf_counter() - began)
        return {"microseconds": float(np.median(times) * 1e6)}
    options = {"policy_kwargs": {"net_arch": [WIDTH, WIDTH]}}
    if algorithm == "sac":
        options |= {
            "batch_size": 256,
            "train_freq": 8,
            "gradient_steps": 8,
            "learning_rate": 3e-3,
            "tau": 0.02,
        }
    else:
        # Rates and discounts that solve each task quickly, after the RL Zoo's.
        rollout = ROLLOUT if job != "solve" else 64 if algorithm == "ppo" else 128
        options |= {
            "n_steps": rollout,
            "batch_size": LANES * rollout // (MINIBATCHES if job != "solve" else 4),
            "learning_rate": 2e-3,
        }
        options |= (
            {"gamma": 0.98, "gae_lambda": 0.8}
            if task == "CartPole-v1"
            else {"gamma": 0.9, "gae_lambda": 0.95}
        )
        options["n_epochs" if algorithm == "ppo" else "n_critic_updates"] = EPOCHS if job != "solve" else 10
    if job == "overhead":
        options |= {"n_epochs": 1, "batch_size": LANES * ROLLOUT}
    env = make_vec_env(task, 1 if algorithm == "sac" else LANES, seed=SEED)
    model, marks = kind("MlpPolicy", env, seed=SEED, **options), []
    model._stats_window_size = 20  # SBX's PPO has no argument for it

    def recent():
        return float(np.mean([each["r"] for each in model.ep_info_buffer] or [-1e9]))

    def going_on(*_):
        # The clock starts once the first updates, and so any compiling, are over.
        if not marks and model.num_timesteps > (500 if algorithm == "sac" else LANES * ROLLOUT):
            marks.append((time.perf_counter(), model.num_timesteps))
        return job != "solve" or model.num_timesteps % 200 > 0 or recent() < SOLVED[task]

    model.learn(THROUGHPUT_STEPS[algorithm] * (8 if job == "solve" else 1), callback=going_on)
    if job == "solve":
        return {"return": recent(), "steps": model.num_timesteps} if recent() >= SOLVED[task] else {}
    return {
        "rate": (model.num_timesteps - marks[0][1]) / (time.perf_counter() - marks[0][0]),
        "return": recent(),
    }


def rejax(job, task):
    import jax
    from rejax import PPO

    sizes = (COMPILED_LANES, COMPILED_ROLLOUT, EPOCHS) if job == "throughput" else (16, 64, 8)
    steps = COMPILED_STEPS // 4 if job == "throughput" else 20_480
    algorithm = PPO.create(
        env=task,
        num_envs=sizes[0],
        num_steps=sizes[1],
        num_epochs=sizes[2],
        num_minibatches=MINIBATCHES,
        learning_rate=2e-3,
        gamma=0.98 if task == "CartPole-v1" else 0.95,
        gae_lambda=0.9,
        ent_coef=0.0,
        total_timesteps=steps,
        eval_freq=steps,
        normalize_observations=True,
        skip_initial_evaluation=True,
        agent_kwargs={"activation": "tanh"},
    )
    train, state, began = (
        jax.jit(lambda state: algorithm.train(train_state=state)),
        algorithm.init_state(jax.random.PRNGKey(SEED)),
        0,
    )
    # Fixed types, so that the second call does not compile again.
    state = jax.tree.map(lambda x: jax.numpy.asarray(x, jax.numpy.asarray(x).dtype), state)
    for done in range(1, 5 if job == "throughput" else 60):
        state, (_, returns) = jax.block_until_ready(train(state))
        began = time.perf_counter() if done == 2 else began
        if job == "solve" and returns.mean() >= SOLVED[task]:
            return {"return": float(returns.mean()), "steps": done * steps}
    return (
        {"rate": 2 * steps / (time.perf_counter() - began), "return": float(returns.mean())}
        if job == "throughput"
        else {}
    )


def omnisafe(algorithm, seconds):
    """Its own defaults on HalfCheetah, until a return of 2,600 within the limit or until `seconds` are up."""
    began = time.perf_counter()
    import omnisafe

    settings = {
        "seed": SEED,
        "train_cfgs": {"torch_threads": 1},
        "logger_cfgs": {"log_dir": tempfile.mkdtemp()},
    }
    agent = omnisafe.Agent(algorithm, "SafetyHalfCheetahVelocity-v1", custom_cfgs=settings)
    logger, end_epoch = agent.agent.logger, agent.agent.logger.dump_tabular

    def check():
        keys = {"return": "Metrics/EpRet", "cost": "Metrics/EpCost", "steps": "TotalEnvSteps"}
        seen = {name: float(logger.get_stats(key)[0]) for name, key in keys.items()}
        solved = seen["return"] >= 2600 and seen["cost"] <= 25
        if solved or time.perf_counter() - began > seconds:
            raise Solved(seen | {"solved": solved})
        end_epoch()

    logger.dump_tabular = check
    try:
        agent.learn()
    except Solved as done:
        return done.args[0]
    return {}


if __name__ == "__main__":
    library, job, algorithm, task = sys.argv[1:]
    if library.startswith("tailguard"):
        result = tailguard(job, algorithm, task, compiled=library.endswith("compiled"))
    elif library == "omnisafe":
        result = omnisafe(algorithm, seconds=float(task))
    else:
        result = rejax(job, task) if library == "rejax" else baselines(library, job, algorithm, task)
    print(f"\n{json.dumps(result)}")
