"""The manual's figures. A new one is one function, and its name in the table below."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from uccrl_jax.analysis.plots import new_figure
from uccrl_jax.core import checks
from uccrl_jax.figures import adaptive, chart, estimates, exponents, regret, rooms
from uccrl_jax.figures.chart import Chart
from uccrl_jax.figures.job import Job

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BY_NAME: dict[str, Callable[[Job], Chart]] = {
    "regret": regret.against_time,
    "growth": exponents.measured,
    "ripples": exponents.worst_case,
    "bounds": exponents.in_theory,
    "density": estimates.density,
    "confidence": estimates.confidence,
    "cells": regret.against_cells,
    "twin-rooms": rooms.twin_rooms,
    "moving-goal": rooms.moving_goal,
    "adaptive": adaptive.against_grids,
}


def figure(
    name: str, *, out: str | os.PathLike[str] | None = None, quick: bool = False
) -> "Figure":
    """Run the experiments of one of the manual's figures, and return its matplotlib Figure.

    Args:
        name: as in `uccrl list`.
        out: a folder in which to keep the sweeps, so that a later call only draws. It may be that
            of `uccrl figures`.
        quick: make a small version, which says so.
    """
    make = BY_NAME[checks.choice("figure", name, BY_NAME)]
    job = Job(None if out is None else Path(out).expanduser(), checks.flag("quick", quick))
    return chart.draw(make(job), quick, new_figure)
