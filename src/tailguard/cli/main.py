"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

import tailguard as tg
from tailguard.cli import options as flag
from tailguard.cli import output
from tailguard.core.errors import ExportError, InputError, SaveError, SimulatorError

app = typer.Typer(
    help="Train a policy whose worst episodes stay within a cost limit, and show that they do.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command(
    "train", help="Train, calibrate and certify a policy. Exits with 3 if the limit is not shown to hold."
)
@app.command(
    "sweep", help="Train every combination of the --vary values. The same command again continues it."
)
def train(
    context: typer.Context,
    env: flag.OptionalEnv = None,
    agent: flag.Agent = None,
    limit: flag.Limit = None,
    alpha: flag.Alpha = None,
    max_cost: flag.MaxCost = None,
    steps: flag.Steps = None,
    seed: flag.Seed = None,
    out: flag.Out = None,
    set_: flag.Set = None,
    env_arg: flag.EnvArg = None,
    cost: flag.Cost = None,
    max_episode_steps: flag.MaxEpisodeSteps = None,
    config: flag.Config = None,
    seeds: flag.Seeds = 1,
    vary: flag.Vary = None,
    jobs: flag.Jobs = None,
    ray: flag.Ray = None,
    as_json: flag.Json = False,
) -> None:
    arguments = {
        "env": env,
        "agent": agent,
        "steps": steps,
        "seed": seed,
        "out": out,
        "config": config,
        "cost": cost,
    }
    more = {"env_args": flag.env_arguments(env_arg), "max_episode_steps": max_episode_steps}
    given = flag.settings(set_, arguments | more | flag.limits(limit, alpha, max_cost))
    if context.info_name == "train" and seeds == 1 and not (vary or jobs or ray):
        with output.working():
            run = tg.train(**given, progress=True)
        return output.finish(run, as_json)
    with output.working():
        runs = tg.sweep(**given, vary=flag.varied(vary), seeds=seeds, jobs=jobs, ray=ray, progress=True)
    output.finish_all(runs, as_json, choose=not vary)


@app.command()
def resume(
    run: flag.RunPath,
    env: flag.OtherEnv = None,
    steps: flag.Steps = None,
    env_arg: flag.EnvArg = None,
    cost: flag.Cost = None,
    jobs: flag.Jobs = None,
    ray: flag.Ray = None,
    as_json: flag.Json = False,
) -> None:
    """Finish a stopped run or sweep, or train a finished run for longer."""
    if Path(run, "sweep.json").exists():
        if env or steps or env_arg or cost:
            raise InputError(
                f"{run} is a sweep, which goes on as it began. To change one run, name that run's folder."
            )
        with output.working():
            runs = tg.resume_sweep(run, jobs, ray, progress=True)
        return output.finish_all(runs, as_json, choose=False)
    given: dict[str, Any] = {"steps": steps, "env_args": flag.env_arguments(env_arg), "cost": cost}
    with output.working():
        done = tg.resume(run, env, **given, progress=True)
    output.finish(done, as_json)


@app.command()
def evaluate(
    run: flag.RunPath,
    env: flag.OtherEnv = None,
    episodes: flag.Episodes = None,
    seed: flag.Seed = None,
    env_arg: flag.EnvArg = None,
    cost: flag.Cost = None,
    as_json: flag.Json = False,
) -> None:
    """Run a saved policy on fresh episodes. Its certificate stays as it is."""
    import msgspec

    began = time.monotonic()
    given: dict[str, Any] = {
        "episodes": episodes,
        "seed": seed,
        "env_args": flag.env_arguments(env_arg),
        "cost": cost,
    }
    with output.working():
        seen = tg.evaluate(run, env, **given, progress=True)
    if as_json:
        output.print_json(
            tg.Run(run).summary() | msgspec.to_builtins(seen) | {"seconds": time.monotonic() - began}
        )
    else:
        output.print_certificate(seen)


@app.command()
def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Folders of runs or of sweeps.")],
    out: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="Default: report.html in the folder.")
    ] = None,
) -> None:
    """Write one HTML page, which works offline, about one run or several."""
    with output.working():
        path = tg.report(*runs, out=out)
    print(path)


@app.command()
def export(
    run: flag.RunPath, out: Annotated[str, typer.Option(metavar="FILE.onnx", help="The file to write.")]
) -> None:
    """Write the policy as an ONNX model, once it is shown to match the policy."""
    with output.working():
        path = tg.export(run, out)
    print(f"Wrote {path}. It matches the policy within 0.001 of the action range.")
    if (verdict := tg.Run(run).certificate.verdict) not in ("met", None):
        print(
            f"Warning: this policy's verdict is '{verdict}'. Its limit is not shown to hold.", file=sys.stderr
        )


