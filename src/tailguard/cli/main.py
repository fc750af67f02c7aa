"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import sys
import time
from typing import Annotated

import typer

import tailguard as tg
from tailguard.cli import options as flag
from tailguard.cli import output
from tailguard.core.errors import InputError, SaveError, SimulatorError

app = typer.Typer(
    help="Train a policy whose worst episodes stay within a cost limit, and show that they do.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def train(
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
    as_json: flag.Json = False,
) -> None:
    """Train, calibrate and certify a policy. Exits with 3 if the limit is not shown to hold."""
    arguments = {
        "env": env,
        "agent": agent,
        "limit": flag.per_limit("--limit", limit) or "default",
        "alpha": flag.per_limit("--alpha", alpha),
        "max_cost": flag.per_limit("--max-cost", max_cost),
        "steps": steps,
        "seed": seed,
        "out": out,
        "env_args": flag.env_arguments(env_arg),
        "cost": cost,
        "max_episode_steps": max_episode_steps,
        "config": config,
    }
    arguments = flag.settings(set_, arguments)
    with output.working():
        run = tg.train(**arguments, progress=True)  # type: ignore[arg-type]
    output.finish(run, as_json)


@app.command()
def resume(
    run: flag.RunPath,
    env: flag.OtherEnv = None,
    steps: flag.Steps = None,
    env_arg: flag.EnvArg = None,
    cost: flag.Cost = None,
    as_json: flag.Json = False,
) -> None:
    """Finish a stopped run, or train a finished one for longer."""
    with output.working():
        done = tg.resume(run, env, steps=steps, env_args=flag.env_arguments(env_arg), cost=cost, progress=True)  # type: ignore[arg-type]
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

    began, arguments = time.monotonic(), flag.env_arguments(env_arg)
    with output.working():
        seen = tg.evaluate(run, env, episodes=episodes, seed=seed, env_args=arguments, cost=cost, progress=True)  # type: ignore[arg-type]
    if as_json:
        output.print_json(tg.Run(run).summary() | msgspec.to_builtins(seen) | {"seconds": time.monotonic() - began})
    else:
        output.print_certificate(seen)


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
        found = tg.check(env, env_args=flag.env_arguments(env_arg), cost=cost, max_episode_steps=max_episode_steps)
    if as_json:
        output.print_json(found._asdict())
        return
    output.print_table(list(found.facts.items()))
    print(*(f"\nWarning: {warning}" for warning in found.warnings), "\nNothing here would stop training.", sep="\n")


@app.command()
def envs() -> None:
    """List the built-in tasks."""
    from tailguard.envs.catalogue import BUILT_IN

    rows = [(name, f"{entry.limit:g}" if entry.limit else "none", entry.about) for name, entry in BUILT_IN.items()]
    output.print_table([("NAME", "LIMIT", "TASK"), *rows])


@app.command()
def agents(name: Annotated[str | None, typer.Argument(help="An agent whose settings to list.")] = None) -> None:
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
    except (SimulatorError, SaveError) as error:
        print(f"Error: {error}\nWhat was saved before is whole. A run goes on with 'tailguard resume'.", file=sys.stderr)
        sys.exit(1)
