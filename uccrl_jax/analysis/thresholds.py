"""How soon the mean return of the last 20 episodes reaches a threshold."""

import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np

from uccrl_jax.analysis.datasets import distinct, has_failed, measure, point_dims, was_run, whole
from uccrl_jax.analysis.reports import as_frame
from uccrl_jax.analysis.statistics import median_interval
from uccrl_jax.core import checks
from uccrl_jax.engine.state import Result

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Threshold: TypeAlias = float | Mapping[Any, float]
"""A return, or one for each label of `env`."""


@overload
def first_reached(data: Result, threshold: float) -> np.ndarray: ...
@overload
def first_reached(data: "xr.Dataset", threshold: Threshold) -> "xr.DataArray": ...
def first_reached(data: "Result | xr.Dataset", threshold: Threshold) -> "np.ndarray | xr.DataArray":
    """Find how many steps each run took until 20 episodes in a row averaged a given return.

    No episode is missed, but the answer is rounded up to the next recorded step. So
    `record=range(50, 30_001, 50)` gives it to within 50 steps. It is infinite for a run that ended
    or failed first, and NaN for one whose returns are unknown.

    Args:
        data: a sweep's Dataset, or a `Result`, which may be a batch. The task must end or have a
            horizon.
        threshold: the mean return to reach or exceed. For a sweep it may be a dict by the labels of
            `env`.

    Returns:
        An `xarray.DataArray` by point and seed, or for a `Result` an array of the batch's shape.
    """
    if isinstance(data, Result):
        if data.best_return is None or data.finished_episodes is None:
            raise ValueError("this run has no returns: only a task that ends has them")
        is_reached = np.asarray(data.best_return) >= _number(threshold)
        is_unknown = np.asarray(data.ok) & (np.asarray(data.finished_episodes)[..., -1] < 0)
        return np.where(is_unknown, math.nan, np.where(is_reached, data.step, math.inf).min(-1))

    measure(whole(data), "best_return")
    if "step" not in data.dims:
        raise ValueError("data has one step selected, so it cannot show when a return was reached")
    is_met = data.best_return >= _by_env(data, threshold)
    steps = data.t.where(is_met, math.inf).min("step").transpose(*data.ok.dims)
    is_known = has_failed(data) | (data.finished_episodes.isel(step=-1, drop=True) >= 0)
    return steps.where(is_known).rename("first_reached")


def steps_to_reach(data: "xr.Dataset", threshold: Threshold) -> "pd.DataFrame":
    """Tabulate the median over seeds of `first_reached`, with its 95% interval.

    Each row has a point's labels, the number of `seeds`, how many of them `failed`, how many
    `reached` the threshold, and the `median`, with an interval from `low` to `high`. A seed that
    never reached the threshold, or failed first, counts as slower than all that did. So the median
    is infinite unless more than half of the seeds reached it. The interval lies between two of the
    seeds' own values, assumes nothing about their distribution, and is NaN with fewer than six
    seeds. Runs whose returns are unknown are left out, with a warning.

    Args:
        data: what `sweep`, `load`, `merge` or `tune` returns.
        threshold: the mean return of 20 episodes in a row to reach, or a dict of them by the labels
            of `env`.

    Returns:
        A `pandas.DataFrame` with a row for each point.
    """
    data = whole(data)
    steps, rows = first_reached(data, threshold), []
    if (unknown := was_run(data) & steps.isnull()).any():
        warnings.warn(
            f"{int(unknown.sum()):,} runs have no returns, and are left out",
            RuntimeWarning,
            stacklevel=2,
        )
    for point, shown in distinct(point_dims(data), data):
        found = steps.sel(point).dropna("seed").values
        counts = {"seeds": len(found), "failed": int(has_failed(data).sel(point).sum())}
        counts["reached"] = int(np.isfinite(found).sum())
        interval = zip(("median", "low", "high"), map(float, median_interval(found)), strict=True)
        rows.append({**shown, **counts, **dict(interval)})
    return as_frame(rows, point_dims(data))


def _number(threshold: Any) -> np.float32:
    """Rounded as the returns are, so that a return equal to it reaches it."""
    return np.float32(checks.constant("threshold", threshold))


def _by_env(data: "xr.Dataset", threshold: Threshold) -> "np.float32 | xr.DataArray":
    if not isinstance(threshold, Mapping):
        return _number(threshold)
    if "env" not in data.coords:
        raise ValueError("threshold is by environment, but the data has only one: give a number")
    labels = np.ravel(data.env).tolist()
    if absent := [label for label in labels if label not in threshold]:
        raise ValueError(f"threshold has nothing for the environment {absent[0]!r}")
    return data.env.copy(data=np.reshape([_number(threshold[x]) for x in labels], data.env.shape))
