"""Pictures of a sweep."""

import functools
import io
import itertools
import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uccrl_jax.analysis.datasets import LENGTH_DIMS, check_results, measure, points, shared_error
from uccrl_jax.analysis.outputs import write_outputs
from uccrl_jax.analysis.statistics import LEVEL, mean_interval
from uccrl_jax.engine.recording import spaced
from uccrl_jax.sweeps.points import Label

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", (0, (3, 1, 1, 1, 1, 1)))
MAX_LINES = len(COLOURS) * len(_DASHES)
MAX_PANELS = 16
MAX_MARKS = 1000
"""Of a curve. The intervals take some 200 kB for each, and the eye sees no more."""


def plot(data: "xr.Dataset", ax: "Axes | None" = None, *, log: bool = False) -> "Axes":
    """Draw each point's mean regret with its 95% interval, or average reward if ρ* is unknown.

    The interval allows for the error of ρ*. Failed seeds are left out, and counted in the legend.
    """
    from matplotlib.ticker import EngFormatter

    check_results(data)
    if "step" not in data.dims:
        raise ValueError("data has one step selected, so there is no curve to draw")
    data = data.expand_dims([name for name in ("agent", "seed") if name not in data.dims])
    if (count := data.ok.size // data.sizes["seed"]) > MAX_LINES:
        raise ValueError(
            f"{count} curves are over the limit of {MAX_LINES}: from Python, select some with "
            "data.sel"
        )
    data = data.isel(step=spaced(MAX_MARKS, data.sizes["step"]) - 1)
    ax = new_figure((6, 4)).add_subplot() if ax is None else ax
    is_regret, unit = measure(data) == "regret", "episode" if "episode" in data.coords else "t"
    lines, labels, has_error, has_positive = [], [], False, False
    for point, colour, dashes in zip(
        points(data.ok), itertools.cycle(COLOURS), itertools.cycle(_DASHES)
    ):
        one = data.sel(point)
        x, ok = one[unit].values, one.ok.values
        of, count = ("regret", 1) if is_regret else ("reward", x)
        sampling = mean_interval(one[of].values[ok] / count)
        mean, low, high = sampling.widened(shared_error(one, of).values / count)
        lines += ax.plot(x, mean, color=colour, linestyle=dashes)
        ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        has_positive |= bool((mean > 0).any())
        error = one.regret_error.values.ravel()
        if is_regret and error[-1] > 0.01 * abs(mean[-1]):  # else too close to see
            has_error = True
            for sign in (-1, 1):
                ax.plot(x, mean + sign * error, color=colour, linewidth=0.6, linestyle=":")
        failed = [f"{np.sum(~ok):,} failed seeds left out"] * (not ok.all())
        notes = ", ".join(filter(None, [one.notes.item(), *failed]))
        labels.append(as_text(label(point) + f" ({notes})" * bool(notes)))
    if has_error:
        lines += ax.plot([], [], color="grey", linewidth=0.6, linestyle=":")
        labels.append("± the error of the optimal gain, times the step")

    # Many entries would hide the curves, so they go underneath.
    legend = functools.partial(ax.legend, lines, labels, frameon=False, fontsize="small")
    if len(lines) > 4:
        legend(loc="upper center", bbox_to_anchor=(0.5, -0.15))
    else:
        legend()
    seeds, names = data.sizes["seed"], np.unique(data.environment)
    title = textwrap.wrap(as_text(names[0]), 70) if len(names) == 1 else []
    title.append(
        f"mean of {seeds:,} seeds, with {LEVEL:.0%} intervals" if seeds > 1 else "one seed"
    )
    ax.set_title("\n".join(title), fontsize="medium")
    per = "step" if unit == "t" else unit
    ax.set(xlabel=per.capitalize(), ylabel="Regret" if is_regret else f"Average reward per {per}")
    if log:
        if not data.ok.any():  # there is no curve to take limits from
            ax.set_xlim(1, 1 + int(data[unit].max()))
        ax.set(xscale="log", yscale="log" if is_regret and has_positive else "linear")
    else:
        ax.set_xlim(left=0)
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def save_plot(data: "xr.Dataset", *paths: Path, log: bool = False) -> None:
    """Write one panel for each environment, of the longest runs. It opens no window."""
    from matplotlib.figure import Figure

    data = data.sel({dim: data[dim].max() for dim in LENGTH_DIMS if dim in data.dims})
    panels = list(points(data.environment))
    if len(panels) > MAX_PANELS:
        raise ValueError(
            f"{len(panels)} environments are over the limit of {MAX_PANELS}: plot some from Python"
        )
    columns, curves = min(len(panels), 2), data.ok.size // data.sizes["seed"] // len(panels)
    rows, height = math.ceil(len(panels) / columns), 4 + 0.2 * curves * (curves > 3)
    figure = Figure(figsize=(6 * columns, height * rows), layout="constrained")
    for i, panel in enumerate(panels):
        ax = plot(data.sel(panel), figure.add_subplot(rows, columns, i + 1), log=log)
        if panel:
            ax.set_title(f"{as_text(label(panel))}\n{ax.get_title()}", fontsize="medium")
    write_outputs({path: rendered(figure, path) for path in paths})


def rendered(figure: "Figure", path: Path) -> bytes:
    """In the format that the path's suffix names."""
    from matplotlib import rc_context

    with rc_context({"pdf.fonttype": 42}):  # publishers refuse matplotlib's default Type 3 fonts
        figure.savefig(contents := io.BytesIO(), format=path.suffix[1:], dpi=300)
    return contents.getvalue()


def new_figure(size: tuple[float, float]) -> "Figure":
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained")


def label(point: dict[str, Label]) -> str:
    return ", ".join(
        str(x) if dim in ("env", "agent") else f"{dim.split('.')[-1]} = {x}"
        for dim, x in point.items()
    )


def as_text(text: str) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")
