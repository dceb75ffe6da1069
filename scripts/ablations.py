"""Experiments on KernelUCRL and UCCRL-KD: `python -m scripts.ablations [PART...]`.

The parts are smoothness, seeds, switches and smoothing. All take about 15 minutes on one core.
Results are kept in runs/ablations, and it resumes.
"""

import itertools
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import uccrl_jax as uj
from scripts.manual import from_manual, heading, row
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


def sweep(name: str, agent: Any, env: Any, count: int = SEEDS) -> Any:
    options = {"record": [STEPS - STEPS // 10], "gap_regret": True}
    data = uj.sweep(agent, env, count, STEPS, **options, out=f"runs/ablations/{name}")
    return data.isel(agent=0)


def entry(data: Any) -> str:
    """Mean gap regret, half its 95% interval, and the worst seed."""
    found = uj.report(data, "gap_regret").iloc[0]
    return f"{found['mean']:,.0f} ± {(found.high - found.low) / 2:,.0f} ({found['max']:,.0f})"


def smoothness() -> None:
    heading("River", "KernelUCRL", "UCCRL")
    for alpha, kappa in [(0.5, 1), (0.75, 0), (1, 5)]:
        env, name = uj.envs.SmoothRiver(alpha=alpha, kappa=kappa), f"α = {alpha}, κ = {kappa}"
        row(name, *(entry(sweep(f"{a}/{name}", LEARNERS[a], env)) for a in ("KernelUCRL", "UCCRL")))


def seeds() -> None:
    heading("1,000 seeds", "Gap regret", "Least share of ρ* over the last tenth")
    for name in ("Tilt", "River", "Narrow peak"):
        data = sweep(f"KernelUCRL/{name}", uj.KernelUCRL(), BENCHMARKS[name], 1000)
        earned = data.reward.diff("step") / (STEPS // 10) / data.optimal_gain
        row(name, entry(data), f"{float(earned.min()):.1%}")

    coarse = uj.sweep(
        uj.KernelUCRL(cells=8), BENCHMARKS["Tilt"], 64, 10**7, record=1, gap_regret=True
    )
    finals = np.sort(coarse.gap_regret.values.ravel())
    print(f"\nWith 8 cells, the median is {np.median(finals):,.0f} and the worst two {finals[-2:]}")


def switches() -> None:
    problems = {"Tilt": None, "Tilt, 128 cells": 128, "River": None}
    heading("Pooling", "Smoothing", "Bernstein", *problems)
    for chosen in itertools.product(["on", "off"], ["off", "on"], ["on", "off"]):
        entries = []
        for name, cells in problems.items():
            agent = uj.KernelUCRL(
                cells=cells,
                bandwidth=2 * (chosen[0] == "on"),
                smoothing=chosen[1] == "on",
                bonus="bernstein" if chosen[2] == "on" else "hoeffding",
            )
            data = sweep(f"{' '.join(chosen)}/{name}", agent, BENCHMARKS[name.split(",")[0]])
            entries.append(entry(data))
        row(*chosen, *entries)


def wide_walk() -> uj.Env:
    """Steps of ±0.15 under Gaussian noise of ¼, clipped to [0, 1]. Rewards are Bernoulli."""

    def aim(state: jax.Array, action: jax.Array) -> jax.Array:
        return state + 0.15 * (2 * action - 1)

    def mean_reward(state: jax.Array, action: jax.Array) -> jax.Array:
        return 0.75 * state[0] ** 4 + 0.25 * (1 - state[0]) * (1 - action)

    def step(key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        shock, coin = jax.random.split(key)
        moved = aim(state, action) + 0.25 * jax.random.normal(shock)
        return jnp.clip(moved, 0, 1), jax.random.bernoulli(coin, mean_reward(state, action))

    def masses(state: jax.Array, action: jax.Array, edges: jax.Array) -> jax.Array:
        below = jax.scipy.stats.norm.cdf(edges[1:-1], aim(state, action), 0.25)
        return jnp.diff(below, prepend=0.0, append=1.0)

    parts = {"reset": lambda key: [0.05], "step": step, "mean_reward": mean_reward}
    return uj.make_env(**parts, masses=masses, num_actions=2, low=0, high=1)


def smoothing() -> None:
    """UCCRL-KD against UCCRL, paired by seed, at equal cells and at those of its theorems."""

    def against(plain: np.ndarray, data: Any) -> str:
        change = mean_interval(data.gap_regret.values[:, -1] - plain)
        return "{:+.1%} ({:+.1%} to {:+.1%})".format(*(x / plain.mean() for x in change))

    tank = from_manual("how-to/true-regret.md", "known_tank")
    heading("Problem", "Cells", "UCCRL-KD", "With the theorem's cells")
    for e, env in (BENCHMARKS | {"The manual's tank": tank, "A wide walk": wide_walk()}).items():
        plain, smoothed = (sweep(f"{a}/{e}", LEARNERS[a], env) for a in ("UCCRL", "UCCRL-KD"))
        cells = uj.UCCRLKD(confidence="paper").cells_for(env.spec, STEPS, env.spec.dim)
        finer = sweep(f"UCCRL-KD, finer/{e}", uj.UCCRLKD(cells=cells), env)
        finals = plain.gap_regret.values[:, -1].astype(np.float64)
        found = against(finals, smoothed), f"{cells}: {against(finals, finer)}"
        row(e, str(plain.cells.item()), *found)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (smoothness, seeds, switches, smoothing)}
    for name in sys.argv[1:] or parts:
        parts[name]()
