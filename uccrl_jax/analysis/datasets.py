"""Facts about a sweep's Dataset that tables and pictures both need."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.engine.returns import RECENT
from uccrl_jax.sweeps.points import Label
from uccrl_jax.sweeps.store.layout import LENGTH_DIMS
from uccrl_jax.sweeps.store.table import has_missing

if TYPE_CHECKING:
    import xarray as xr

REGRETS = ("regret", "pseudo_regret", "gap_regret")
RETURNS = ("recent_return", "best_return")
MEASURES = (*REGRETS, "reward", *RETURNS)

Labels: TypeAlias = Mapping[str, Label | None]
"""A point's labels by dimension. None stands for a setting that the point lacks."""


def check_results(data: object) -> None:
    import xarray as xr

    checks.instance("data", data, xr.Dataset, "sweep(...) or load(folder)")


def whole(data: "xr.Dataset") -> "xr.Dataset":
    """Check results, and restore the dimension `agent` or `seed` if a selection has dropped it."""
    check_results(data)
    if not was_run(data).any():
        raise ValueError("data has no runs: those that were selected are all `missing`")
    return data.expand_dims([dim for dim in ("agent", "seed") if dim not in data.dims])


def longest(data: "xr.Dataset") -> "xr.Dataset":
    """The longest runs, if a grid has several lengths."""
    return data.sel({dim: data[dim].max() for dim in LENGTH_DIMS if dim in data.dims})


def measure(data: "xr.Dataset", of: str | None = None) -> str:
    """Check that the sweep has the measure `of`, or choose the default one.

    The default is regret if every environment has a ρ*, which is declared for no other purpose.
    Failing that, tasks that end are judged by their returns: their total reward may be the same
    for every learner, and includes any `terminal_reward`. All else is judged by total reward.
    """
    if of is None:
        return "regret" if _has_regret(data) else _measure_without_regret(data)
    if checks.choice("measure", of, MEASURES) == "gap_regret" and of not in data:
        raise ValueError(
            "this sweep has no gap_regret: run it with gap_regret=True or --gap-regret, in a new "
            "folder"
        )
    if of in RETURNS and "finished_episodes" not in data:
        raise ValueError(
            "this sweep has no returns: its problems never end, or it was stored by a version "
            "that did not record them"
        )
    return of


def _has_regret(data: "xr.Dataset") -> bool:
    if data.optimal_gain.notnull().all():
        return True
    # A gain that changes with time shows only in the regret itself, which failed runs lack.
    is_known = data.regret.notnull()
    return bool(is_known.any() and (is_known | ~data.ok).all())


def _measure_without_regret(data: "xr.Dataset") -> str:
    # With a horizon, total reward is the sum of the returns, and tells learners apart.
    if "finished_episodes" not in data or "episode" in data.coords:
        return "reward"
    if has_final_values(data, "recent_return"):
        return "recent_return"
    if count := int((data.ok & (final(data.finished_episodes) == 0)).sum()):
        warnings.warn(
            f"{count:,} runs finished no episode, so the measure is total reward and not "
            "recent_return: choose a measure yourself, or give the task a time_limit",
            RuntimeWarning,
            stacklevel=4,
        )
    return "reward"


def final(curves: "xr.DataArray") -> "xr.DataArray":
    """The values at the last recorded step, or at the one step that has been selected."""
    return curves.isel(step=-1, drop=True, missing_dims="ignore")


def has_final_values(data: "xr.Dataset", of: str) -> bool:
    """Whether every run that is `ok` ends with a value of this measure."""
    return of in data and bool((final(data[of]).notnull() | ~data.ok).all())


def in_words(of: str) -> str:
    """The name of a measure as a heading has it, such as "gap regret"."""
    return "pseudo-regret" if of == "pseudo_regret" else of.replace("_", " ")


def check_known(data: "xr.Dataset", of: str) -> None:
    """Refuse a measure that some environment lacks."""
    lacks = data.ok & final(data[of]).isnull()
    for env in points(dims_of(data, "env"), data):
        if lacks.sel(env).any():
            raise unknown(of, label(env))


def unknown(of: str, env: str = "") -> ValueError:
    if of in RETURNS:
        few = "no episode" if of == "recent_return" else f"fewer than {RECENT} episodes"
        return ValueError(
            f"{of} is unknown: a run in {env or 'the environment'} finished {few}, or was stored "
            "by a version that did not record returns"
        )
    lacks = "no optimal_gain" if of == "regret" else "no optimal_gain or no mean_reward"
    if of == "gap_regret":
        lacks = "no sound action_gap, nor masses from which the gaps can be worked out"
    return ValueError(f"{of} is unknown: {env or 'the environment'} gives {lacks}")


