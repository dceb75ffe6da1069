"""Fitting panels, titles and legends into a width, in the user's matplotlib style.

Lengths are in points, of which an inch has 72.
"""

import bisect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from math import ceil, sqrt
from typing import TYPE_CHECKING, Any

from uccrl_jax.analysis.markup import FORMULA, for_matplotlib

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend
    from matplotlib.lines import Line2D
    from matplotlib.typing import RcKeyType

_LEAST_PANEL = 12, 12
"""A panel's width and height, ticks and labels included, in multiples of the font's size."""

_NARROW, _SMALL_FONT = 5, 8
"""A figure of fewer inches gets a font of this size, in place of matplotlib's default."""

_MOST_INSIDE = 4
"""More entries than this would hide the curves."""


def styled(key: "RcKeyType", ours: object) -> Any:
    """The user's value of an rcParam, or ours if they have left it at matplotlib's default."""
    from matplotlib import rcParams, rcParamsDefault

    return ours if rcParams[key] == rcParamsDefault[key] else rcParams[key]


def sized_for(figure: "Figure") -> AbstractContextManager[None]:
    """The user's style, with a font that suits the figure if they have chosen no size."""
    from matplotlib import rc_context

    is_narrow = figure.get_figwidth() < _NARROW
    return rc_context({"font.size": styled("font.size", _SMALL_FONT)} if is_narrow else {})


def keep_tick_sizes(figure: "Figure") -> None:
    """Ticks are made when a figure is shown, and would follow the style of that time."""
    from matplotlib import rcParams

    for ax in figure.axes:
        ax.tick_params("x", which="both", labelsize=_in_points(rcParams["xtick.labelsize"]))
        ax.tick_params("y", which="both", labelsize=_in_points(rcParams["ytick.labelsize"]))


def add_panels(figure: "Figure", count: int) -> list["Axes"]:
    """As many columns as the figure's width holds. Its height becomes what the rows need."""
    from matplotlib import rcParams

    width, (across, up) = figure.get_figwidth() * 72, rcParams["figure.figsize"]
    em = max(_in_points(rcParams[key]) for key in ("axes.labelsize", "ytick.labelsize"))
    wanted = count if count <= 3 else ceil(sqrt(count))
    columns = max(min(wanted, int(width / (_LEAST_PANEL[0] * em))), 1)
    columns = 1 if columns < count <= 3 else columns  # three do not leave a hole
    rows = ceil(count / columns)
    height = max(width * up / across / max(rows, columns), _LEAST_PANEL[1] * em)
    figure.set_figheight((rows * height + 2 * em * (count > 1)) / 72)
    grid = figure.add_gridspec(rows, columns)
    axes = [figure.add_subplot(grid[i]) for i in range(count)]
    keep_tick_sizes(figure)
    return axes


def extent(ax: "Axes") -> tuple[float, float]:
    """A panel's width and height."""
    return ax.bbox.width * 72 / ax.figure.dpi, ax.bbox.height * 72 / ax.figure.dpi


def wrapped(text: str, width: float, size: float | str, math: bool = False) -> str:
    """Text for matplotlib, in lines no wider than `width`."""
    lines = []
    for rest in text.splitlines():
        while rest:
            cut = _line_end(rest, lambda line: _width(line, size, math) <= width, math)
            lines.append(rest[:cut])
            rest = rest[cut:].lstrip()
    return "\n".join(for_matplotlib(line, math) for line in lines)


def add_legend(
    axes: Sequence["Axes"], labels: Mapping["Line2D", str], title: str, math: bool
) -> "Legend":
    """One legend, underneath: the figure's for several panels, or else the panel's own."""
    from matplotlib import rcParams
    from matplotlib.layout_engine import ConstrainedLayoutEngine
    from matplotlib.transforms import ScaledTranslation

    ax, size = axes[0], styled("legend.fontsize", "small")
    figure, em = ax.figure.figure, _in_points(size)
    is_shared = len(axes) > 1 and isinstance(figure.get_layout_engine(), ConstrainedLayoutEngine)
    width = figure.get_figwidth() * 72 - em if is_shared else extent(ax)[0]
    width -= 2 * em * rcParams["legend.borderpad"]
    handle = em * (rcParams["legend.handlelength"] + rcParams["legend.handletextpad"])
    gap = em * rcParams["legend.columnspacing"]
    widest = max(_width(label, size, math) for label in labels.values())
    most = max(int((width + gap) / (handle + widest + gap)), 1)

    entries = [*labels], [wrapped(x, width - handle, size, math) for x in labels.values()]
    title_size = rcParams["legend.title_fontsize"] or size
    style: dict[str, Any] = {
        "fontsize": size,
        "frameon": styled("legend.frameon", False),
        "title": wrapped(title, width, title_size),
        "title_fontsize": title_size,
    }
    if figure.get_layout_engine() is None and len(labels) <= _MOST_INSIDE:
        return ax.legend(*entries, **style)  # nothing would make room for it underneath
    style["ncols"] = ceil(len(labels) / ceil(len(labels) / most))  # no more than its rows need
    if is_shared:
        return figure.legend(*entries, loc="outside lower center", **style)
    labelled = ax.xaxis.get_tightbbox() or ax.bbox
    drop = ScaledTranslation(0, (labelled.y0 - ax.bbox.y0) / figure.dpi, figure.dpi_scale_trans)
    style |= {"bbox_to_anchor": (0.5, 0), "bbox_transform": ax.transAxes + drop}
    return ax.legend(*entries, loc="upper center", **style)


def make_room(figure: "Figure", legend: "Legend | None") -> None:
    """Add the height of the legend and of titles' further lines, so that no panel is squeezed."""
    titles: dict[float, float] = {}
    for ax in figure.axes:
        row, extra = ax.bbox.y0, ax.get_title().count("\n") * _in_points(ax.title.get_fontsize())
        titles[row] = max(titles.get(row, 0), 1.2 * extra / 72)
    below = 0 if legend is None else legend.get_window_extent().height / figure.dpi
    figure.set_figheight(figure.get_figheight() + sum(titles.values()) + below)


def _line_end(text: str, fits: Callable[[str], bool], math: bool) -> int:
    """Best after a phrase, then after a word, then after a letter, and never inside a formula."""
    if fits(text):
        return len(text)
    ends = [found.end() for found in re.finditer(f"{FORMULA}|." if math else ".", text)]
    words = [end for end in ends if text[end : end + 1] == " "]
    phrases = [end for end in words if text[end - 1] in ",;" or text[end:].startswith(" (")]
    for cuts in (phrases, words, ends):
        if count := bisect.bisect(cuts, False, key=lambda end: not fits(text[:end])):
            return cuts[count - 1]
    return ends[0]


def _in_points(size: float | str) -> float:
    from matplotlib.font_manager import FontProperties

    return FontProperties(size=size).get_size_in_points()


def _width(text: str, size: float | str, math: bool) -> float:
    """LaTeX is too slow to ask, so under `text.usetex` this is the width of the source."""
    from matplotlib import rcParams
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    is_math = bool(math and re.search(FORMULA, text)) and not rcParams["text.usetex"]
    source = for_matplotlib(text, math) if is_math else text
    try:
        found = text_to_path.get_text_width_height_descent(
            source, FontProperties(size=size), is_math
        )
    except ValueError as error:
        raise ValueError(f"matplotlib cannot set {text!r} as mathematics") from error
    return 1.03 * found[0]  # hinting widens text a little
