"""How far gaps from a grid are from the exact ones: `python scripts/gaps.py`.

Each benchmark is wrapped in `make_env`, which hides its own gaps. A learner then takes the same
steps in both. It prints the table in docs/environments.md.
"""

import math
import time

import jax
import numpy as np

import uccrl_jax as uj
from uccrl_jax.envs.gains.gaps import gaps_of

STEPS, SEEDS = 10**6, 4
BENCHMARKS = {
    "CosineTilt()": uj.envs.CosineTilt(),
    "SmoothRiver()": uj.envs.SmoothRiver(),
    "NarrowPeak()": uj.envs.NarrowPeak(),
    "CosineTilt(dim=2)": uj.envs.CosineTilt(dim=2),
    "SmoothRiver(dim=2)": uj.envs.SmoothRiver(dim=2),
    "Vortex()": uj.envs.Vortex(),
    "CosineTilt(dim=3)": uj.envs.CosineTilt(dim=3),
    "SmoothRiver(dim=3)": uj.envs.SmoothRiver(dim=3),
}


def wrapped(env: uj.Env) -> uj.Env:
    functions = ("reset", "noise", "step", "mean_reward", "masses")
    given = {name: getattr(env, name) for name in functions}
    return uj.make_env(**given, **env.spec.keywords(), optimal_gain=math.nan)


def played(gaps, env: uj.Env, steps) -> np.ndarray:
    gap = jax.vmap(lambda obs, action: gaps.at(env, obs, action, 0))
    return np.asarray(jax.jit(gap)(steps.obs, steps.actions), np.float64)


def main() -> None:
    print("| Problem | Largest error of a gap | Error of `gap_regret` | Seconds |\n|---|---|---|---|")
    for name, env in BENCHMARKS.items():
        own, began = wrapped(env), time.process_time()
        gaps, seconds = gaps_of(own), time.process_time() - began
        worst, sums = 0.0, np.zeros(2)
        for seed in range(SEEDS):
            steps = uj.run(uj.KernelUCRL(), env, jax.random.key(seed), STEPS, window=STEPS).window
            found, exact = played(gaps, own, steps), played(gaps_of(env), env, steps)
            worst, sums = max(worst, abs(found - exact).max()), sums + [found.sum(), exact.sum()]
        print(f"| `{name}` | {worst:.0e} | {sums[0] / sums[1] - 1:+.3%} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
