"""Tuning each learner on some seeds, and running it on others with defaults and tuned."""

import hashlib
import re
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

from uccrl_jax.analysis.datasets import final_scores
from uccrl_jax.analysis.tuning import best_setting
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.figures.job import Job
from uccrl_jax.figures.leaderboard.classes import ProblemClass
from uccrl_jax.figures.leaderboard.entrants import Entrant
from uccrl_jax.sweeps.sweep import prepare

if TYPE_CHECKING:
    import xarray as xr

FIRST_TUNING_SEED = 1000


class Entry(NamedTuple):
    """One learner's reported runs on one benchmark."""

    learner: str
    benchmark: str
    setting: str  # that tuning chose, or "" if the learner is not tuned
    data: "xr.Dataset"  # along `agent`, "default" and, with a setting, "tuned"


def refusal(entrant: Entrant, problems: ProblemClass) -> ValueError | None:
    """Why the learner cannot run on one of the class's benchmarks, or None if it can on all."""
    agents = {"default": entrant.agent} | entrant.candidates
    for make, length in problems.benchmarks.values():
        env = make()
        try:
            prepare(agents, env, **length_of(env, length), record=1, is_stored=False)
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
    if ":" in entrant.label:  # a user's names may differ only in their case or their punctuation
        own += f"-{hashlib.sha256(entrant.label.encode()).hexdigest()[:6]}"
    folder = f"{own}/{_file_name(f'{kind} {benchmark}')}"
    agents, setting = {"default": entrant.agent}, ""
    try:
        if tried := entrant.candidates:
            seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + problems.tuning_seeds)
            trial = _sweep(job, f"{folder}-tuning", tried, env, seeds, **options)
            setting = list(tried)[best_setting(final_scores(trial, problems.of).values[:, None])]
            agents[setting] = tried[setting]  # under this label, another choice can join it later
        data = _sweep(job, folder, agents, env, problems.seeds, **options)
    except FileExistsError as error:
        raise FileExistsError(
            f"{entrant.label} has changed since its runs were stored: to run it again, delete "
            f"{job.path('sweeps') / own}. In detail, {error}"
        ) from None
    labels = ["default", "tuned"][: len(agents)]
    return Entry(entrant.label, benchmark, setting, data.assign_coords(agent=labels))


def _sweep(job: Job, *args: Any, **options: Any) -> "xr.Dataset":
    """Without the warning about flagged runs, which the tables count."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"in [\d,]+ of [\d,]+ runs", RuntimeWarning)
        return job.sweep(*args, **options)


def _file_name(label: str) -> str:
    return re.sub(r"\W+", "-", label).strip("-").lower()


def length_of(env: Env, length: int) -> dict[str, Any]:
    return {"steps" if spec_outline(env).horizon is None else "episodes": length}
