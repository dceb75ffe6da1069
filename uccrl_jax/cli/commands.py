"""The subcommands."""

import atexit
import contextlib
import functools
import gc
import inspect
import io
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uccrl_jax import agents, envs
from uccrl_jax.analysis import datasets, device_check, plots, reports, tables, tuning
from uccrl_jax.analysis.outputs import write_outputs
from uccrl_jax.cli import (
    arguments,
    cache,
    device_report,
    experiment_file,
    output,
    reporting,
    user_code,
)
from uccrl_jax.cli import figures as making
from uccrl_jax.core import imports
from uccrl_jax.envs.adapters import classic
from uccrl_jax.figures import BY_NAME as FIGURES
from uccrl_jax.figures import leaderboard
from uccrl_jax.figures.leaderboard.classes import CLASSES
from uccrl_jax.sweeps import clusters, points
from uccrl_jax.sweeps.store import merging, shards, storage
from uccrl_jax.sweeps.store.manifest import check_named, check_size
from uccrl_jax.sweeps.sweep import describe_failures, prepare, sweep

if TYPE_CHECKING:
    import xarray as xr

_BAD_INPUT = ValueError, TypeError, NotImplementedError, OSError, MemoryError, ModuleNotFoundError

app = typer.Typer(
    help="Optimistic reinforcement learning in continuous state spaces.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(metavar: str, text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=text)


Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A sweep's folder.")]
Out = Annotated[Path | None, _option("DIR", "The folder for the results.")]
Schedule = Annotated[
    str | None, _option("NAME", "blocks suits a CPU, and lanes an accelerator.  [default: auto]")
]
Measure = Annotated[
    str | None,
    _option(
        "NAME",
        "The measure: regret, pseudo-regret, gap-regret, reward, recent-return or best-return.",
    ),
]
Tune = Annotated[
    str | None,
    _option("each|all", "Choose each learner's setting for each environment, or one for all."),
]
TuningSeeds = Annotated[
    str | None, _option("COUNT", "The seeds that --tune chooses on.  [default: half]")
]
Math = Annotated[bool, typer.Option(help="Set $...$ in labels as mathematics.")]
GapRegret = Annotated[bool, typer.Option("--gap-regret", help="Record gap regret too.")]


@app.command()
def run(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE.toml", help="An experiment file. The options override it."),
    ] = None,
    out: Out = None,
    env: Annotated[
        list[str] | None,
        _option(
            "NAME", "From `uccrl list`, or module:name. Repeat it for more.  [default: cosine-tilt]"
        ),
    ] = None,
    agent: Annotated[
        list[str] | None,
        _option("NAME", "From `uccrl list`, or module:Name. Repeat it to compare learners."),
    ] = None,
    steps: Annotated[
        str | None, _option("COUNT", "The length of each run.  [default: 1e6, or 3e4 for control]")
    ] = None,
    episodes: Annotated[
        str | None, _option("COUNT", "In place of --steps, if there is a horizon.  [default: 1000]")
    ] = None,
    seeds: Annotated[
        str | None, _option("COUNT", "How many seeds to run, from 0.  [default: 16]")
    ] = None,
    shard: Annotated[str | None, _option("I/N", "Run one share of the seeds, for `merge`.")] = None,
    schedule: Schedule = None,
    gap_regret: GapRegret = False,
) -> None:
    """Run learners over many seeds, or resume a sweep that was stopped."""
    counts = {"steps": steps, "episodes": episodes, "seeds": seeds}
    flags = {k: arguments.count(f"--{k}", v) for k, v in counts.items() if v is not None}
    part = None if shard is None else arguments.shard(shard)
    names = {"env": env or None, "agent": agent or None, "schedule": schedule}
    options = {"gap_regret": gap_regret or None}
    settings, folder = experiment_file.experiment(file, out, flags | names | options)
    if part is None:
        imports.expect("scipy.special", "matplotlib.figure", "matplotlib.backends.backend_agg")
    with output.resumable_work(folder) as progress:
        data = sweep(**settings, out=folder, shard=part, on_failure="keep", progress=progress)
    _finish(data, None if part else folder)


