"""Pictures of a sweep."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uccrl_jax.experiments.statistics import LEVEL, mean_interval

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")


def plot(data: "xr.Dataset", ax: "Axes | None" = None) -> "Axes":
    """Draw mean regret with its 95% interval, or average reward where ρ* is unknown.

    Failed seeds are left out, and counted in the legend.
    """
    from matplotlib.ticker import EngFormatter

    ax = new_figure((6, 4)).add_subplot() if ax is None else ax
    data = data.expand_dims([name for name in ("agent", "seed") if name not in data.dims])
    has_regret = bool(data.regret.notnull().any())
    curves = data.regret if has_regret else data.reward / data.step
    x, unit = (data.episode, "Episode") if "episode" in data.coords else (data.step, "Step")
    lines, labels = [], []
    styles = zip(itertools.cycle(COLOURS), itertools.cycle(_DASHES))
    for i, (colour, dashes) in zip(range(data.sizes["agent"]), styles, strict=False):
        one = data.isel(agent=i)
        mean, low, high = mean_interval(curves.isel(agent=i).values[one.ok.values])
        lines += ax.plot(x, mean, color=colour, linestyle=dashes)
        ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        if has_regret and data.regret_error.any():
            for sign in (-1, 1):
                ax.plot(
                    x,
                    mean + sign * data.regret_error,
                    color=colour,
                    linewidth=0.6,
                    linestyle=":",
                )
        labels.append(as_text(f"{one.agent.item()} ({', '.join(notes(one))})"))
    if has_regret and data.regret_error.any():
        lines += ax.plot([], [], color="grey", linewidth=0.6, linestyle=":")
        labels.append("± the error of the optimal gain, times the step")
    ax.legend(lines, labels, frameon=False, fontsize="small")
    seeds = data.sizes["seed"]
    spread = f"mean of {seeds:,} seeds, with {LEVEL:.0%} intervals" if seeds > 1 else "one seed"
    ax.set_title(f"{as_text(data.attrs.get('env', ''))}\n{spread}", fontsize="medium", wrap=True)
    ax.set(xlabel=unit, ylabel="Regret" if has_regret else "Average reward")
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def new_figure(size: tuple[float, float]) -> "Figure":
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained")


def save_plot(data: "xr.Dataset", path: Path) -> None:
    """Write `plot` to a file, with no window and none of pyplot's global state."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    plot(data, figure.add_subplot())
    figure.savefig(path, dpi=200)


def notes(one: "xr.Dataset") -> list[str]:
    """What a reader must know to compare one learner's results with another's."""
    found = [one.notes.item()]
    if failed := int(np.sum(~one.ok.values)):
        found.append(f"{failed:,} failed seeds left out")
    return found


def as_text(text: str) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")
