"""Reports as tables for a paper, in Markdown and LaTeX."""

from collections.abc import Sequence
from math import floor, inf, isfinite, isnan, log10, nan
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from uccrl_jax.analysis.datasets import in_words
from uccrl_jax.analysis.markup import as_typed, for_latex, for_markdown
from uccrl_jax.analysis.reports import QUANTILES
from uccrl_jax.core import checks
from uccrl_jax.sweeps.store.layout import LENGTH_DIMS

if TYPE_CHECKING:
    import pandas as pd

_HEADINGS = {
    "agent": "Learner",
    "env": "Environment",
    "total_episodes": "Episodes",
    "iqm": "IQM",
    "is_error_estimated": "Error estimated",
}
_ESTIMATES = "mean", "difference", "exponent", "iqm", "chance"
_DETAILS = "setting", "seeds", "failed", "reached", "is_error_estimated"
_PLAIN_WORDS = "fit", "from", "to", "steps", "less", "against", "score", *QUANTILES
_MOST_DIGITS = 7  # that a float32 has
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class _Number(NamedTuple):
    digits: list[str]  # a value, then the ends of its interval if it has one
    power: int = 0  # of ten, which multiplies them all


_Cell: TypeAlias = str | _Number
_Columns: TypeAlias = list[tuple[str, list[_Cell]]]


def to_markdown(
    table: "pd.DataFrame",
    columns: Sequence[str] | None = None,
    *,
    across: str | None = None,
    math: bool = False,
) -> str:
    """Write a table of results in Markdown.

    An estimate shares a cell with its interval. Both are rounded to the second significant digit of
    half the interval's width.

    Args:
        table: what `report`, `compare`, `exponents` or `steps_to_reach` returns, or one of the
            tables of `rank`.
        columns: the columns to show, such as `["agent", "mean", "median"]`. By default they are the
            labels and the estimate, with the counts of seeds only if those differ or some failed.
        across: a column, such as `"env"`, whose labels become columns of their own.
        math: set the parts of labels between two dollar signs as mathematics. Otherwise every
            character stays text.

    Returns:
        The table as text, which ends with a newline.
    """

    def written(cell: _Cell) -> str:
        if isinstance(cell, str):
            return for_markdown(cell, math)
        text = _joined(cell, " ").replace("inf", "∞")
        return f"{text} × 10{str(cell.power).translate(_SUPERSCRIPTS)}" if cell.power else text

    found = _columns(table, columns, across)
    head, *rows = zip(*([written(x) for x in (name, *cells)] for name, cells in found), strict=True)
    rule = ["---:" if _has_numbers(cells) else ":---" for _, cells in found]
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *rows))


def to_latex(
    table: "pd.DataFrame",
    columns: Sequence[str] | None = None,
    *,
    across: str | None = None,
    math: bool = False,
) -> str:
    """Write a table of results as a LaTeX `tabular`, which needs the package `booktabs`.

    The cells are those of `to_markdown`. Greek letters and common signs such as ≤ become commands,
    so that pdfLaTeX accepts them.

    Args:
        table: a table of results, as in `to_markdown`.
        columns: the columns to show. The default is that of `to_markdown`.
        across: a column, such as `"env"`, whose labels become columns of their own.
        math: set the parts of labels between two dollar signs as mathematics.

    Returns:
        The table as text, which ends with a newline.
    """

    def written(cell: _Cell) -> str:
        if isinstance(cell, str):
            return for_latex(cell, math)
        text = _joined(cell, r"\ ").replace("inf", r"\infty")
        return rf"${text} \times 10^{{{cell.power}}}$" if cell.power else f"${text}$"

    found = _columns(table, columns, across)
    cells = zip(*([written(x) for x in (name, *cells)] for name, cells in found), strict=True)
    head, *rows = (" & ".join(row) + r" \\" for row in cells)
    sides = "".join("r" if _has_numbers(cells) else "l" for _, cells in found)
    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", head, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _columns(table: "pd.DataFrame", names: Sequence[str] | None, across: str | None) -> _Columns:
    import pandas as pd

    checks.instance("table", table, pd.DataFrame, "report(data) or rank(data).overall")
    if any(table.index.names):  # as after set_index or groupby
        table = table.reset_index()
    table = table.rename(columns=str)
    names = (
        _default_columns(table) if names is None else [names] if isinstance(names, str) else names
    )
    cells = {name: _cells(table, checks.choice("column", name, list(table))) for name in names}
    if not cells:
        raise ValueError("the table has no columns to show")
    if across is None:
        return [(_heading(table, name), column) for name, column in cells.items()]

    heads = [_label(x) for x in table[checks.choice("column", across, list(table))]]
    cells.pop(across, None)
    keys = [name for name in cells if name not in _DETAILS and not _is_measured(table, name)]
    rows = [tuple(_label(table[name].iloc[i]) for name in keys) for i in range(len(table))]
    if len(set(zip(rows, heads, strict=True))) < len(rows):
        raise ValueError(f"some rows differ neither in {across} nor in the other labels shown")
    is_setting = "." in across or across in LENGTH_DIMS  # whose bare value would say nothing
    found: _Columns = []
    for name, column in cells.items():
        by_row = dict(zip(rows, column, strict=True))
        if not _is_measured(table, name) and column == [by_row[row] for row in rows]:
            found.append((_heading(table, name), list(by_row.values())))
            continue
        by_place = dict(zip(zip(rows, heads, strict=True), column, strict=True))
        for head in dict.fromkeys(heads):
            title = f"{across.split('.')[-1]} = {head or '–'}" if is_setting else head
            title += "" if name in (*_ESTIMATES, "score") else f": {name}"
            found.append((title, [by_place.get((row, head), "") for row in by_row]))
    return found