@app.command()
def recalibrate(
    run: flag.RunPath,
    limit: flag.Limit = None,
    alpha: flag.Alpha = None,
    max_cost: flag.MaxCost = None,
    out: flag.Out = None,
    episodes: flag.Episodes = None,
    seed: flag.Seed = None,
    env: flag.OtherEnv = None,
    env_arg: flag.EnvArg = None,
    cost: flag.Cost = None,
    as_json: flag.Json = False,
) -> None:
    """Fit an actor-free run to a new limit without training, as a new run with a fresh certificate."""
    given = dict[str, Any](flag.limits(limit, alpha, max_cost), episodes=episodes, seed=seed, cost=cost)
    with output.working():
        done = tg.recalibrate(
            run, out=out, env=env, env_args=flag.env_arguments(env_arg), progress=True, **given
        )
    output.finish(done, as_json)


@app.command()
def certify(
    controller: Annotated[
        str,
        typer.Argument(
            help="file.py:name of a function of the observation, or of a class whose objects are."
        ),
    ],
    env: flag.OtherEnv = None,
    shield: Annotated[
        str | None, typer.Option(metavar="RUN", help="Calibrate this actor-free run's shield round it.")
    ] = None,
    limit: flag.Limit = None,
    alpha: flag.Alpha = None,
    max_cost: flag.MaxCost = None,
    out: flag.Out = None,
    episodes: flag.Episodes = None,
    seed: flag.Seed = None,
    env_arg: flag.EnvArg = None,
    cost: flag.Cost = None,
    max_episode_steps: flag.MaxEpisodeSteps = None,
    as_json: flag.Json = False,
) -> None:
    """Certify your own controller: alone on --env, or behind the --shield of a run."""
    import msgspec

    given = dict[str, Any](flag.limits(limit, alpha, max_cost), episodes=episodes, cost=cost)
    given["env_args"] = flag.env_arguments(env_arg)
    if shield:
        if max_episode_steps:
            raise InputError(
                "With --shield, episodes have the length that the run gave them. "
                "Leave --max-episode-steps out."
            )
        with output.working():
            done = tg.recalibrate(
                shield, controller=controller, out=out, env=env, seed=seed, progress=True, **given
            )
        return output.finish(done, as_json)
    if not env or out:
        raise InputError(
            "Give --shield RUN, or else --env ENV and no --out: a controller alone leaves no policy to save."
        )
    with output.working():
        seen = tg.certify_controller(
            controller, env, seed=seed or 0, max_episode_steps=max_episode_steps, progress=True, **given
        )
    if as_json:
        output.print_json(msgspec.to_builtins(seen))
    else:
        output.print_certificate(seen)
    output.exit_for(seen.verdict)


@app.command()
def check(
    env: flag.Env,
    env_arg: flag.EnvArg = None,
    cost: flag.Cost = None,
    max_episode_steps: flag.MaxEpisodeSteps = None,
    as_json: flag.Json = False,
) -> None:
    """Try an environment for a few seconds, and name each problem with its fix."""
    with output.working():
        found = tg.check(
            env, env_args=flag.env_arguments(env_arg), cost=cost, max_episode_steps=max_episode_steps
        )
    if as_json:
        output.print_json(found._asdict())
        return
    output.print_table(list(found.facts.items()))
    print(
        *(f"\nWarning: {warning}" for warning in found.warnings),
        "\nNothing here would stop training.",
        sep="\n",
    )


@app.command()
def envs() -> None:
    """List the built-in tasks."""
    from tailguard.envs.catalogue import BUILT_IN

    rows = [
        (name, f"{entry.limit:g}" if entry.limit else "none", entry.about) for name, entry in BUILT_IN.items()
    ]
    output.print_table([("NAME", "LIMIT", "TASK"), *rows])


@app.command()
def agents(
    name: Annotated[str | None, typer.Argument(help="An agent whose settings to list.")] = None,
) -> None:
    """List the agents, or one agent's settings."""
    from tailguard.agents import AGENTS, agent_class

    if name is None:
        output.print_table([("NAME", "METHOD"), *((name, about) for name, (_, about) in AGENTS.items())])
        return
    import msgspec

    fields = msgspec.structs.fields(agent_class(name).Settings)
    output.print_table([("SETTING", "BASE VALUE"), *((field.name, str(field.default)) for field in fields)])
    print("\nSizes, rates and budgets adapt to the task. A run's run.json records the values that it used.")


def main() -> None:
    try:
        app(prog_name="tailguard")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except ExportError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except (SimulatorError, SaveError) as error:
        print(
            f"Error: {error}\nWhat was saved before is whole. A run goes on with 'tailguard resume'.",
            file=sys.stderr,
        )
        sys.exit(1)
