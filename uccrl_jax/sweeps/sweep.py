"""`sweep`: learners and environments over many seeds."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from uccrl_jax.agents.base import Agent
from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.functions import has_live_code
from uccrl_jax.core.compiler.programs import reread_user_code
from uccrl_jax.core.status import FATAL, Status
from uccrl_jax.engine.advance import SCHEDULES
from uccrl_jax.engine.recording import Record
from uccrl_jax.engine.steps import Data
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.gains.gap_methods import gaps_of
from uccrl_jax.sweeps import points, workers
from uccrl_jax.sweeps.execution import Execution
from uccrl_jax.sweeps.progress import progress_bar
from uccrl_jax.sweeps.recipes import Beginning, Recipe, beginning, recipe
from uccrl_jax.sweeps.store import manifest, merging, shards, storage
from uccrl_jax.sweeps.store.schema import Manifest
from uccrl_jax.sweeps.store.table import describe_missing, has_missing

if TYPE_CHECKING:
    import xarray as xr

_FAILURES_SHOWN = 5
_REMEDIES = {
    Status.NOT_CONVERGED: "raise max_sweeps; `unconverged` counts the plans that were cut short",
    Status.OUT_OF_ROOM: "raise max_representatives, min_dist or max_episodes",
}


class SweepError(RuntimeError):
    """Some runs of a sweep failed. This is a `RuntimeError`, whose message lists the first few.

    Attributes:
        data: the Dataset that `sweep` would have returned, with the failed runs marked as not
            `ok`. It has been saved if `out` was given.
    """

    def __init__(self, message: str, data: "xr.Dataset | None" = None) -> None:
        super().__init__(message)
        self.data = data


def sweep(
    agents: Agent | Sequence[Agent] | Mapping[Any, Agent],
    env: Env | Callable[..., Env] | Mapping[Any, Env | Callable[..., Env]],
    seeds: int | Iterable[int],
    steps: int | None = None,
    *,
    episodes: int | None = None,
    grid: Mapping[str, Iterable[object]] | None = None,
    data: Data | Mapping[Any, Data | None] | None = None,
    record: Record = 200,
    out: storage.PathLike | None = None,
    shard: tuple[int, int] | None = None,
    version: str | None = None,
    keep_state: bool = False,
    diagnostics: bool = False,
    gap_regret: bool = False,
    schedule: str = "auto",
    on_failure: str = "raise",
    progress: bool | Callable[[int, int], None] | None = True,
) -> "xr.Dataset":
    """Run learners on environments with many seeds, on every core or device.

    A *point* is one learner, environment and length of run, and every point is run with every seed.
    The learners' defaults and the optimal gain ρ* are worked out at each point. A sweep has at most
    10,000 points, 2^22 seeds, and 2^28 recorded values (points × seeds × recorded steps) in all its
    shards together.

    The Dataset's dimensions are `env` if `env` is a dict, `agent`, one for each shared key of
    `grid`, `seed` and `step`. It has these variables.

    - **By point, seed and step**, as in `Result`: `reward`, `regret`, `pseudo_regret` and
      `episodes`, and `gap_regret` if that was asked for. If some task ends or has a horizon, there
      are also `finished_episodes`, `total_return`, `total_length`, `recent_return`,
      `recent_length` and `best_return`. With `diagnostics`, there are also `gain`, `span`,
      `sweeps`, `uncovered` and `pessimistic`.
    - **By point and seed**, as in `Result`: `ok`, `status`, `failed_at` and `unconverged`, and with
      `keep_state` also `state`. A Dataset from `load` or `merge` may have `missing`.
    - **By point:** `learner`, the name of its class; each setting as it was resolved, which is NaN
      or "" for a learner that lacks it; `told_span`, whether a learner on cells took the
      environment's span as its bound; `logged_steps`, if there is `data`; and `notes`, which
      legends show. A setting that is named like a result gets the prefix `setting_`.
    - **By environment:** `environment`, its description; `optimal_gain`; `regret_error`, which is
      also by step; and `is_error_estimated`, if that is true of any environment.

    The coordinate `t` holds the recorded steps. If every point records the same steps, they label
    `step` too. If every environment has a horizon, the coordinate `episode` counts its episodes.
    `isel(step=-1)` is always the end, because a run with fewer records repeats its first. If some
    learner has a grid of its own, the coordinates `family` and `setting` split each label of
    `agent` into the learner's label and its values.

    The attributes are `device`, `machine`, `schedule`, the libraries' versions, and `seconds`. The
    last lists each point's time without compilation, divided by the number of workers.

    Args:
        agents: a learner, a list of learners, or a dict of them by label. Without a dict, a stock
            learner is labelled by its name in `uccrl list`, such as `"uccrl-kd"`, and any other by
            the name of its class.
        env: an environment, or a function with named keywords that makes one. A dict of these by
            label adds the dimension `env`.
        seeds: the number of seeds, which then count from 0, or distinct integers below 2^32. Seed
            i is run with `jax.random.key(i)`.
        steps: the length of each run. Give exactly one of `steps` and `episodes`, here or in
            `grid`.
        episodes: the length of each run in episodes, if the environment has a horizon.
        grid: the values to try, by key, as in `{"agent.scale": [0.5, 1], "env.kappa": [1, 2]}`.
            Every combination is run. A key `"agent.NAME"` or `"env.NAME"` adds a dimension, and
            overrides that setting in every learner or environment. One that lacks the setting runs
            once, and its result is repeated along the dimension. The keys `"steps"` and
            `"episodes"` add the dimensions `steps` and `total_episodes`. A key
            `"agent.LABEL.NAME"` is for one learner, and adds no dimension: the learner gets a
            label along `agent` for each combination of its own keys, such as `"kd (scale=0.3)"`.
            A setting cannot have both kinds of key. A setting's values are a list, or a dict by
            label, which is needed if two of them print alike.
        data: logged steps that every run learns from first, as in `run`. If `env` is a dict, this
            may be a dict with the same labels, and None for a cold start. A folder keeps a digest
            of the log, and rejects another.
        record: how many steps to record, or the steps themselves, as in `run`. With a grid of
            lengths, each run records those of the listed steps that it reaches.
        out: a folder for checkpoints and results. The same call resumes where it stopped, and a
            call with other seeds or points runs only those that the folder lacks.
        shard: a pair `(i, n)`, to run only every n-th seed, starting with the i-th. The work goes
            in `shard-i-of-n` inside `out`, for `merge` to join. Shard 0 is shard n.
        version: your name for the code behind callbacks such as `jax.pure_callback`, which JAX
            cannot see. A sweep with callbacks resumes only under the version that its folder has,
            and needs one to be split into shards.
        keep_state: add the variable `state`, whose items `resume` takes. `load` does not return it.
        diagnostics: add those of `run`'s diagnostics that are one number at each recorded step.
        gap_regret: add the variable `gap_regret`, as in `run`. This and `diagnostics` must each be
            the same for all the runs in a folder.
        schedule: `"auto"`, `"blocks"` or `"lanes"`, as in `run`. It also decides how seeds are
            batched. A folder may be resumed under another schedule, with a warning.
        on_failure: what to do if a run fails. `"raise"` saves everything and then raises a
            `SweepError`, since a mean over seeds would skip the failed ones in silence. `"keep"`
            returns the Dataset, in which those runs are not `ok`, and NaN from their failure on.
        progress: whether to show a progress bar. It is drawn in a terminal or a notebook, and never
            in a pipe or a log. A function takes its place, and is called with the steps done and
            the steps that were left to do at the start, both added up over all runs. If it raises
            an error, the sweep saves its work and stops.

    Returns:
        An `xarray.Dataset` of the points and seeds that were asked for.

    Raises:
        SweepError: some runs failed, and `on_failure` is `"raise"`.
        FileExistsError: `out` holds another experiment, as when a label has changed its meaning.
        BlockingIOError: another process is writing to `out`.
    """
    checks.choice("on_failure", on_failure, ("raise", "keep"))
    checks.choice("schedule", schedule, SCHEDULES)
    keep_state = checks.flag("keep_state", keep_state)
    if not callable(progress):
        progress = progress is None or checks.flag("progress", progress)
    numbers, folder = points.seed_numbers(seeds), None if out is None else Path(out).expanduser()
    asked = agents, env, steps, episodes, grid, record, diagnostics, version, data
    description, recipes = prepare(*asked, is_stored=out is not None, gap_regret=gap_regret)
    manifest.check_size(description, len(numbers))  # of the whole, which `merge` will have to hold
    neighbours = [] if folder is None else storage.shards_in(folder)
    if shard is not None:
        numbers, name, about = shards.take(numbers, shard, description)
        if folder is not None:
            manifest.check_named(description, version)
            storage.check_same(folder, description)
            shards.check_count(folder, about["count"])
            neighbours = [folder] * (folder / storage.MANIFEST).exists()
            folder /= name
        description["shard"] = about

    with contextlib.ExitStack() as stack:
        if folder is not None:
            whole = stack.enter_context(storage.open_folder(folder, description, numbers))
            merging.borrow(neighbours, folder, description, numbers)
        execution = Execution(
            description, recipes, numbers, folder, workers.devices(), schedule, keep_state
        )
        with progress_bar() if progress is True else contextlib.nullcontext(progress) as update:
            execution.run(update or None)
        if folder is not None:
            is_all = list(whole["axes"].items()) == list(description["axes"].items())
            table = execution.table if is_all else storage.gathered(folder, whole, numbers)
            storage.save(table, folder)
    results = execution.table.dataset(len(numbers))

    for status, remedy in _REMEDIES.items():
        if count := np.count_nonzero(results.status.values & int(status)):
            message = f"in {count:,} of {results.status.size:,} runs {status.describe()}: {remedy}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    if on_failure == "raise" and not results.ok.all():
        kept = "this error's `data`" if folder is None else str(folder)
        raise SweepError(f"{describe_failures(results)}\nAll results are in {kept}.", results)
    return results


@modes.without_debugging()
def prepare(
    agents: object,
    env: object,
    steps: object = None,
    episodes: object = None,
    grid: Mapping[str, object] | None = None,
    record: Record = 200,
    diagnostics: bool = False,
    version: str | None = None,
    data: object = None,
    is_stored: bool = True,
    gap_regret: bool = False,
) -> tuple[Manifest, dict[str, Recipe]]:
    """Check every point of a sweep, and return its manifest and a recipe for each fingerprint.

    Nothing is run. With `is_stored`, the manifest also has what a folder needs in order to grow.
    """
    if version is not None:
        checks.instance("version", version, str, '"1", in quotes')
    planned = points.expand(agents, env, steps, episodes, grid, record, data)
    reread_user_code()
    diagnostics = checks.flag("diagnostics", diagnostics)
    gap_regret = checks.flag("gap_regret", gap_regret)
    with ThreadPoolExecutor(1) as pool:
        # The manifest needs a benchmark's gain, which XLA can compile while Python traces.
        if not has_live_code(jax.tree.structure(first := planned.points[0].env)):
            pool.submit(lambda: first.optimal_gain)
        beginnings = [beginning(point, diagnostics, gap_regret) for point in planned.points]
    description = manifest.describe(planned, diagnostics, gap_regret, version, is_stored)
    keys = [point["key"] for point in description["points"]]
    alike: dict[str, list[Beginning]] = {}
    for key, one in zip(keys, beginnings, strict=True):
        alike.setdefault(key, []).append(one)
    envs = {id(point.env): point.env for point in planned.points}
    gaps = {which: gaps_of(env) if gap_regret else None for which, env in envs.items()}
    return description, {
        key: recipe(key, point, diagnostics, alike[key], record, gaps[id(point.env)])
        for key, point in dict(zip(keys, planned.points, strict=True)).items()
    }


def describe_failures(data: "xr.Dataset") -> str:
    lines = [describe_missing(data)] if has_missing(data) else []
    failed = np.argwhere(~(data.ok | data.missing if lines else data.ok).values)
    if len(failed):
        lines.append(f"{len(failed):,} of {data.ok.size:,} runs failed:")
    for index in failed[:_FAILURES_SHOWN]:
        one = data.isel(dict(zip(data.ok.dims, index, strict=True)))
        where = ", ".join(f"{dim} {one[dim].item()}" for dim in data.ok.dims)
        cause = Status(int(one.status) & FATAL).describe()
        lines.append(f"  {where}, step {int(one.failed_at)}: {cause}")
    if len(failed) > _FAILURES_SHOWN:
        lines.append(f"  and {len(failed) - _FAILURES_SHOWN:,} more")
    return "\n".join(lines)
