"""Progress and tables."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from uccrl_jax.analysis import reports
from uccrl_jax.analysis.statistics import LEVEL
from uccrl_jax.sweeps.progress import progress_bar
from uccrl_jax.sweeps.store.table import has_missing

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_ESTIMATED = (
    "Where is_error_estimated is True, the error of the optimal gain is estimated and not proved. "
    "The interval allows for that estimate."
)


@contextlib.contextmanager
def resumable_work(folder: Path) -> Iterator[Callable[[int, int], None]]:
    """Yields a `progress` for `sweep`. After Ctrl-C or SIGTERM, it says how to go on."""
    try:
        with progress_bar() as progress:
            yield progress
    except (KeyboardInterrupt, SystemExit) as stop:
        typer.echo(f"Stopped. The work so far is in {folder}: the same command goes on.", err=True)
        raise SystemExit(getattr(stop, "code", 130)) from None


def show(frame: "pd.DataFrame", title: str) -> None:
    """Print a table whole, however narrow the terminal: a cut number would be a wrong one."""
    table = Table(box=box.SIMPLE_HEAD)
    for name, column in frame.items():
        table.add_column(Text(str(name)), justify="right" if column.dtype.kind in "if" else "left")
    # A grid's values are labels, and rounding would make two of them read the same.
    formats = [_label if "." in str(name) else _cell for name in frame.columns]
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(text(value)) for text, value in zip(formats, row, strict=True)))
    console = Console(width=10_000)
    console.print(Text(title))
    console.print(table)
    if "is_error_estimated" in frame and frame.is_error_estimated.any():
        console.print(Text(_ESTIMATED))


def show_summary(data: "xr.Dataset") -> None:
    frame, measure = reports.report(data), reports.measure(data)
    lengths = (
        data.t.isel(step=-1).broadcast_like(data.notes).transpose(*data.notes.dims).values.ravel()
    )
    summary = frame[[*data.notes.dims, *["failed"] * bool(frame.failed.any())]].copy()
    summary[f"Mean {measure}"] = frame["mean"]
    summary[f"{LEVEL:.0%} interval"] = [
        "-" if np.isnan(a) else f"{_cell(a)} to {_cell(b)}"
        for a, b in zip(frame.low, frame.high, strict=True)
    ]
    if "is_error_estimated" in frame:
        summary["is_error_estimated"] = frame.is_error_estimated
    runs = (~data.missing).sum("seed").values.ravel() if has_missing(data) else data.sizes["seed"]
    if has_missing(data):
        summary["failed"] -= (missing := data.sizes["seed"] - runs)
        summary.insert(data.notes.ndim, "missing", missing)
    with np.errstate(invalid="ignore"):  # a point with no run took no time
        summary["Steps a second"] = np.rint(runs * lengths / np.atleast_1d(data.attrs["seconds"]))
    summary["Device"], summary["Settings"] = data.attrs["device"], data.notes.values.ravel()
    title = [*np.unique(data.environment), f"Seeds: {data.sizes['seed']:,}"]
    show(summary, "\n".join(title + [f"Steps: {lengths[0]:,}"] * (len(set(lengths)) == 1)))


def _label(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _cell(value: str | float) -> str:
    if isinstance(value, str | bool):
        return str(value)
    if np.isnan(value):
        return "-"
    return f"{value:z,.0f}" if abs(value) >= 1000 else f"{value:z.4g}"
