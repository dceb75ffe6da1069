"""The subcommands."""

import inspect
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from uccrl_jax import agents, envs
from uccrl_jax.cli import arguments, output
from uccrl_jax.envs.protocol import spec_outline
from uccrl_jax.experiments import plots, storage
from uccrl_jax.experiments.sweep import MAX_SEEDS, describe_failures, sweep

PICTURE = "regret.png"

app = typer.Typer(
    help="Optimistic reinforcement learning in continuous state spaces.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def run(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    env: Annotated[str, typer.Option(metavar="NAME", help="See `uccrl list`.")] = "cosine-tilt",
    agent: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Repeat to compare.  [default: a kernel learner and its grid baseline]",
        ),
    ] = None,
    steps: Annotated[
        str | None, typer.Option(metavar="COUNT", help="Of each run.  [default: 1e6]")
    ] = None,
    episodes: Annotated[
        str | None, typer.Option(metavar="COUNT", help="In place of --steps.  [default: 1000]")
    ] = None,
    seeds: Annotated[str, typer.Option(metavar="COUNT", help="Seeds 0, 1, ...")] = "16",
) -> None:
    """Run learners over many seeds. Leaves results.nc and regret.png in DIR."""
    problem = arguments.named("environment", env, envs.BY_NAME)[1]()
    is_episodic = spec_outline(problem).horizon is not None
    if steps is None and episodes is None:
        steps, episodes = (None, "1000") if is_episodic else ("1e6", None)
    learners: dict[str, Any] = {}
    for text in agent or (["kernel-ucbvi", "ucbvi"] if is_episodic else ["uccrl-kd", "uccrl"]):
        name, make_agent = arguments.named("learner", text, agents.BY_NAME)
        if name in learners:
            raise ValueError(f"--agent {name} is given twice")
        learners[name] = make_agent()
    folder = out.expanduser()
    with output.progress_bar() as progress:
        data = sweep(
            learners,
            problem,
            arguments.count("--seeds", seeds, MAX_SEEDS),
            None if steps is None else arguments.count("--steps", steps),
            episodes=None if episodes is None else arguments.count("--episodes", episodes),
            out=folder,
            on_failure="keep",
            progress=progress,
        )
    plots.save_plot(data, folder / PICTURE)
    Console().print(output.summary(data))
    typer.echo(f"Wrote {folder / storage.RESULTS} and {folder / PICTURE}")
    if not data.ok.all():
        typer.echo(describe_failures(data), err=True)
        raise typer.Exit(1)


@app.command("list")
def list_names() -> None:
    """List the environments and learners."""
    tables: dict[str, dict[str, Any]] = {"Environments": envs.BY_NAME, "Learners": agents.BY_NAME}
    for heading, table in tables.items():
        typer.echo(f"{heading}:")
        for name, kind in table.items():
            typer.echo(f"  {name:14}{(inspect.getdoc(kind) or '').splitlines()[0]}")


def main(args: list[str] | None = None) -> None:
    """Bad input ends in one message and exit status 2."""
    try:
        app(args, prog_name="uccrl")
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
