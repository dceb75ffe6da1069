"""Facts about a sweep's Dataset that tables and pictures both need."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.sweeps.points import Label

if TYPE_CHECKING:
    import xarray as xr

MEASURES = ("regret", "pseudo_regret", "reward")
LENGTH_DIMS = ("steps", "total_episodes")


def check_results(data: object) -> None:
    import xarray as xr

    checks.instance("data", data, xr.Dataset, "sweep(...) or load(folder)")


def measure(data: "xr.Dataset") -> str:
    """The measure to show: regret if every point knows it, else reward."""
    if data.optimal_gain.notnull().all():
        return "regret"
    # A gain that changes with time shows only in the regret itself, which failed runs lack.
    has_regret = data.regret.notnull()
    return "regret" if has_regret.any() and (has_regret | ~data.ok).all() else "reward"


def shared_error(data: "xr.Dataset", of: str) -> "xr.DataArray":
    """A bound on the error of a measure that no number of seeds averages out."""
    # Each seed's sum is exact, and is rounded once.
    largest = abs(data[of]).fillna(0).max("seed")
    rounding = largest.copy(data=np.spacing(largest.values).astype(np.float64) / 2)
    return rounding if of == "reward" else rounding + _of_gain(data)


def _of_gain(data: "xr.Dataset") -> "xr.DataArray | int":
    error = data.get("regret_error")
    return 0 if error is None else error.isel(seed=0, drop=True, missing_dims="ignore")


def points(
    array: "xr.DataArray", but: tuple[str, ...] = ("seed", "step")
) -> Iterator[dict[str, Label]]:
    """The labels of each point, in order, for `sel`."""
    dims = [str(dim) for dim in array.dims if dim not in but]
    for labels in itertools.product(*(array[dim].values.tolist() for dim in dims)):
        yield dict(zip(dims, labels, strict=True))
