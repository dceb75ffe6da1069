"""Pictures of a sweep."""

import io
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from uccrl_jax.analysis import layout, legends
from uccrl_jax.analysis.datasets import (
    REGRETS,
    RETURNS,
    check_known,
    dims_of,
    distinct,
    gain_error,
    has_failed,
    in_words,
    label,
    longest,
    measure,
    point_dims,
    shared_error,
    was_run,
    whole,
)
from uccrl_jax.analysis.legends import COLOURS, DASHES
from uccrl_jax.analysis.markup import for_matplotlib
from uccrl_jax.analysis.outputs import write_outputs
from uccrl_jax.analysis.statistics import LEVEL, mean_interval
from uccrl_jax.core import checks
from uccrl_jax.engine.recording import spaced
from uccrl_jax.engine.returns import RECENT
from uccrl_jax.sweeps.points import Label

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend
    from matplotlib.lines import Line2D
    from matplotlib.typing import ColorType

MAX_LINES = len(COLOURS) * len(DASHES)
MAX_PANELS = MAX_LINES
MAX_DRAWN_STEPS = 1000
"""The most recorded steps in a curve. Each takes some 200 kB to resample, and more do not show."""

_ERROR_STYLE: dict[str, Any] = {"linewidth": 0.6, "linestyle": ":", "marker": ""}


def plot(
    data: "xr.Dataset",
    ax: "Axes | Iterable[Axes] | None" = None,
    *,
    of: str | None = None,
    log: bool = False,
    width: float | None = None,
    colors: "Mapping[str, ColorType] | None" = None,
    notes: bool = True,
    math: bool = False,
) -> "Axes":
    r"""Draw each learner's mean curve with its 95% interval, in a panel for each environment.

    The intervals are those of `report`, and so allow for the error of the optimal gain. Failed
    seeds are left out. There may be 28 panels of 28 curves, and each curve goes through at most
    1,000 of the recorded steps.

    The plot follows matplotlib's `rcParams`, `text.usetex` included. Where those are at their
    defaults, it uses Okabe and Ito's colours, a smaller legend, and an 8-point font in a figure
    less than 5 inches wide.

    Args:
        data: what `sweep`, `load`, `merge` or `tune` returns, or a selection from it.
        ax: your own Axes, one for each environment. A single one gets all the curves. In a figure
            with `layout="constrained"`, room is made for the legend. By default a new figure is
            made.
        of: the measure, as in `report`, except that each panel chooses its own default. Reward is
            drawn as an average per step, or with a horizon per episode. A curve of returns begins
            once every seed has a value.
        log: use logarithmic axes. The axis of reward or returns stays linear, and so does that of
            regret if no mean is above 0.
        width: the width of a new figure in inches, from 2 to 100; 3.25 is one column of a paper.
            The default is that of `rcParams["figure.figsize"]`. Titles and the legend are wrapped
            to it, and the height is what they need. Nothing is wrapped again if the figure is
            resized later. It cannot be given with `ax`.
        colors: colours by the label of a learner or of a curve, as in `{"UCCRL": "tab:red"}`. The
            dict may have other figures' labels too.
        notes: show each learner's notes, such as its cells, and the number of seeds and the error
            of the optimal gain. A note that is true in only some panels names them. Failed seeds
            are counted in the notes, or without them in a warning.
        math: set the parts of labels between two dollar signs as mathematics, as in
            `r"$\epsilon$-greedy"`.

    Returns:
        The matplotlib Axes of the first panel, whose `figure` is the whole picture.
    """
    from matplotlib.axes import Axes

    has_panels = not isinstance(ax, Axes)
    contents = _contents(data, of, colors, has_panels, log=log, notes=notes, math=math)
    if ax is None:
        return _fill(new_figure(_size(width)), contents)
    if width is not None:
        raise ValueError("width is for a new figure, so it cannot be given with ax")
    axes = _given_axes(ax, len(contents.panels))
    _draw(axes, contents, is_grid=False)
    return axes[0]


def save_plot(
    data: "xr.Dataset",
    *paths: Path,
    of: str | None = None,
    log: bool = False,
    width: float | None = None,
    notes: bool = True,
    math: bool = False,
) -> None:
    """Write a plot of the longest runs. It opens no window."""
    from matplotlib.figure import Figure

    contents = _contents(longest(data), of, None, True, log=log, notes=notes, math=math)
    _fill(figure := Figure(_size(width), layout="constrained"), contents)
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