def uses_gain(of: str) -> bool:
    """Whether a measure is against ρ*, and so shares its error."""
    return of in ("regret", "pseudo_regret")


def final_scores(data: "xr.Dataset", of: str) -> "xr.DataArray":
    """Each run's final value, negated if it is a regret, so that more is better."""
    check_known(data, of)
    values = final(data[of]).astype(np.float64)
    return (-values if of in REGRETS else values).where(data.ok)


def has_failed(data: "xr.Dataset") -> "xr.DataArray":
    """Which runs failed. Others that are not `ok` are `missing`: they were never run."""
    return ~data.ok & ~data.missing if has_missing(data) else ~data.ok


def was_run(data: "xr.Dataset") -> "xr.DataArray":
    """Which runs were made, whether or not they failed."""
    return data.ok | has_failed(data)


def shared_error(data: "xr.Dataset", of: str) -> "xr.DataArray":
    """A bound on the error of a measure that no number of seeds averages out."""
    # Each seed's sum is exact, and is rounded once.
    largest = abs(data[of]).fillna(0).max("seed")
    rounding = largest.copy(data=np.spacing(largest.values).astype(np.float64) / 2)
    return rounding.where(largest > 0, 0) + gain_error(data, of)


def gain_error(data: "xr.Dataset", of: str) -> "xr.DataArray":
    """A bound on what the error of ρ* adds to a measure, for every learner and seed alike."""
    import xarray as xr

    if not uses_gain(of) or "regret_error" not in data:
        return xr.DataArray(0.0)
    return data.regret_error.isel(seed=0, drop=True, missing_dims="ignore")


def dims_of(data: "xr.Dataset", *kinds: str) -> list[str]:
    """The dimensions of some kinds: those of "agent" are `agent` and each "agent.NAME"."""
    return [str(dim) for dim in data.ok.dims if str(dim).split(".")[0] in kinds]


def point_dims(data: "xr.Dataset") -> list[str]:
    return [str(dim) for dim in data.ok.dims if dim != "seed"]


def points(dims: Iterable[str], data: "xr.Dataset") -> Iterator[dict[str, Label]]:
    """Each combination of labels along some dimensions, in order, for `sel`."""
    labels = {dim: data[dim].values.tolist() for dim in dims}
    for chosen in itertools.product(*labels.values()):
        yield dict(zip(labels, chosen, strict=True))


def distinct(dims: Iterable[str], data: "xr.Dataset") -> list[tuple[dict[str, Label], Labels]]:
    """`points`, without the copies that a grid makes of whatever lacks one of its settings.

    Each comes with the labels to show. Those with no run at all are left out.
    """
    dims = list(dims)
    has_runs = was_run(data).any([dim for dim in data.ok.dims if dim not in dims]).transpose(*dims)
    lacking = {dim: _lacking(data, dim, dims) for dim in dims if "." in dim}
    found: dict[tuple[Label | None, ...], tuple[dict[str, Label], Labels]] = {}
    for point in itertools.compress(points(dims, data), has_runs.values.flat):
        shown = {
            dim: None if point.get(dim.split(".")[0]) in lacking.get(dim, ()) else x
            for dim, x in point.items()
        }
        found.setdefault(tuple(shown.values()), (point, shown))
    return list(found.values())


def _lacking(data: "xr.Dataset", dim: str, dims: list[str]) -> set[Label | None]:
    """The learners or environments that are the same all along a dimension, results and all.

    If `dims` does not tell them apart, None stands for all of them.
    """
    kind, name = dim.split(".", 1)
    names = ["environment"] if kind == "env" else [f"setting_{name}", name]
    setting = next((data[x] for x in names if x in data and dim in data[x].dims), None)
    if setting is None:
        return set()

    def is_same(array: "xr.DataArray") -> "xr.DataArray":
        first = array.isel({dim: 0}, drop=True)
        return (array == first) | (array.isnull() & first.isnull())

    finals = [final(data[x]) for x in MEASURES if x in data]
    tests = [is_same(x) for x in (setting, *finals)]
    if data.sizes[dim] == 1:
        tests.append(setting.isnull() | (setting == ""))
    owners = points([kind] if kind in dims else [], data)
    return {x.get(kind) for x in owners if all(test.sel(x).all() for test in tests)}


def label(point: Labels) -> str:
    """A point in words, such as "uccrl, scale = 0.5"."""
    return ", ".join(
        str(x) if dim in ("env", "agent") else f"{dim.split('.')[-1]} = {x}"
        for dim, x in point.items()
        if x is not None
    )