@app.command()
def submit(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="An experiment file.")],
    jobs: Annotated[str, _option("COUNT", "How many shards to make, each one job of an array.")],
    out: Out = None,
    cluster: Annotated[str, _option("NAME", "slurm, or local to try it here.")] = "slurm",
    option: Annotated[
        list[str] | None, _option("KEY=VALUE", "For submitit, such as slurm_partition=gpu.")
    ] = None,
    wait: Annotated[bool, typer.Option(help="Wait for the jobs, then merge.")] = False,
    schedule: Schedule = None,
    gap_regret: GapRegret = False,
) -> None:
    """Run a sweep as a Slurm job array.

    The options timeout_min and slurm_time take minutes, or any of Slurm's forms, such as 02:00:00
    or 1-12. max_num_timeout is how often a job may time out: 100 by default. More than one node or
    task for a job is rejected, since each would run the same shard.

    With --cluster local, the jobs run on this machine with no time limit, and share out its GPUs.
    Jobs on one GPU divide its memory.
    """
    name = arguments.match("cluster", cluster, clusters.CLUSTERS)
    if name == "local":  # this process and the jobs may share a GPU, and JAX would take most of it
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    flags = {"schedule": schedule, "gap_regret": gap_regret or None}
    settings, folder = experiment_file.experiment(file, out, flags)
    schedule = settings.pop("schedule", None)
    seeds = len(points.seed_numbers(settings.pop("seeds")))
    count = arguments.count("--jobs", jobs, high=seeds)
    # Refuse here what every job would. A user's own tables may round otherwise on their devices.
    description = prepare(**settings)[0]
    check_size(description, seeds)
    check_named(description, settings.get("version"))
    storage.check_same(folder, description, functions=False)
    shards.check_count(folder, count)
    paths = file.resolve(), folder.resolve()
    task = functools.partial(_run_shard, *paths, count, schedule, gap_regret)
    queued = clusters.submit(
        task, count, folder / "logs", name, dict(map(arguments.option, option or []))
    )
    typer.echo(
        f"Submitted {queued[0].job_id} to {queued[-1].job_id}. Logs go to {folder / 'logs'}."
    )
    if not wait:
        typer.echo("When they have finished, use `uccrl merge` on the sweep's folder.")
        return
    for job in queued:
        job.wait()
    try:
        data = merging.merge(folder)
    except (ValueError, FileNotFoundError) as error:
        raise ValueError(f"{error}. The jobs' logs, in {folder / 'logs'}, say why") from error
    _finish(data, folder)


@app.command()
def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The sweeps' folders.")],
    out: Out = None,
) -> None:
    """Join the shards of a sweep, or whole sweeps."""
    _finish(merging.merge(folders, out), (out or folders[0]).expanduser())


@app.command()
def report(
    folder: Folder,
    of: Measure = None,
    against: Annotated[
        str | None, _option("LABEL", "Compare with this learner, not the first.")
    ] = None,
    tune: Tune = None,
    tuning_seeds: TuningSeeds = None,
    rank: Annotated[bool, typer.Option(help="Rank the learners across environments.")] = False,
    reference: Annotated[
        list[str] | None,
        _option(
            "LABEL",
            "For --rank, the learner that scores 0. Give it again for the one that scores 1.",
        ),
    ] = None,
    reach: Annotated[
        float | None, _option("RETURN", "Add the steps until 20 episodes average this return.")
    ] = None,
    markdown: Annotated[bool, typer.Option(help="Write the tables as Markdown too.")] = False,
    latex: Annotated[bool, typer.Option(help="Write the tables as LaTeX too.")] = False,
    math: Math = False,
) -> None:
    """Print a sweep's statistics, and write them as CSV files in DIR."""
    of = of and arguments.match("measure", of, datasets.MEASURES)
    if reference and not rank:
        raise ValueError("--reference is for --rank")
    data, of = _loaded(folder, of, tune, tuning_seeds)
    found = reporting.statistics(data, of, against)
    found |= reporting.ranking(data, of, reference or []) if rank else {}
    found |= {} if reach is None else reporting.reaching(data, reach)
    writers = {"csv": reports.as_csv}
    if markdown:
        writers["md"] = lambda frame: tables.to_markdown(frame, math=math).encode()
    if latex:
        writers["tex"] = lambda frame: tables.to_latex(frame, math=math).encode()
    for title, frame in found.values():  # first, since the folder may be read-only
        reporting.show(frame, title)
    files = {
        _beside(folder, f"{'tuned-' * bool(tune)}{name}.{suffix}"): write(frame)
        for name, (_, frame) in found.items()
        for suffix, write in writers.items()
    }
    write_outputs(files)
    for path in files:
        typer.echo(f"Wrote {path}")


@app.command()
def plot(
    folder: Folder,
    of: Measure = None,
    log: Annotated[bool, typer.Option(help="Use logarithmic axes.")] = False,
    width: Annotated[
        float | None, _option("INCHES", "The picture's width: 3.25 is one column of a paper.")
    ] = None,
    notes: Annotated[bool, typer.Option(help="Show notes on the learners and seeds.")] = True,
    math: Math = False,
    tune: Tune = None,
    tuning_seeds: TuningSeeds = None,
) -> None:
    """Draw a sweep's regret, or the returns of a task that ends, as a PNG and a PDF in DIR."""
    of = of and arguments.match("measure", of, datasets.MEASURES)
    data, of = _loaded(folder, of, tune, tuning_seeds)
    name = "tuned-" * bool(tune) + (of or "regret")
    paths = _beside(folder, f"{name}.png"), _beside(folder, f"{name}.pdf")
    plots.save_plot(data, *paths, of=of, log=log, width=width, notes=notes, math=math)
    typer.echo(f"Wrote {paths[0]} and {paths[1]}")


