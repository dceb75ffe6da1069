"""The regret of the continuing learners, against time and against the number of cells."""

from typing import TYPE_CHECKING

import numpy as np

from uccrl_jax.agents import PSRL, UCCRL, UCCRLKD, KernelUCRL, SCCALPlus
from uccrl_jax.analysis.statistics import Interval, mean_interval
from uccrl_jax.envs import CosineTilt, SmoothRiver
from uccrl_jax.figures.chart import Chart, Curve, Panel, power
from uccrl_jax.figures.job import Job

if TYPE_CHECKING:
    import xarray as xr

LEARNERS = {
    "UCCRL-KD": UCCRLKD(),
    "UCCRL": UCCRL(),
    "KernelUCRL": KernelUCRL(),
    "PSRL": PSRL(),
    "SCCAL+": SCCALPlus(),
    "UCRL2B": UCCRL(confidence="bernstein"),
}
_SETTINGS = "UCCRL and UCCRL-KD have tight radii. All but KernelUCRL are told the span."


def _regret(data: "xr.Dataset") -> Interval:
    return mean_interval(data.gap_regret.transpose("seed", ...).values)


def against_time(job: Job) -> Chart:
    """Regret against time, for six learners of continuing problems."""
    seeds, steps = job.size((32, 10**7), (4, 10**5))
    envs = {"Cosine tilt": CosineTilt(), "Smooth river": SmoothRiver()}
    record_steps = np.unique(np.geomspace(1000, steps, 60).round().astype(int))
    data = job.sweep("regret", LEARNERS, envs, seeds, steps, record=record_steps, gap_regret=True)

    def panel(env: str) -> Panel:
        curves = [
            Curve(name, record_steps, _regret(data.sel(env=env, agent=name)), style)
            for style, name in enumerate(LEARNERS)
        ]
        return Panel(env, "Step", "Gap regret", curves, log="xy")

    caption = f"Means of {seeds} seeds, with 95% intervals. Default settings. {_SETTINGS}"
    return Chart(caption, [panel(env) for env in envs])


def against_cells(job: Job) -> Chart:
    """Regret against the number of cells: the learners at equal cells."""
    seeds, steps, cells = job.size((8, 10**7, [8, 16, 32, 64, 128, 256]), (4, 10**5, [8, 32]))
    envs = {"Cosine tilt": CosineTilt()} | job.size({"Smooth river": SmoothRiver()}, {})
    agents = dict(list(LEARNERS.items())[: job.size(3, 2)])
    options = {"grid": {"agent.cells": cells}, "record": 1, "gap_regret": True}
    data = job.sweep("cells", agents, envs, seeds, steps, **options)
    final = data.isel(step=-1)

    def panel(env: str) -> Panel:
        curves = [
            Curve(name, cells, _regret(final.sel(env=env, agent=name)), style)
            for style, name in enumerate(agents)
        ]
        return Panel(env, "Cells", f"Gap regret after {power(steps)} steps", curves, "xy", cells)

    caption = f"Means of {seeds} seeds, with 95% intervals. {_SETTINGS}"
    return Chart(caption, [panel(env) for env in envs])
