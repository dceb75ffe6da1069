"""A figure as numbers, from which both its picture and its table are made."""

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from uccrl_jax.analysis.layout import keep_tick_sizes
from uccrl_jax.analysis.legends import COLOURS
from uccrl_jax.analysis.outputs import write_outputs
from uccrl_jax.analysis.plots import rendered
from uccrl_jax.analysis.reports import as_csv
from uccrl_jax.analysis.statistics import Interval

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.typing import RcKeyType

Column: TypeAlias = np.ndarray | Sequence[float]

WIDTH = 3.5
"""Inches: one column of a paper."""

QUICK_NOTICE = "Small version (--quick). Do not cite its numbers."
_MARKERS = "osD^vPX"
STYLE: "dict[RcKeyType, object]" = {
    "font.size": 7,
    "axes.titlesize": 7.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": 6.5,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 2.8,
    "text.usetex": False,  # the captions have Greek letters and per cent signs
}


class Curve(NamedTuple):
    label: str
    x: Column
    y: Column | Interval
    style: int  # picks the colour, and a marker that says the same without colour
    dashes: str = "-"


class Map(NamedTuple):
    label: str
    x: Column
    y: Column
    value: Column


class Panel(NamedTuple):
    title: str
    xlabel: str
    ylabel: str
    series: list[Curve] | list[Map]
    log: str = ""  # the logarithmic axes: "x", "y" or "xy"
    ticks: list[int] | None = None  # along x, in place of the usual ones


class Chart(NamedTuple):
    caption: str  # the seeds, intervals and confidence mode
    panels: list[Panel]


def power(count: int) -> str:
    """10^k, set as mathematics."""
    return f"$10^{{{round(np.log10(count))}}}$"


def paths_of(stem: Path) -> list[Path]:
    return [stem.with_suffix(suffix) for suffix in (".png", ".pdf", ".csv")]


def save(chart: Chart, stem: Path, quick: bool) -> list[Path]:
    paths, figure = paths_of(stem), draw(chart, quick)
    pictures = {path: rendered(figure, path) for path in paths[:2]}
    write_outputs(pictures | {paths[2]: as_csv(table(chart))})
    return paths


def table(chart: Chart) -> "pd.DataFrame":
    import pandas as pd

    def columns(series: Curve | Map) -> dict[str, Column]:
        if isinstance(series, Map):
            return {"y": series.y, "value": series.value}
        if isinstance(series.y, Interval):
            return dict(zip(("y", "low", "high"), series.y, strict=True))
        return {"y": series.y}

    return pd.concat(
        pd.DataFrame(
            {"panel": panel.title, "series": series.label, "x": series.x} | columns(series)
        )
        for panel in chart.panels
        for series in panel.series
    )


def draw(
    chart: Chart, quick: bool, new: Callable[[tuple[float, float]], "Figure"] | None = None
) -> "Figure":
    """`new` makes a figure of some size. By default it is one that pyplot does not know of."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    caption = textwrap.wrap(chart.caption, 72)
    legend_rows = sum(len(panel.series) for panel in chart.panels) / 2
    height = 2.1 * len(chart.panels) + 0.12 * (len(caption) + legend_rows)
    figure = new((WIDTH, height)) if new else Figure((WIDTH, height), layout="constrained")
    with rc_context(STYLE):
        for ax, panel in zip(
            figure.subplots(len(chart.panels), squeeze=False)[:, 0], chart.panels, strict=True
        ):
            _draw_panel(ax, panel)
        figure.supxlabel("\n".join(caption), fontsize=6)
        if quick:
            figure.suptitle(QUICK_NOTICE, color=COLOURS[1], fontsize=7.5, fontweight="bold")
        keep_tick_sizes(figure)
    return figure


def _draw_panel(ax: "Axes", panel: Panel) -> None:
    ax.set(title=panel.title, xlabel=panel.xlabel, ylabel=panel.ylabel)
    ax.set(**{f"{axis}scale": "log" for axis in panel.log})
    if panel.ticks:
        ax.set_xticks(panel.ticks, list(map(str, panel.ticks)))
        ax.set_xticks([], minor=True)
    for series in panel.series:
        if isinstance(series, Map):
            dots = ax.scatter(series.x, series.y, 22, series.value, norm="log", linewidths=0)
            bar = ax.figure.colorbar(dots, label=series.label, location="bottom", aspect=50)
            bar.minorticks_off()
            ax.set_aspect("equal")
            return
        colour = COLOURS[series.style]
        ax.plot(
            series.x,
            series.y.estimate if isinstance(series.y, Interval) else series.y,
            series.dashes,
            color=colour,
            marker="" if series.dashes == ":" else _MARKERS[series.style],
            markevery=None if len(series.x) < 20 else (0.015 * series.style, 0.12),
            markerfacecolor=colour if series.dashes == "-" else "white",
            label=series.label,
        )
        if isinstance(series.y, Interval):
            # Only lines set the limits: a band may reach 0, or far past one outlying seed.
            limits = ax.dataLim.frozen()
            ax.fill_between(
                series.x, series.y.low, series.y.high, color=colour, alpha=0.2, linewidth=0
            )
            ax.dataLim = limits
    # Underneath, where it hides no curve.
    ax.legend(
        loc="upper center", bbox_to_anchor=(0.45, -0.3), ncols=2, columnspacing=1, borderaxespad=0
    )