@app.command()
def figures(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME...", help="See `uccrl list`. By default, all but the leaderboard."
        ),
    ] = None,
    out: Annotated[Path, _option("DIR", "The folder for the figures.")] = Path("figures"),
    quick: Annotated[bool, typer.Option(help="Make small versions, in a few minutes.")] = False,
    agent: Annotated[
        list[str] | None,
        _option("NAME", "Enter another learner in the leaderboard: module:Name, or a stock one."),
    ] = None,
    only: Annotated[
        list[str] | None,
        _option("CLASS", f"Run only this class of the leaderboard: {', '.join(CLASSES)}."),
    ] = None,
) -> None:
    """Rebuild the manual's figures or its leaderboard, or resume work that was stopped."""
    making.make(names or [], only or [], agent or [], out.expanduser(), quick)


@app.command()
def check_device(
    every: Annotated[
        bool, typer.Option("--all", help="Check every learner, and not only one of each family.")
    ] = False,
) -> None:
    """Check a GPU or TPU against the CPU and time it. A mismatch gives the exit status 1."""
    learners = device_check.EVERY_LEARNER if every else device_check.FAMILIES
    if not device_report.check(learners, device_check.TIMED[: None if every else 1]):
        raise typer.Exit(1)


@app.command("list")
def list_names() -> None:
    """List the environments, learners and figures."""
    lists: dict[str, Mapping[str, object]] = {
        "Environments": envs.BY_NAME,
        "Learners": agents.BY_NAME,
        "Figures": {**FIGURES, making.LEADERBOARD: leaderboard},
    }
    for heading, table in lists.items():
        typer.echo(f"{heading}:")
        for name, kind in table.items():
            typer.echo(f"  {name:23}{(inspect.getdoc(kind) or '').splitlines()[0]}")
    typer.echo("Classic tasks, for --env, with gymnax installed:")
    for name, task in classic.TASKS.items():
        typer.echo(f"  gymnax:{name:26}{task.description}")


def main(args: list[str] | None = None) -> None:
    """Bad input ends in one message and exit status 2, after the traceback of any user's code."""
    if args is None:  # a program that calls this keeps its own settings
        cache.enable()
        # Or the collector would go through JAX's modules again and again, and once more at exit.
        gc.freeze()
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a label's letters
            sys.stdout.reconfigure(errors="backslashreplace")
    with _warnings_as_lines():
        try:
            app(args, prog_name="uccrl")
        except _BAD_INPUT as error:
            typer.echo(f"{user_code.traceback_in(error)}Error: {error}", err=True)
            sys.exit(2)


@contextlib.contextmanager
def _warnings_as_lines() -> Iterator[None]:
    once = functools.cache(lambda text: typer.echo(f"Warning: {text}", err=True))

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if not cache.repair(str(message)):
            once(str(message))

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def _loaded(
    folder: Path, of: str | None, tune: str | None, seeds: str | None
) -> tuple["xr.Dataset", str | None]:
    """The results, tuned if that was asked for, and the measure to show."""
    if tune is None and seeds is not None:
        raise ValueError("--tuning-seeds is for --tune")
    data = storage.load(folder)
    of = of or reporting.usual_measure(data)
    if tune is None:
        return data, of
    per_env = arguments.match("--tune", tune, ("each", "all")) == "each"
    count = None if seeds is None else arguments.count("--tuning-seeds", seeds)
    return tuning.tune(data, of, seeds=count, per_env=per_env), of


def _finish(data: "xr.Dataset", folder: Path | None) -> None:
    reporting.show_summary(data)
    if folder is not None:
        typer.echo(f"Wrote {folder / storage.RESULTS}")
        of = reporting.asked_for(data)
        picture = folder / (f"{of}.png" if of else storage.PICTURE)
        try:
            plots.save_plot(data, picture, of=of)
            typer.echo(f"Wrote {picture}")
        except ValueError as error:
            typer.echo(f"No picture: {error}", err=True)
    if not data.ok.all():
        typer.echo(describe_failures(data), err=True)
        raise typer.Exit(1)


def _run_shard(
    file: Path, folder: Path, count: int, schedule: str | None, gap_regret: bool, index: int
) -> None:
    cache.enable()
    with _warnings_as_lines():
        run(file, folder, shard=f"{index}/{count}", schedule=schedule, gap_regret=gap_regret)


def _beside(results: Path, name: str) -> Path:
    results = results.expanduser()
    return results / name if results.is_dir() else results.with_name(name)