class _Contents(NamedTuple):
    """The panels and curves of a plot, and how to draw them."""

    panels: list[tuple["xr.Dataset", str, str]]  # each one's results, label and measure
    curves: list[tuple[dict[str, Label], str, dict[str, Any]]]  # each one's point, label and style
    log: bool
    notes: bool
    math: bool


def _contents(
    data: "xr.Dataset",
    of: str | None,
    colors: "Mapping[str, ColorType] | None",
    has_panels: bool,
    **flags: bool,
) -> _Contents:
    """Work out what to draw. Bad input is rejected here, before there is a figure."""
    data = whole(data)
    if "step" not in data.dims:
        raise ValueError("data has one step selected, so there is no curve to draw")
    # One learner may finish no episode. The others are drawn, and the legend says so.
    if of is not None and not (measure(data, of) in RETURNS and data[of].notnull().any()):
        check_known(data, of)
    data = data.isel(step=spaced(MAX_DRAWN_STEPS, data.sizes["step"]) - 1)
    by_panel = dims_of(data, "env") if has_panels else []
    envs = distinct(by_panel, data)
    curves = distinct([dim for dim in point_dims(data) if dim not in by_panel], data)
    _check_count(len(envs), "environments", MAX_PANELS)
    _check_count(len(curves), "curves", MAX_LINES)
    names = [_names(data.agent.sel(agent=x["agent"]), label(shown)) for x, shown in curves]
    styles = legends.styles(names, {} if colors is None else colors)
    if not flags["notes"] and (failed := int(has_failed(data).sum())):
        warnings.warn(f"{failed:,} failed runs are left out", RuntimeWarning, stacklevel=3)
    return _Contents(
        [(panel := data.sel(x), label(shown), measure(panel, of)) for x, shown in envs],
        [(x, label(shown), style) for (x, shown), style in zip(curves, styles, strict=True)],
        **flags,
    )


def _size(width: float | None) -> tuple[float, float]:
    from matplotlib import rcParams

    across, up = rcParams["figure.figsize"]
    return across if width is None else checks.constant("width", width, "[2, 100]"), up


def _fill(figure: "Figure", contents: _Contents) -> "Axes":
    """Draw in a new figure, whose height becomes what that needs."""
    with layout.sized_for(figure):
        axes = layout.add_panels(figure, len(contents.panels))
        layout.make_room(figure, _draw(axes, contents, is_grid=True))
    figure.align_ylabels()
    return axes[0]


def _draw(axes: list["Axes"], contents: _Contents, is_grid: bool) -> "Legend | None":
    panels, curves, log, notes, math = contents
    lines: dict[int, Line2D] = {}
    remarks: dict[int, dict[str, list[str]]] = {}
    has_error = False
    for ax, (panel, title, of) in zip(axes, panels, strict=True):
        for i, (point, name, style) in enumerate(curves):
            one = panel.sel(point)
            if was_run(one).any():
                lines[i] = _draw_curve(ax, one, of, style | {"label": for_matplotlib(name, math)})
                remarks.setdefault(i, {})[title] = _notes(one, of) if notes else []
                has_error |= notes and _draw_error(ax, one, of, lines[i])
        _set_scales(ax, panel, of, log)
        _set_title(ax, title or _title(panel, notes), math)
    _set_labels(axes, _unit(panel), [of for *_, of in panels], is_grid)

    entries = {lines[i]: legends.entry(curves[i][1], remarks[i]) for i in sorted(lines)}
    if has_error:
        [dotted] = axes[0].plot([], [], color="grey", **_ERROR_STYLE)
        entries[dotted] = "± the error of the optimal gain, times the step"
    caption = _caption(panel) if notes else ""
    return layout.add_legend(axes, entries, caption, math) if entries else None


def _check_count(count: int, things: str, limit: int) -> None:
    if count > limit:
        raise ValueError(
            f"{count} {things} are over the limit of {limit}: from Python, select some with "
            "data.sel"
        )


def _given_axes(ax: object, panels: int) -> list["Axes"]:
    from matplotlib.axes import Axes

    axes = np.ravel(np.array(ax, object)).tolist()
    for one in axes:
        checks.instance("ax", one, Axes, "plt.subplots()[1]")
    if len(axes) < panels:
        raise ValueError(f"ax has {len(axes)} Axes, but there are {panels} environments")
    return axes[:panels]


def _names(agent: "xr.DataArray", curve: str) -> list[str]:
    """The keys by which `colors` may name a curve, with the narrowest first."""
    return [curve, *(str(agent[x].item()) for x in ("agent", "family") if x in agent.coords)]


