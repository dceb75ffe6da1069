"""The work of `uccrl figures`: the manual's figures, and the leaderboard."""

import importlib.util
import warnings
from pathlib import Path

import typer

from uccrl_jax import agents
from uccrl_jax.analysis.outputs import check_outputs
from uccrl_jax.cli import arguments, output, reporting, user_code
from uccrl_jax.figures import BY_NAME, chart
from uccrl_jax.figures.job import Job
from uccrl_jax.figures.leaderboard import entrants, pages, runs
from uccrl_jax.figures.leaderboard.classes import CLASSES, ProblemClass
from uccrl_jax.figures.leaderboard.entrants import Entrant
from uccrl_jax.figures.leaderboard.standings import standings
from uccrl_jax.sweeps.sweep import describe_failures

LEADERBOARD = "leaderboard"


def make(names: list[str], only: list[str], guests: list[str], folder: Path, quick: bool) -> None:
    """Whatever would be refused is refused before the first run."""
    known = [*BY_NAME, LEADERBOARD]
    chosen = dict.fromkeys(arguments.match("figure", name, known) for name in names or BY_NAME)
    if LEADERBOARD not in chosen and (only or guests):
        raise ValueError("--agent and --only are for `uccrl figures leaderboard`")
    job, figures = Job(folder, quick), [name for name in chosen if name != LEADERBOARD]
    check_outputs(*(path for name in figures for path in chart.paths_of(job.path(name))))
    classes = _classes(only, quick) if LEADERBOARD in chosen else {}
    check_outputs(*(x for kind in classes for x in pages.paths_of(job.path(LEADERBOARD) / kind)))
    fields = _fields(classes, [_guest(name) for name in dict.fromkeys(guests)])

    folder.mkdir(parents=True, exist_ok=True)
    for name in figures:
        with output.resumable_work(folder) as progress:
            made = BY_NAME[name](job._replace(progress=progress))
        typer.echo(f"Wrote {chart.save(made, job.path(name), quick)[0]}, with its PDF and CSV")
    entries = [x for kind, one in classes.items() for x in _rank(job, kind, one, fields[kind])]
    if failed := [x for x in entries if not x.data.ok.all()]:
        for x in failed:
            typer.echo(f"For {x.learner} on {x.benchmark}, {describe_failures(x.data)}", err=True)
        raise typer.Exit(1)


def _rank(job: Job, kind: str, problems: ProblemClass, field: list[Entrant]) -> list[runs.Entry]:
    assert job.folder is not None
    entries = []
    for benchmark in problems.benchmarks:
        typer.echo(f"{problems.title}: {benchmark}", err=True)
        with output.resumable_work(job.folder) as progress:
            working = job._replace(progress=progress)
            entries += [runs.entry(working, kind, problems, benchmark, one) for one in field]
    found = standings(entries, problems.of)
    page = pages.save(found, problems, job.path(LEADERBOARD) / kind, job.quick)
    reporting.show(found.ranking, f"{problems.title}: the share of runs beaten, with 95% intervals")
    typer.echo(f"Wrote {page}, with its CSV files and its picture")
    return entries


def _classes(only: list[str], quick: bool) -> dict[str, ProblemClass]:
    kinds = [arguments.match("class of problem", kind, CLASSES) for kind in only or CLASSES]
    lacking = [kind for kind in kinds if CLASSES[kind].needs_gymnax]
    if lacking and importlib.util.find_spec("gymnax") is None:
        message = f"{' and '.join(lacking)} cannot run without gymnax: install the extra `gymnax`"
        if only:
            raise ModuleNotFoundError(message)
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        kinds = [kind for kind in kinds if kind not in lacking]
    return {kind: CLASSES[kind].small() if quick else CLASSES[kind] for kind in kinds}


def _guest(name: str) -> Entrant:
    """A learner of the user's, or a stock one for classes that it does not enter by itself."""
    if ":" in name:
        found = user_code.find(name, None)
        return entrants.entrant(name, found() if callable(found) else found)
    stock = entrants.stock()
    if labels := arguments.alike(name, stock):
        return stock[labels[0]]
    agent = agents.BY_NAME[arguments.match("learner", name, [*agents.BY_NAME, *stock])]()
    return next(one for one in stock.values() if type(one.agent) is type(agent))


def _fields(classes: dict[str, ProblemClass], guests: list[Entrant]) -> dict[str, list[Entrant]]:
    """The learners of each class. A guest joins those whose benchmarks it can all run on."""
    stock = entrants.stock() if classes else {}
    fields = {kind: {x: stock[x] for x in problems.learners} for kind, problems in classes.items()}
    for guest in guests:
        reasons = {kind: runs.refusal(guest, problems) for kind, problems in classes.items()}
        if all(reasons.values()):
            reason = next(iter(reasons.values()))
            raise ValueError(f"{guest.label} can run in none of the classes: {reason}") from reason
        for kind, reason in reasons.items():
            if reason is None:
                fields[kind][guest.label] = guest
            else:
                typer.echo(f"{guest.label} is left out of {kind}: {reason}", err=True)
        if not guest.candidates:
            typer.echo(
                f"{guest.label} has no `scale` or `tuning_grid`, so it is not tuned", err=True
            )
    return {kind: list(field.values()) for kind, field in fields.items()}
