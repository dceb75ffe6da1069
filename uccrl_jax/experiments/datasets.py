"""What tables and pictures both need to know of a sweep's Dataset."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from uccrl_jax.core import checks

if TYPE_CHECKING:
    import xarray as xr

MEASURES = ("regret", "pseudo_regret", "reward")
LENGTH_DIMS = ("steps", "total_episodes")


def check_results(data: Any) -> None:
    import xarray as xr

    checks.instance("data", data, xr.Dataset, "sweep(...) or load(folder)")


def measure(data: "xr.Dataset") -> str:
    """What results are shown as: regret if every point knows it, else reward."""
    return "regret" if data.optimal_gain.notnull().all() else "reward"


def points(array: Any, but: tuple[str, ...] = ("seed", "step")) -> Iterator[dict[str, Any]]:
    """The labels of each point, in order, for `sel`."""
    dims = [dim for dim in array.dims if dim not in but]
    for labels in itertools.product(*(array[dim].values.tolist() for dim in dims)):
        yield dict(zip(dims, labels, strict=True))
