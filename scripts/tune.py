"""Choose each rival's scale and cells: `.venv/bin/python scripts/tune.py [NAME...]`.

All take about 15 core-minutes. The narrow peak and the vortex are held out. Results are kept in
runs/tune, and it resumes.
"""

import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import uccrl_jax as uj

SEEDS, STEPS, CELLS = range(1000, 1016), 10**6, [16, 32]
LEAST_REGRET = 100
"""Smaller means are lost in the noise."""

BONUS_SCALES = [2.0**-i for i in range(8)]
LEARNERS = {
    "uccrl": (uj.UCCRL(), BONUS_SCALES),
    "uccrl-kd": (uj.UCCRLKD(), BONUS_SCALES),
    "bernstein": (uj.UCCRL(confidence="bernstein"), BONUS_SCALES),
    "sccal-plus": (uj.SCCALPlus(), BONUS_SCALES),
    "psrl": (uj.PSRL(), [2.0 ** (1 - i / 2) for i in range(8)]),
}


def walk(
    aim: Callable[..., jax.Array], deviation: float, pay: Callable[..., jax.Array]
) -> uj.envs.Env:
    """s' = aim(s, a) plus Gaussian noise, clipped to [0, 1]. Rewards are Bernoulli."""

    def mean_reward(state: jax.Array, action: jax.Array) -> jax.Array:
        return pay(state[0], action)

    def step(key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        shock, coin = jax.random.split(key)
        moved = aim(state, action) + deviation * jax.random.normal(shock)
        return jnp.clip(moved, 0, 1), jax.random.bernoulli(coin, mean_reward(state, action))

    def masses(state: jax.Array, action: jax.Array, edges: jax.Array) -> jax.Array:
        below = jax.scipy.stats.norm.cdf(edges[1:-1], aim(state, action), deviation)
        return jnp.diff(below, prepend=0.0, append=1.0)

    parts = {"reset": lambda key: [0.05], "step": step, "mean_reward": mean_reward}
    return uj.make_env(**parts, masses=masses, num_actions=2, low=0, high=1)


def stride(size: float) -> Callable[..., jax.Array]:
    return lambda s, a: s + size * (2 * a - 1)


def slope(s: jax.Array, a: jax.Array) -> jax.Array:
    return 0.75 * s**4 + 0.25 * (1 - s) * (1 - a)


def problems() -> dict[str, uj.envs.Env]:
    def bump(s: jax.Array, a: jax.Array) -> jax.Array:
        return 0.95 * jax.nn.relu(1 - ((s - 0.62) / 0.04) ** 2) + 0.15 * jax.nn.relu(1 - s / 0.4)

    return {
        "tilt": uj.envs.CosineTilt(),
        "river": uj.envs.SmoothRiver(),
        "quick walk": walk(stride(0.1), 0.1, slope),
        "slow walk": walk(stride(0.02), 0.02, slope),
        "bump": walk(stride(0.04), 0.03, bump),
    }


def main() -> None:
    envs = problems()
    for name in sys.argv[1:] or LEARNERS:
        agent, scales = LEARNERS[name]
        grid = {"agent.cells": CELLS, "agent.scale": scales}
        data = uj.sweep(agent, envs, SEEDS, STEPS, grid=grid, record=1, out=f"runs/tune/{name}")
        regret = data.pseudo_regret.mean("seed").squeeze(drop=True)
        score = np.exp(np.log(regret.clip(LEAST_REGRET)).mean("env"))
        print(name, "(geometric mean over the problems)", score.to_pandas().round(), sep="\n")
        print("Best:", regret.isel(score.argmin(...)).to_dataframe().round(3), sep="\n", flush=True)


if __name__ == "__main__":
    main()
