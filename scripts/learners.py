"""The tables of docs/kernel-ucrl.md: `.venv/bin/python scripts/learners.py [PART...]`.

The parts are defaults, tuned, targets and ablation; all take about 25 minutes on one core. Results
are kept in runs/learners, and it resumes. Needs Linux.
"""

import dataclasses
import itertools
import os
import sys
from typing import Any

import numpy as np

import uccrl_jax as uj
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
    record = [STEPS - STEPS // 10]
    data = uj.sweep(agent, env, seeds, STEPS, record=record, out=f"runs/learners/{name}")
    return data.isel(agent=0)


def entry(data: Any) -> str:
    """Mean pseudo-regret, half its 95% interval, the worst seed, and milliseconds a seed."""
    final, row = data.pseudo_regret.values[:, -1], uj.report(data, "pseudo_regret").iloc[0]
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

    heading("1,000 seeds", "Pseudo-regret", "Least share of ρ* over the last tenth")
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


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # workers would share the seconds
    parts = {part.__name__: part for part in (defaults, tuned, targets, ablation)}
    for name in sys.argv[1:] or parts:
        parts[name]()
