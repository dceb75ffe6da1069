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
    """Some seeds failed. `data` holds every result, and has been saved if `out` was given."""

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
    """Run each learner with each seed, on every core or device. Returns an `xarray.Dataset`.

    Args:
        agents: one, a list, or a dict by label. In a list they are labelled like "uccrl-kd".
        env: an environment or a function that makes one; or a dict of them, for a dimension `env`.
        seeds: the seeds, or how many. Seed i is `jax.random.key(i)`.
        steps: of each run.
        episodes: in place of `steps`, if the environment has a horizon.
        grid: more dimensions, such as {"agent.scale": [0.5, 1], "env.kappa": [1, 2]}, or lists
            of "steps" or "episodes". A key such as "agent.kd.scale" is for the learner labelled
            "kd" alone, and adds labels to `agent`. Values may be a dict by label.
        data: logged steps that every run learns from first, as in `run`; or a dict of them by
            the labels of `env`, with None for a cold start.
        record: as in `run`.
        out: a folder for checkpoints and results. The same call goes on where it stopped,
            and a call with other seeds or points runs only those that the folder lacks.
        shard: (i, n) runs every n-th seed, in a folder inside `out`, for `merge` to join.
        version: your name for the code behind callbacks, which JAX cannot see. A folder of a
            sweep with callbacks goes on only under the version that it has.
        keep_state: add the variable `state`, whose items `resume` takes. `load` does not have it.
        diagnostics: add those of `run`'s diagnostics that are one number a step.
        gap_regret: add the variable of that name, as in `run`. A folder has it in all its runs
            or in none.
        schedule: as in `run`. A folder may go on under another, and then warns.
        on_failure: "raise" a `SweepError` after saving, since a mean over seeds would skip the
            failed ones in silence; or "keep" them, as NaN.
        progress: whether to show a bar in a terminal or a notebook; or a function, which is
            called with the seed-steps done and the total that was left to do.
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
