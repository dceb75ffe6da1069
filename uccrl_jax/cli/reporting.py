"""The tables that `uccrl run` and `uccrl report` print."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from uccrl_jax.analysis import datasets, reports
from uccrl_jax.analysis.markup import as_typed
from uccrl_jax.analysis.ranking import rank
from uccrl_jax.analysis.statistics import LEVEL
from uccrl_jax.analysis.thresholds import steps_to_reach
from uccrl_jax.cli import arguments
from uccrl_jax.engine.returns import RECENT
from uccrl_jax.sweeps.store.layout import LENGTH_DIMS

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Tables: TypeAlias = dict[str, tuple[str, "pd.DataFrame"]]
"""Titles and tables, by the names of their files."""

_INTERVAL = f"From low to high is a {LEVEL:.0%} interval of"
_ESTIMATED = (
    "Where is_error_estimated is True, the error of the optimal gain is estimated and not proved. "
    "The interval allows for that estimate."
)
_TOLD_SPAN = '"told the span": the environment gave the learner a bound on the span of the bias.'


def statistics(data: "xr.Dataset", of: str | None, against: str | None) -> Tables:
    """Final values, and where the sweep allows them, differences and exponents."""
    import pandas as pd

    labels = data.agent.values.tolist()
    base = labels[0] if against is None else arguments.match("learner", against, labels)
    title = f"Final values over seeds. {_INTERVAL} the mean"
    found = {"summary": (title, reports.report(data, of))}
    if len(labels) > 1:
        paired = {x: reports.compare(data, x, base, of) for x in labels if x != base}
        joined = pd.concat(paired, names=["agent"]).reset_index("agent")
        joined.insert(1, "less", base)
        found["differences"] = f"Each learner minus {base}, paired by seed", joined
    lengths = max(data.sizes.get(dim, 0) for dim in LENGTH_DIMS)
    if lengths >= reports.FEWEST_LENGTHS and data.pseudo_regret.notnull().any():
        title = "The exponent with which final pseudo-regret grows in the length of the run"
        found["exponents"] = title, reports.exponents(data)
    return found


def ranking(data: "xr.Dataset", of: str | None, references: list[str]) -> Tables:
    learners = datasets.distinct(datasets.dims_of(data, "agent"), data)
    labels = [datasets.label(shown) for _, shown in learners]
    ends = [arguments.match("learner", text, labels) for text in references]
    found = rank(data, of, reference=ends[0] if len(ends) == 1 else ends or None)
    title = f"Ranking by the interquartile mean (iqm) of the scores. {_INTERVAL} it"
    return {
        "ranking": (title, found.overall),
        "chances": ("The chance that a run of one learner beats a run of another", found.pairs),
        "scores": ("Mean normalised score in each environment; higher is better", found.scores),
    }


def reaching(data: "xr.Dataset", threshold: float) -> Tables:
    title = f"Median steps until the mean return of {RECENT} episodes reaches {threshold:g}"
    return {"reaching": (f"{title}, with {LEVEL:.0%} intervals", steps_to_reach(data, threshold))}


def show(frame: "pd.DataFrame", title: str) -> None:
    """Print a table whole, however narrow the terminal: a cut number would be a wrong one."""
    frame = frame.map(lambda x: "-" if x is None else x)  # a setting that a point lacks
    table = Table(box=box.SIMPLE_HEAD)
    for name, column in frame.items():
        table.add_column(Text(str(name)), justify="right" if column.dtype.kind in "if" else "left")
    # A grid's values are labels, and rounding would make two of them read the same.
    formats = [as_typed if "." in str(name) else _cell for name in frame.columns]
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(text(value)) for text, value in zip(formats, row, strict=True)))
    _print(title)
    _print(table)
    if "is_error_estimated" in frame and frame.is_error_estimated.any():
        _print(_ESTIMATED)


def _print(shown: str | Table) -> None:
    Console(width=10_000).print(Text(shown) if isinstance(shown, str) else shown)


def asked_for(data: "xr.Dataset") -> str | None:
    """The measure that `uccrl run` shows: gap regret if every run has it, or else the usual one."""
    return "gap_regret" if datasets.has_final_values(data, "gap_regret") else usual_measure(data)


def usual_measure(data: "xr.Dataset") -> str | None:
    """The default measure if it is a return, after which pictures are then named.

    None lets each panel of a plot show regret or reward, as its own environment allows.
    """
    return of if (of := datasets.measure(data)) in datasets.RETURNS else None


def show_summary(data: "xr.Dataset") -> None:
    """Print the table that ends `uccrl run`: each point's final mean, and how fast it ran."""
    of = datasets.measure(data, asked_for(data))
    frame, dims = reports.report(data, of), datasets.point_dims(data)
    runs = datasets.was_run(data).sum("seed")
    lengths = data.t.isel(step=-1, drop=True).broadcast_like(runs)
    seconds = runs.copy(data=np.reshape(data.attrs["seconds"], runs.shape))
    rows = [point for point, _ in datasets.distinct(dims, data)]

    def column(array: "xr.DataArray") -> list[object]:
        return [array.sel(point).item() for point in rows]

    frame["missing"] = data.sizes["seed"] - frame.seeds - frame.failed
    summary = frame[[*dims, *(x for x in ("missing", "failed") if frame[x].any())]].copy()
    names = {"recent_return": f"return, last {RECENT} episodes", "reward": "total reward"}
    summary[f"Mean {names.get(of, datasets.in_words(of))}"] = frame["mean"]
    summary[f"{LEVEL:.0%} interval"] = [
        "-" if np.isnan(a) else f"{_cell(a)} to {_cell(b)}"
        for a, b in zip(frame.low, frame.high, strict=True)
    ]
    if "is_error_estimated" in frame:
        summary["is_error_estimated"] = frame.is_error_estimated
    summary["Steps per second"] = column((runs * lengths / seconds).round())
    summary["Device"], summary["Notes"] = data.attrs["device"], column(data.notes)
    title = [*np.unique(data.environment), f"Seeds: {data.sizes['seed']:,}"]
    ends = np.unique(lengths)
    show(summary, "\n".join(title + [f"Steps per run: {ends[0]:,}"] * (len(ends) == 1)))
    if "told_span" in data and (data.told_span == 1).any():
        _print(_TOLD_SPAN)


def _cell(value: str | float) -> str:
    if isinstance(value, str | bool):
        return str(value)
    if np.isnan(value):
        return "-"
    return f"{value:z,.0f}" if abs(value) >= 1000 else f"{value:z.4g}"
