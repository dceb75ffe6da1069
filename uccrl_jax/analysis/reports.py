"""Tables of a sweep's final results. Each counts the failed seeds that it leaves out."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uccrl_jax.analysis.datasets import (
    RETURNS,
    check_results,
    distinct,
    has_failed,
    measure,
    point_dims,
    shared_error,
    unknown,
    uses_gain,
)
from uccrl_jax.analysis.statistics import Interval, mean_interval, slope_interval
from uccrl_jax.core import checks
from uccrl_jax.sweeps.store.layout import LENGTH_DIMS

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

QUANTILES = {"min": 0, "q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95, "max": 1}
FEWEST_LENGTHS = 4


class _Finals(NamedTuple):
    values: "xr.DataArray"
    ok: "xr.DataArray"
    failed: "xr.DataArray"  # a run that is neither was never made
    error: "xr.DataArray"  # that all the seeds of a point share
    is_estimated: "xr.DataArray | None" = None  # whether that is unproved; None if it never is


def report(data: "xr.Dataset", of: str | None = None) -> "pd.DataFrame":
    """Tabulate each point's final values: their mean over seeds, its 95% interval, and quantiles.

    A point is one learner, environment and length of run. A learner or environment that lacks a
    setting of the grid has one row, with None for that setting, and a point that was never run has
    no row. After the point's labels come these columns.

    | Column | Meaning |
    |---|---|
    | `setting` | The setting that `tune` chose, if the data comes from there. |
    | `of` | The measure. |
    | `seeds`, `failed` | How many seeds were used, and how many were left out, with a warning. |
    | `mean`, `low`, `high` | The mean, and the ends of its interval. |
    | `min`, `q05`, `q25`, `median`, `q75`, `q95`, `max` | The quantiles over seeds. |
    | `error` | A bound on what rounding and the error of the optimal gain ρ* add to every seed. |
    | `is_error_estimated` | Whether that bound is only an estimate. It is absent if none is. |

    The interval is a studentised bootstrap interval for 8 to 5,000 seeds, and otherwise Student's.
    It is then widened by `error` on each side. A mean of returns is NaN unless every seed has one.

    Args:
        data: what `sweep`, `load`, `merge` or `tune` returns, or a selection from it.
        of: the measure: `"regret"`, `"pseudo_regret"` or `"reward"`; `"gap_regret"`, if the sweep
            asked for it; or `"recent_return"` or `"best_return"`, for tasks that end and problems
            with a horizon. The default is `"regret"` if every environment has a ρ*. Failing that,
            it is `"recent_return"` for tasks that end, provided that every run has finished an
            episode, and otherwise `"reward"`. Folders of version 0.1.0 have no returns.

    Returns:
        A `pandas.DataFrame` with a row for each point.
    """

    def row(values: np.ndarray, error: np.ndarray) -> dict[str, float]:
        quantiles = np.quantile(values if len(values) else [np.nan], list(QUANTILES.values()))
        interval = _interval("mean", mean_interval(values).widened(error))
        return interval | dict(zip(QUANTILES, quantiles, strict=True)) | {"error": float(error)}

    finals = _finals(data, of)
    return _tabulate(data, finals, row, data.data_vars.get("setting"))


def compare(data: "xr.Dataset", a: str, b: str, of: str | None = None) -> "pd.DataFrame":
    """Tabulate the mean of one learner's final value minus another's, paired by seed.

    Each row has its labels, `of`, `seeds` and `failed` as in `report`, and then the `difference`,
    with a 95% interval from `low` to `high`. A seed is left out if it failed for either learner.
    Both learners have the same optimal gain, so its error cancels.

    Args:
        data: what `sweep`, `load`, `merge` or `tune` returns.
        a: the label of the first learner.
        b: the label of the learner whose value is subtracted.
        of: the measure, as in `report`. A negative difference favours `a` if this is a regret, and
            favours `b` otherwise.

    Returns:
        A `pandas.DataFrame` with a row for each environment and combination of the grid's values.
    """
    check_results(data)
    finals = _finals(data.drop_vars(["regret_error", "is_error_estimated"], errors="ignore"), of)
    if "agent" not in data.dims:
        raise ValueError("data has one learner selected, so there is none to compare it with")
    labels = data.agent.values.tolist()
    a, b = (checks.choice("agent", str(label), labels) for label in (a, b))
    first, second = (
        _Finals(*(x.sel(agent=label, drop=True) for x in finals[:4])) for label in (a, b)
    )
    difference = (first.values - second.values).rename(finals.values.name)
    ok = first.ok & second.ok
    failed = (first.ok | first.failed) & (second.ok | second.failed) & ~ok
    return _tabulate(
        data.sel(agent=list({a, b})),
        _Finals(difference, ok, failed, first.error + second.error),
        lambda x, error: _interval("difference", mean_interval(x).widened(error)),
    )


def exponents(data: "xr.Dataset") -> "pd.DataFrame":
    """Estimate the exponent with which final pseudo-regret grows in the length of the run, T.

    The exponent is the least-squares slope of the logarithm of the mean pseudo-regret on log T,
    over separate runs of each length. The slope of one run's curve is another quantity, since a
    learner's defaults, such as its number of cells, depend on T.

    Each learner and environment has a row whose `fit` is `"all"`, for all the lengths, and then one
    whose `fit` is `"local"` for each neighbouring pair. A row has its labels, `of`, `seeds` and
    `failed` as in `report`, the lengths `from` and `to`, and the `exponent`, with a 95% interval
    from `low` to `high`. A seed is left out if it failed at any length. The interval is unbounded
    if the error of the optimal gain could take a mean to 0.

    Args:
        data: a sweep whose grid has four or more values of `"steps"` or `"episodes"`.

    Returns:
        A `pandas.DataFrame`.
    """
    import pandas as pd

    check_results(data)
    dim = next((name for name in LENGTH_DIMS if data.sizes.get(name, 0) >= FEWEST_LENGTHS), None)
    if dim is None:
        raise ValueError(
            f'exponents need a sweep with {FEWEST_LENGTHS} or more values of "steps" in its grid'
        )
    finals = _finals(data.sortby(dim), "pseudo_regret")
    finals = finals._replace(
        values=finals.values.transpose(..., "seed", dim),
        ok=finals.ok.all(dim),
        failed=finals.failed.any(dim),
    )
    lengths = finals.values[dim].values
    frames = []
    for fit, chosen in [
        ("all", slice(None)),
        *(("local", slice(i, i + 2)) for i in range(len(lengths) - 1)),
    ]:

        def row(
            x: np.ndarray, error: np.ndarray, fit: str = fit, chosen: slice = chosen
        ) -> dict[str, object]:
            span = {"fit": fit, "from": lengths[chosen][0], "to": lengths[chosen][-1]}
            return span | _interval(
                "exponent", slope_interval(lengths[chosen], x[:, chosen], error[chosen])
            )

        frames.append(_tabulate(data, finals, row))
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)


def as_csv(frame: "pd.DataFrame") -> bytes:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""
    safe = frame.map(
        lambda x: (
            f"'{x}" if isinstance(x, str) and x.lstrip().startswith(("=", "+", "-", "@")) else x
        )
    )
    return safe.to_csv(index=False, lineterminator="\n").encode()


def _finals(data: "xr.Dataset", of: str | None) -> _Finals:
    check_results(data)
    of = measure(data, of)
    data = data if "seed" in data.dims else data.expand_dims("seed")
    data = data.isel(step=-1) if "step" in data.dims else data
    values = data[of].astype(np.float64)
    if data.ok.any() and values.isnull().all():
        raise unknown(of)
    if of in RETURNS and (lacking := int((data.ok & values.isnull()).sum())):
        message = f"{lacking:,} runs have no {of}, so their points have no mean"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    if (failed := has_failed(data)).any():
        warnings.warn(
            "failed seeds are left out, and counted in `failed`", RuntimeWarning, stacklevel=3
        )
    is_estimated = data.get("is_error_estimated") if uses_gain(of) else None
    return _Finals(values, data.ok, failed, shared_error(data, of), is_estimated)


def _tabulate(
    data: "xr.Dataset",
    finals: _Finals,
    row: Callable[[np.ndarray, np.ndarray], Mapping[str, object]],
    setting: "xr.DataArray | None" = None,
) -> "pd.DataFrame":
    """A row for each point of `finals` that was run."""
    (values, ok, failed, errors, is_estimated), rows = finals, []
    dims = [dim for dim in point_dims(data) if dim in ok.dims]
    for point, shown in distinct(dims, data):
        kept, failures = ok.sel(point).values, int(failed.sel(point).sum())
        if not (kept.any() or failures):
            continue
        chosen = {} if setting is None else {"setting": setting.sel(point).item()}
        counts = {"of": values.name, "seeds": int(kept.sum()), "failed": failures}
        found = row(values.sel(point).values[kept], errors.sel(point).values)
        rows.append({**shown, **chosen, **counts, **found})
        if is_estimated is not None:
            own = is_estimated.sel({dim: point[dim] for dim in point if dim in is_estimated.dims})
            rows[-1]["is_error_estimated"] = bool(own.any())
    return as_frame(rows, dims)


def as_frame(rows: Sequence[Mapping[str, object]], dims: list[str]) -> "pd.DataFrame":
    """A table of rows that have a label for each of some dimensions."""
    import pandas as pd

    # Beside a None, pandas would turn 8 cells into 8.0.
    with_gaps = [dim for dim in dims if any(x[dim] is None for x in rows)]
    return pd.DataFrame(rows).assign(
        **{dim: pd.Series([x[dim] for x in rows], dtype=object) for dim in with_gaps}
    )


def _interval(name: str, interval: Interval) -> dict[str, float]:
    return dict(zip((name, "low", "high"), map(float, interval), strict=True))
