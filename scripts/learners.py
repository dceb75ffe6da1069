"""The tables of regret in the manual: `.venv/bin/python -m scripts.learners [PART...]`.

The parts are defaults, tuned, targets, ablation and smoothing.
it resumes. Needs Linux.
"""

import dataclasses
import itertools
import os
import sys
from typing import Any

import numpy as np

import uccrl_jax as uj
from scripts import tune
from scripts.manual import from_manual
from uccrl_jax.analysis.statistics import mean_interval
from uccrl_jax.figures.regret import LEARNERS

SEEDS, STEPS = 32, 10**6
BENCHMARKS = {
    "Tilt": uj.envs.CosineTilt(),
    "River": uj.envs.SmoothRiver(),
    "Tilt, 2-D": uj.envs.CosineTilt(dim=2),
    "River, 2-D": uj.envs.SmoothRiver(dim=2),
    "Narrow peak": uj.envs.NarrowPeak(),
    "Vortex": uj.envs.Vortex(),
}
TUNED = {  # the scale, and the cells in 1-D, that scripts/tune.py chose
    "PSRL": (2**0.5, 32),
    "SCCAL+": (1 / 4, 16),
    "UCCRL": (1 / 2, 16),
    "UCCRL, Bernstein": (1 / 16, 16),
    "UCCRL-KD": (1 / 2, 16),
}


def sweep(name: str, agent: Any, env: Any, seeds: int = SEEDS) -> Any:
    options = {"record": [STEPS - STEPS // 10], "gap_regret": True}
    data = uj.sweep(agent, env, seeds, STEPS, **options, out=f"runs/learners/{name}")
    return data.isel(agent=0)


def entry(data: Any) -> str:
    """Mean gap regret, half its 95% interval, the worst seed, and milliseconds a seed."""
    final, row = data.gap_regret.values[:, -1], uj.report(data, "gap_regret").iloc[0]
    mean, low, high = row[["mean", "low", "high"]]
    taken = 1000 * np.sum(data.attrs["seconds"]) / len(final)
    return f"{mean:,.0f} ± {(high - low) / 2:,.0f} ({final.max():,.0f}), {taken:.0f} ms"


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def defaults() -> None:
    heading("Defaults", *BENCHMARKS)
    for name, agent in LEARNERS.items():
        row(name, *(entry(sweep(f"{name}/{e}", agent, env)) for e, env in BENCHMARKS.items()))


def tuned() -> None:
    heading("Tuned", *BENCHMARKS)
    for name, (scale, cells) in TUNED.items():
        entries = []
        for e, env in BENCHMARKS.items():
            # In 2-D, the same number of cells relative to UCCRL's default.
            per_axis = cells if env.spec.dim == 1 else round(10 * (cells / 32) ** 0.5)
            agent = dataclasses.replace(LEARNERS[name], scale=scale, cells=per_axis)
            entries.append(entry(sweep(f"{name}, tuned/{e}", agent, env)))
        row(name, *entries)


def targets() -> None:
    heading("River", "KernelUCRL", "UCCRL")
    for alpha, kappa in [(0.5, 1), (0.75, 0), (1, 5)]:
        env, name = uj.envs.SmoothRiver(alpha=alpha, kappa=kappa), f"α = {alpha}, κ = {kappa}"
        row(name, *(entry(sweep(f"{a}/{name}", LEARNERS[a], env)) for a in ("KernelUCRL", "UCCRL")))

    heading("1,000 seeds", "Gap regret", "Least share of ρ* over the last tenth")
    for name in ("Tilt", "River", "Narrow peak"):
        data = sweep(f"KernelUCRL/{name}", uj.KernelUCRL(), BENCHMARKS[name], 1000)
        earned = data.reward.diff("step") / (STEPS // 10) / data.optimal_gain
        row(name, entry(data), f"{float(earned.min()):.1%}")


def ablation() -> None:
    problems = {"Tilt": None, "Tilt, 128 cells": 128, "River": None}
    heading("Pooling", "Smoothing", "Bernstein", *problems)
    for switches in itertools.product(["on", "off"], ["off", "on"], ["on", "off"]):
        entries = []
        for name, cells in problems.items():
            agent = uj.KernelUCRL(
                cells=cells,
                bandwidth=2 * (switches[0] == "on"),
                smoothing=switches[1] == "on",
                bonus="bernstein" if switches[2] == "on" else "hoeffding",
            )
            data = sweep(f"{' '.join(switches)}/{name}", agent, BENCHMARKS[name.split(",")[0]])
            entries.append(entry(data).rsplit(", ", 1)[0])
        row(*switches, *entries)


def smoothing() -> None:
    """UCCRL-KD against UCCRL, paired by seed, at equal cells and at those of its theorems."""

    def against(plain: np.ndarray, data: Any) -> str:
        change = mean_interval(data.gap_regret.values[:, -1] - plain)
        return "{:+.1%} ({:+.1%} to {:+.1%})".format(*(x / plain.mean() for x in change))

    tank = from_manual("environments.md", "known_tank", 0, 2)
    walk = tune.walk(tune.stride(0.15), 0.25, tune.slope)
    heading("Problem", "Cells", "UCCRL", "UCCRL-KD", "With the theorem's cells")
    for e, env in (BENCHMARKS | {"The manual's tank": tank, "A wide walk": walk}).items():
        plain, smoothed = (sweep(f"{a}/{e}", LEARNERS[a], env) for a in ("UCCRL", "UCCRL-KD"))
        cells = uj.UCCRLKD(confidence="paper").cells_for(env.spec, STEPS, env.spec.dim)
        finer = sweep(f"UCCRL-KD, finer/{e}", uj.UCCRLKD(cells=cells), env)
        finals = plain.gap_regret.values[:, -1].astype(np.float64)
        found = against(finals, smoothed), f"{cells}: {against(finals, finer)}"
        row(e, str(plain.cells.item()), f"{finals.mean():,.0f}", *found)


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # workers would share the seconds
    parts = {part.__name__: part for part in (defaults, tuned, targets, ablation, smoothing)}
    for name in sys.argv[1:] or parts:
        parts[name]()