def _default_columns(table: "pd.DataFrame") -> list[str]:
    """The columns that a reader needs."""
    hidden = set()
    if "low" in table and "high" in table and any(name in table for name in _ESTIMATES):
        hidden |= {"low", "high", "error", *QUANTILES}
    hidden |= {x for x in ("of", "seeds") if x in table and table[x].nunique() <= 1}
    hidden |= {x for x in ("failed", "is_error_estimated") if x in table and not table[x].any()}
    hidden -= {"seeds"} if "reached" in table else set()
    return [name for name in table if name not in hidden]


def _heading(table: "pd.DataFrame", name: str) -> str:
    if name in ("mean", "difference") and "of" in table and table["of"].nunique() == 1:
        of = in_words(table["of"].iloc[0])
        return f"Mean {of}" if name == "mean" else f"Difference in {of}"
    if name.startswith(("agent.", "env.")):
        return name.split(".", 1)[1]
    is_ours = name in (*_ESTIMATES, *_DETAILS, *_PLAIN_WORDS)
    return _HEADINGS.get(name, name.capitalize() if is_ours else name)


def _is_measured(table: "pd.DataFrame", name: str) -> bool:
    """A grid's values are labels, and rounding could make two of them read the same."""
    return table[name].dtype.kind == "f" and not name.startswith(("agent.", "env."))


def _cells(table: "pd.DataFrame", name: str) -> list[_Cell]:
    if table[name].dtype.kind in "iu":
        return [_Number([str(x)]) for x in table[name]]
    if not _is_measured(table, name):
        return [_label(x) for x in table[name]]
    if not (name in _ESTIMATES and "low" in table and "high" in table):
        return [_rounded([x], nan) for x in table[name]]
    halves = (table.high - table.low) / 2
    if name in ("iqm", "chance"):  # all on one scale, so they get the same digits
        halves[:] = halves.median()
    rows = table[[name, "low", "high"]].values.tolist()
    return [_rounded(row, half) for row, half in zip(rows, halves, strict=True)]


def _label(value: object) -> str:
    import pandas as pd

    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return "" if pd.isna(value) is True else as_typed(value)


def _rounded(values: list[float], half: float) -> _Cell:
    """A value and the ends of any interval, to two digits of `half`, or else three of its own."""
    if isnan(values[0]):
        return "–"
    values = [x for x in values if not isnan(x)]
    largest = max((abs(x) for x in values if isfinite(x)), default=0)
    first = floor(log10(largest)) if largest else 0
    if 0 < half < inf:
        last = max(floor(log10(half)) - 1, first + 1 - _MOST_DIGITS)
    else:
        last = first + 1 - (_MOST_DIGITS if half == 0 else 3)
    power = 0 if -3 <= first < 6 else first
    decimals = power - last
    digits = [f"{round(x / 10.0**power, decimals):z.{max(decimals, 0)}f}" for x in values]
    if len(set(digits)) == 1 < len(digits):  # exact, as far as a float32 can tell
        digits = [f"{float(digits[0]):.{_MOST_DIGITS}g}"]
    return _Number(digits, power)


def _joined(number: _Number, space: str) -> str:
    value, *ends = number.digits
    if not ends:
        return value
    text = f"{value}{space}[{', '.join(ends)}]"
    return f"({text})" if number.power else text


def _has_numbers(cells: list[_Cell]) -> bool:
    return any(isinstance(cell, _Number) for cell in cells)
