"""How far gaps from a grid are from the exact ones: `python -m scripts.gaps`.

Each benchmark is wrapped in `make_env`, which hides its own gaps. Both kinds are then read along
one run of KernelUCRL. It prints the table in docs/how-to/true-regret.md.
"""

import math

import jax
import numpy as np

import uccrl_jax as uj
from scripts.manual import heading, row
from uccrl_jax.envs.gains.gap_methods import gaps_of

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
    heading("Problem", "Largest error of a gap", "Error of the sum")
    for name, env in BENCHMARKS.items():
        own = wrapped(env)
        count = 10**6 if env.spec.dim < 3 else 10**4
        steps = uj.run(uj.KernelUCRL(), env, jax.random.key(0), count, window=count).window
        found, exact = played(gaps_of(own), own, steps), played(gaps_of(env), env, steps)
        share = found.sum() / exact.sum() - 1
        row(f"`{name}`", f"{abs(found - exact).max():.0e}", f"{share:+.3%}")


if __name__ == "__main__":
    main()
