"""Experiments on KernelUCRL and UCCRL-KD: `python -m scripts.ablations [PART...]`.

The parts are smoothness, seeds, switches and smoothing. All take about 15 minutes on one core.
Results are kept in runs/ablations, and it resumes.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import uccrl_jax as uj
from scripts.manual import from_manual, heading, row, run_parts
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


def change(old: Any, new: Any, digits: int = 1) -> str:
    """In mean gap regret, paired by seed, as a share of the old mean and with its 95% interval."""
    before, after = (data.gap_regret.values[:, -1].astype(np.float64) for data in (old, new))
    shares = (f"{x / before.mean():+,.{digits}%}" for x in mean_interval(after - before))
    return "{} ({} to {})".format(*shares)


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

    def runs(name: str, pooling: str, smoothing: str, variance: str) -> Any:
        agent = uj.KernelUCRL(
            cells=problems[name],
            bandwidth=2 * (pooling == "on"),
            smoothing=smoothing == "on",
            bonus="bernstein" if variance == "on" else "hoeffding",
        )
        folder = f"{pooling} {smoothing} {variance}/{name}"
        return sweep(folder, agent, BENCHMARKS[name.split(",")[0]])

    heading("Pooling", "Smoothing", "Observed variance", *problems)
    default, *others = itertools.product(["on", "off"], ["off", "on"], ["on", "off"])
    plain = {name: runs(name, *default) for name in problems}
    for chosen in others:
        row(*chosen, *(change(plain[name], runs(name, *chosen), 0) for name in problems))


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
    tank = from_manual("how-to/true-regret.md", "known_tank")
    heading("Problem", "Cells", "UCCRL-KD", "With the theorem's cells")
    for e, env in (BENCHMARKS | {"The manual's tank": tank, "A wide walk": wide_walk()}).items():
        plain, smoothed = (sweep(f"{a}/{e}", LEARNERS[a], env) for a in ("UCCRL", "UCCRL-KD"))
        cells = uj.UCCRLKD(confidence="paper").cells_for(env.spec, STEPS, env.spec.dim)
        finer = sweep(f"UCCRL-KD, finer/{e}", uj.UCCRLKD(cells=cells), env)
        found = change(plain, smoothed), f"{cells}: {change(plain, finer)}"
        row(e, str(plain.cells.item()), *found)


if __name__ == "__main__":
    run_parts(smoothness, seeds, switches, smoothing)
