"""Choosing each learner's setting on some seeds, to report it on others."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from uccrl_jax.analysis.datasets import (
    dims_of,
    distinct,
    final_scores,
    measure,
    point_dims,
    points,
    was_run,
    whole,
)
from uccrl_jax.analysis.scores import percentiles
from uccrl_jax.core import checks
from uccrl_jax.sweeps.points import Label, are_listed, seed_numbers
from uccrl_jax.sweeps.store.layout import LENGTH_DIMS

if TYPE_CHECKING:
    import xarray as xr


def tune(
    data: "xr.Dataset",
    of: str | None = None,
    *,
    seeds: int | Iterable[int] | None = None,
    per_env: bool = True,
) -> "xr.Dataset":
    """Choose each learner's best setting on some seeds, and return its results on the others.

    The best of several settings looks better than it is on the seeds that chose it, so those are
    dropped. `report`, `compare`, `rank` and `plot` take the result as they take a sweep's. It has
    one label of `agent` for each learner, whether the grid was shared or the learner's own. The
    variable `setting` has the choice, and the attribute `tuning_seeds` the seeds that made it.

    Each length of run has a choice of its own. If some tuning runs failed or are missing, `tune`
    warns, and chooses among the settings that finished the most.

    Args:
        data: a sweep with a grid over learners' settings.
        of: the measure whose final value decides, as in `report`.
        seeds: the seeds to choose on, or how many of the first seeds. The default is the first half
            of those that all points have.
        per_env: if True, each environment gets the setting with the best mean, and each value of an
            `"env.NAME"` grid counts as an environment. If False, one setting serves them all. It
            has the best mean of `rank`'s default score among that learner's settings, so that no
            environment counts for more because of its units.

    Returns:
        An `xarray.Dataset` of the chosen settings, on the seeds that had no part in the choice.
    """
    import xarray as xr

    data, per_env = whole(data), checks.flag("per_env", per_env)
    learners, is_tuning = _settings(data), _tuning_seeds(data, seeds)
    tuning = data.isel(seed=is_tuning)  # the other seeds have no say, even in the default measure
    scores = final_scores(tuning, measure(tuning, of))
    apart = dims_of(data, *LENGTH_DIMS, *["env"] * per_env)
    envs = [env for env, _ in distinct([] if per_env else dims_of(data, "env"), data)]

    chosen, unfinished = [], set()
    for place in points(apart, data):
        for name, settings in learners.items():
            runs = np.array([[scores.sel(place | env | x) for env in envs] for x, _ in settings])
            best = best_setting(runs)
            chosen.append(settings[best])
            if len(settings) > 1 and np.isnan(runs).any():
                unfinished.add(name)
    if unfinished:
        warnings.warn(
            f"some tuning runs of {', '.join(sorted(unfinished))} failed or were never run, so the "
            "choice is among the settings that finished the most",
            RuntimeWarning,
            stacklevel=2,
        )

    def along(values: list[Label]) -> xr.DataArray:
        """On a dimension of another name, since `agent` is itself being indexed."""
        shape = *(data.sizes[dim] for dim in apart), len(learners)
        return xr.DataArray(np.reshape(values, shape), dims=(*apart, "tuned"))

    varied = dims_of(data, "agent")
    fresh = data.isel(seed=~is_tuning).drop_vars(["family", "setting"], errors="ignore")
    tuned = fresh.sel({dim: along([x[dim] for x, _ in chosen]) for dim in varied}).drop_vars(varied)
    tuned["setting"] = along([text for _, text in chosen])
    tuned = tuned.rename(tuned="agent").assign_coords(agent=list(learners))
    tuned["setting"] = tuned.setting.broadcast_like(tuned.ok.isel(seed=0, drop=True))
    tuned.attrs = {name: x for name, x in data.attrs.items() if name != "seconds"}
    tuned.attrs["tuning_seeds"] = data.seed.values[is_tuning].tolist()
    return tuned.transpose(*(dim for dim in point_dims(data) if dim in tuned.dims), ...)


def _settings(data: "xr.Dataset") -> dict[str, list[tuple[dict[str, Label], str]]]:
    """For each learner, where each of its settings is, and the setting in words."""
    has_families = "family" in data.coords
    if not has_families and dims_of(data, "agent") == ["agent"]:
        raise ValueError(
            'there is nothing to tune: the sweep needs a grid such as {"agent.scale": [0.3, 1]}'
        )
    found: dict[str, list[tuple[dict[str, Label], str]]] = {}
    for point, shown in distinct(dims_of(data, "agent"), data):
        name, own = point["agent"], ""
        if has_families:
            entry = data.agent.sel(agent=name)
            name, own = entry.family.item(), entry.setting.item()
        shared = [
            f"{dim.removeprefix('agent.')}={x}"
            for dim, x in shown.items()
            if dim != "agent" and x is not None
        ]
        found.setdefault(str(name), []).append((point, ", ".join(filter(None, [own, *shared]))))
    return found


def _tuning_seeds(data: "xr.Dataset", seeds: int | Iterable[int] | None) -> np.ndarray:
    """Mark the seeds to choose on. A count is taken from those shared by all points with runs."""
    if are_listed(seeds):
        wanted = seed_numbers(seeds)
        if len(absent := np.setdiff1d(wanted, data.seed)):
            raise ValueError(f"seeds has {absent[0]}, which the sweep lacks")
        if len(wanted) == data.sizes["seed"]:
            raise ValueError("seeds has all of the sweep's seeds, so none is left to report on")
        return np.isin(data.seed, wanted)
    made = was_run(data)
    shared = np.flatnonzero((made | ~made.any("seed")).all(point_dims(data)))
    if len(shared) < 2:
        raise ValueError(f"tuning needs 2 or more seeds that all points share, got {len(shared)}")
    count = len(shared) // 2 if seeds is None else seeds
    count = checks.integer("the number of tuning seeds", count, high=len(shared) - 1)
    return np.isin(np.arange(data.sizes["seed"]), shared[:count])


def best_setting(runs: np.ndarray) -> int:
    """The best setting, of runs [settings, environments, seeds] that are NaN if unfinished."""
    is_missing = np.isnan(runs)
    scores = runs if runs.shape[1] == 1 else percentiles(np.where(is_missing, -np.inf, runs))
    total = np.where(is_missing, 0, scores).sum(axis=(1, 2))
    return int(np.lexsort((-total, is_missing.sum(axis=(1, 2))))[0])
