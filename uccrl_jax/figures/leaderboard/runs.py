"""Tuning each learner on some seeds, and running it on others with defaults and tuned."""

import itertools
import re
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

from uccrl_jax.agents.base import Agent
from uccrl_jax.analysis.datasets import final_scores
from uccrl_jax.analysis.tuning import best_setting
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.figures.job import Job
from uccrl_jax.figures.leaderboard.classes import ProblemClass
from uccrl_jax.figures.leaderboard.entrants import Entrant
from uccrl_jax.sweeps.points import changed, plain
from uccrl_jax.sweeps.sweep import prepare

if TYPE_CHECKING:
    import xarray as xr

FIRST_TUNING_SEED = 1000


class Entry(NamedTuple):
    """One learner's reported runs on one benchmark."""

    learner: str
    benchmark: str
    setting: str  # that tuning chose, or "" if the learner has no grid
    data: "xr.Dataset"  # along `agent`, "default" and, with a setting, "tuned"


def refusal(entrant: Entrant, problems: ProblemClass) -> ValueError | None:
    """Why the learner cannot run on one of the class's benchmarks, or None if it can on all."""
    for make, length in problems.benchmarks.values():
        env = make()
        try:
            prepare(entrant.agent, env, **length_of(env, length), record=1, is_stored=False)
        except ValueError as error:
            return error
    return None


def entry(job: Job, kind: str, problems: ProblemClass, benchmark: str, entrant: Entrant) -> Entry:
    make, length = problems.benchmarks[benchmark]
    env = make()
    options = {"record": 1, "on_failure": "keep", **length_of(env, length)}
    options["gap_regret"] = problems.of == "gap_regret"
    # Each learner has a folder of its own, so that an edit to one leaves the others' runs alone.
    own = f"leaderboard/{_file_name(entrant.label)}"
    folder = f"{own}/{_file_name(f'{kind} {benchmark}')}"
    agents, setting = {"default": entrant.agent}, ""
    try:
        if entrant.grid:
            tried = _candidates(entrant)
            seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + problems.tuning_seeds)
            trial = _sweep(job, f"{folder}-tuning", tried, env, seeds, **options)
            setting = list(tried)[best_setting(final_scores(trial, problems.of).values[:, None])]
            agents["tuned"] = tried[setting]
        data = _sweep(job, folder, agents, env, problems.seeds, **options)
    except FileExistsError as error:
        raise FileExistsError(
            f"{entrant.label} has changed since its runs were stored: to run it again, delete "
            f"{job.path('sweeps') / own}. In detail, {error}"
        ) from None
    return Entry(entrant.label, benchmark, setting, data)


def _sweep(job: Job, *args: Any, **options: Any) -> "xr.Dataset":
    """Without the warning about flagged runs, which the tables count."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"in [\d,]+ of [\d,]+ runs", RuntimeWarning)
        return job.sweep(*args, **options)


def _file_name(label: str) -> str:
    return re.sub(r"\W+", "-", label).strip("-").lower()


def _candidates(entrant: Entrant) -> dict[str, Agent]:
    """The learner with each combination of its grid, by the setting in words."""
    combinations = itertools.product(*entrant.grid.values())
    settings = [dict(zip(entrant.grid, values, strict=True)) for values in combinations]
    return {
        ", ".join(f"{name}={plain(x)}" for name, x in one.items()): changed(entrant.agent, one)
        for one in settings
    }


def length_of(env: Env, length: int) -> dict[str, Any]:
    return {"steps" if spec_outline(env).horizon is None else "episodes": length}
