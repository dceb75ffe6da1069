"""From the runs of one class of problem to its two tables."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uccrl_jax.analysis.datasets import REGRETS
from uccrl_jax.analysis.ranking import rank
from uccrl_jax.analysis.reports import report
from uccrl_jax.figures.leaderboard.runs import Entry

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class Standings(NamedTuple):
    """Both tables have a row for each `learner` and `settings`, which is "default" or "tuned"."""

    ranking: "pd.DataFrame"  # best first: `iqm`, with its interval from `low` to `high`
    results: "pd.DataFrame"  # on each `benchmark`: `mean`, its interval, `worst` and `seconds`
    machine: str


def standings(entries: Sequence[Entry], of: str) -> Standings:
    import pandas as pd

    results = pd.concat([_results(entry, of) for entry in entries], ignore_index=True)
    machines = dict.fromkeys(f"{x.data.device}, {x.data.machine}" for x in entries)
    return Standings(_ranking(entries, of), results, "; ".join(machines))


def _results(entry: Entry, of: str) -> "pd.DataFrame":
    import pandas as pd

    data = entry.data
    with warnings.catch_warnings(action="ignore"):  # of failed seeds, which the table counts
        found = report(data, of)
    return pd.DataFrame(
        {
            "benchmark": entry.benchmark,
            "learner": entry.learner,
            "settings": found.agent,
            "choice": np.where(found.agent == "tuned", entry.setting, ""),
            **found[["of", "mean", "low", "high"]],
            "worst": found["max" if of in REGRETS else "min"].where(found.failed == 0),
            "seconds": np.divide(data.attrs["seconds"], data.sizes["seed"]),
            **found[["seeds", "failed"]],
            "flagged": (data.ok & (data.status != 0)).sum("seed").values,
            "notes": data.notes.values,
        }
    )


def _ranking(entries: Sequence[Entry], of: str) -> "pd.DataFrame":
    """Default and tuned runs are ranked together, so that their scores are on one scale."""
    import xarray as xr

    by_benchmark: dict[str, list[xr.Dataset]] = {}
    for entry in entries:
        by_benchmark.setdefault(entry.benchmark, []).append(_finals(entry, of))
    columns = [xr.concat(found, "agent") for found in by_benchmark.values()]
    overall = rank(xr.concat(columns, "env").assign_coords(env=list(by_benchmark)), of).overall
    overall[["settings", "learner"]] = overall.agent.str.split(" ", n=1, expand=True)
    return overall[["learner", "settings", "iqm", "low", "high"]]


def _finals(entry: Entry, of: str) -> "xr.Dataset":
    """What `rank` reads, with labels that tell the learners apart."""
    needed = [name for name in (of, "ok", "finished_episodes") if name in entry.data]
    finals = entry.data[needed].isel(step=-1).reset_coords(drop=True)
    return finals.assign_coords(agent=[f"{x} {entry.learner}" for x in finals.agent.values])