def _unit(data: "xr.Dataset") -> str:
    return "episode" if "episode" in data.coords else "t"


def _draw_curve(ax: "Axes", one: "xr.Dataset", of: str, style: dict[str, Any]) -> "Line2D":
    x = one[_unit(one)].values
    count = x if of == "reward" else 1
    sampling = mean_interval(one[of].transpose("seed", "step").values[one.ok.values] / count)
    mean, low, high = sampling.widened(shared_error(one, of).values / count)
    style = {"markevery": 0.1} | style  # in case the user's style has markers
    [line] = ax.plot(x, mean, **style)
    ax.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)
    return line


def _draw_error(ax: "Axes", one: "xr.Dataset", of: str, line: "Line2D") -> bool:
    """Draw the error of ρ* on each side of a curve, unless it is too close to see."""
    error, (x, mean) = gain_error(one, of).values.ravel(), np.asarray(line.get_data())
    if not error[-1] > 0.01 * abs(mean[-1]):
        return False
    for sign in (-1, 1):
        ax.plot(x, mean + sign * error, color=line.get_color(), **_ERROR_STYLE)
    return True


def _notes(one: "xr.Dataset", of: str) -> list[str]:
    texts = [one[name].item() for name in ("setting", "notes") if name in one.data_vars]
    found = [note for text in texts for note in str(text).split(", ") if note]
    if failed := int(has_failed(one).sum()):
        found.append(f"{failed:,} failed seeds left out")
    if of in RETURNS and (lacking := int((one.ok & one[of].isel(step=-1).isnull()).sum())):
        found.append(f"no curve: {lacking:,} seeds have no value")
    if (run := int(one.ok.sum()) + failed) < one.sizes["seed"]:
        found.append(f"only {run:,} seeds")
    return found


def _caption(data: "xr.Dataset") -> str:
    seeds = data.sizes["seed"]
    return f"mean of {seeds:,} seeds, with {LEVEL:.0%} intervals" if seeds > 1 else "one seed"


def _title(panel: "xr.Dataset", notes: bool) -> str:
    """The title of a lone panel: its environment's label, or with `notes` its description."""
    if "env" in panel.coords and panel.env.size == 1:
        return str(panel.env.item())
    names = np.unique(panel.get("environment", []))
    return str(names[0]) if notes and len(names) == 1 else ""


def _set_title(ax: "Axes", title: str, math: bool) -> None:
    size = layout.styled("axes.titlesize", "medium")
    if title:
        ax.set_title(layout.wrapped(title, 0.9 * layout.extent(ax)[0], size, math), fontsize=size)


def _set_scales(ax: "Axes", panel: "xr.Dataset", of: str, log: bool) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator, ScalarFormatter

    if log:
        has_mean = panel.ok.any("seed") & (panel[of].notnull() | ~panel.ok).all("seed")
        if not has_mean.any():  # there is no curve to take limits from
            ax.set_xlim(1, 1 + int(panel[_unit(panel)].max()))
        ax.set_xscale("log")
    else:
        ax.set_xlim(left=0)
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    if log and of in REGRETS and (panel[of].where(panel.ok).fillna(0).sum("seed") > 0).any():
        ax.set_yscale("log")
    elif of != "reward" and np.ptp(ax.get_ylim()) > 5000:  # long numbers would narrow the panel
        ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    elif isinstance(formatter := ax.yaxis.get_major_formatter(), ScalarFormatter):
        formatter.set_powerlimits(layout.styled("axes.formatter.limits", (-3, 5)))


def _set_labels(axes: list["Axes"], unit: str, measures: list[str], is_grid: bool) -> None:
    """Panels in our own grid share the labels that are the same along a row or a column."""
    from matplotlib import rcParams

    per = "step" if unit == "t" else unit
    names = {of: in_words(of).capitalize() for of in REGRETS}
    names["reward"] = f"Average reward per {per}"
    names["recent_return"] = f"Mean return of the last {RECENT} episodes"
    names["best_return"] = f"Best mean return of {RECENT} episodes"
    columns = len({ax.bbox.x0 for ax in axes}) if is_grid else len(axes)
    for i, (ax, of) in enumerate(zip(axes, measures, strict=True)):
        if i + columns >= len(axes):
            ax.set_xlabel(per.capitalize())
        if not (is_grid and i % columns and of == measures[i - 1]):
            room = 1.1 * layout.extent(ax)[1]
            ax.set_ylabel(layout.wrapped(names[of], room, rcParams["axes.labelsize"]))
