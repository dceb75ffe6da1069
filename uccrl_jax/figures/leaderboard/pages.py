"""The files of one class of problem: a page of tables, their CSV files, and a picture."""

from pathlib import Path
from typing import TYPE_CHECKING

from uccrl_jax.analysis.datasets import REGRETS
from uccrl_jax.analysis.legends import COLOURS
from uccrl_jax.analysis.markup import for_markdown, for_matplotlib
from uccrl_jax.analysis.outputs import write_outputs
from uccrl_jax.analysis.plots import rendered
from uccrl_jax.analysis.reports import as_csv
from uccrl_jax.analysis.tables import to_markdown
from uccrl_jax.engine.returns import RECENT
from uccrl_jax.figures.chart import QUICK_NOTICE, STYLE, WIDTH
from uccrl_jax.figures.leaderboard.classes import ProblemClass
from uccrl_jax.figures.leaderboard.runs import length_of
from uccrl_jax.figures.leaderboard.standings import Standings

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_ENDINGS = ".md", ".csv", "-ranking.csv", ".png", ".pdf"
_MEASURES = {"gap_regret": "gap regret", "recent_return": f"return of the last {RECENT} episodes"}
_MARKS = {"default": ("Defaults", "o", -0.16), "tuned": ("Tuned", "D", 0.16)}


def paths_of(stem: Path) -> list[Path]:
    return [stem.with_name(stem.name + ending) for ending in _ENDINGS]


def save(found: Standings, problems: ProblemClass, stem: Path, quick: bool) -> Path:
    """Write them all, and return the page's path."""
    text, results, ranking, *pictures = paths_of(stem)
    figure = picture(found.ranking, problems.title, quick)
    files = {text: page(found, problems, pictures[0].name, quick).encode()}
    files |= {results: as_csv(found.results), ranking: as_csv(found.ranking)}
    stem.parent.mkdir(parents=True, exist_ok=True)
    write_outputs(files | {path: rendered(figure, path) for path in pictures})
    return text


def page(found: Standings, problems: ProblemClass, picture_name: str, quick: bool) -> str:
    better = "lower" if problems.of in REGRETS else "higher"
    parts = [
        f"# {problems.title}",
        *[f"**{QUICK_NOTICE}**"] * quick,
        f"`uccrl figures leaderboard` wrote this page. Each mean is the final "
        f"{_MEASURES[problems.of]} over {problems.seeds} seeds, so {better} is better, and its 95% "
        f"interval is in brackets. Tuned settings were chosen for each benchmark on other "
        f"seeds ({problems.tuning_seeds} of them). A time is that of all the seeds, without "
        f"compilation, divided by their number ({for_markdown(found.machine)}).",
        "## Ranking",
        "A run's score is the share of all the runs on its benchmark that it beats. IQM is the "
        "mean of the middle half of a learner's scores.",
        f"![The ranking in the table below]({picture_name})",
        to_markdown(found.ranking.rename(columns={"learner": "Learner", "settings": "Settings"})),
    ]
    for name, rows in found.results.groupby("benchmark", sort=False):
        make, length = problems.benchmarks[name]
        [unit] = length_of(make(), length)
        parts += [f"## {name}", f"Each run has {length:,} {unit}.", _table(rows, problems.of)]
        if rows.failed.any():
            parts.append("A mean leaves out the failed runs, each of which is the worst seed.")
        if rows.flagged.any():
            parts.append(
                "In a flagged run the planner did not always converge, or a table ran out of room."
            )
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _table(rows: "pd.DataFrame", of: str) -> str:
    # A mean leaves out failed runs, so it must not put such a learner ahead.
    rows = rows.sort_values(["failed", "mean"], ascending=[True, of in REGRETS])
    rows["choice"] = rows.choice.map(lambda x: f"tuned: {x}" if x else "default")
    sizes = rows.worst.abs()
    if (sizes >= 20).all() and sizes.max() >= 1000:  # three digits could put it ahead of the mean
        rows["worst"] = rows.worst.round().astype(int)
    headings = {"learner": "Learner", "choice": "Settings", "mean": "mean", "worst": "Worst seed"}
    headings |= {"seconds": "Seconds a seed"}
    headings |= {x: x.title() + " runs" for x in ("failed", "flagged") if rows[x].any()}
    return to_markdown(rows.drop(columns="of").rename(columns=headings), list(headings.values()))


def picture(ranking: "pd.DataFrame", title: str, quick: bool) -> "Figure":
    """A row for each learner, best first, with a mark for its defaults and one for it tuned."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    learners = list(dict.fromkeys(ranking.learner))
    with rc_context(STYLE):
        figure = Figure((WIDTH, 1 + 0.2 * len(learners)), layout="constrained")
        ax = figure.subplots()
        for colour, (settings, (label, marker, shift)) in zip(
            COLOURS, _MARKS.items(), strict=False
        ):
            rows = ranking[ranking.settings == settings]
            heights = [learners.index(x) + shift for x in rows.learner]
            margins = rows.iqm - rows.low, rows.high - rows.iqm
            ax.errorbar(rows.iqm, heights, xerr=margins, fmt=marker, color=colour, label=label)
        ax.set_yticks(range(len(learners)), map(for_matplotlib, learners))
        ax.set(xlim=(0, 1), ylim=(len(learners) - 0.5, -0.5))
        ax.set_xlabel("Share of runs beaten (IQM, 95% interval)")
        ax.grid(axis="y", color="0.92")
        figure.suptitle(f"{title}\n{QUICK_NOTICE}" if quick else title, fontsize=7.5)
        figure.legend(loc="outside lower center", ncols=2)
    return figure
