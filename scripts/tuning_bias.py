"""The bias of a tuned report when all settings are equal: `python -m scripts.tuning_bias`."""

import numpy as np

import uccrl_jax as uj
from tests.synthetic import results

TRIALS, SETTINGS, SEEDS = 2000, 8, 16


def main() -> None:
    # Each learner is a trial. Its regrets are exponential, with mean 1 in both environments.
    finals = np.random.default_rng(0).exponential(size=(2, TRIALS, SETTINGS, SEEDS))
    data = results(finals, env=["x", "y"], agent=np.arange(TRIALS), scale=np.arange(SETTINGS))
    print(f"The best on all seeds: {finals.mean(axis=-1).min(axis=-1).mean():.3f}")
    for per_env in (True, False):
        table = uj.report(uj.tune(data, per_env=per_env))
        covered = ((table.low <= 1) & (table.high >= 1)).mean()
        mean, error = table["mean"].mean(), table["mean"].sem()
        print(f"per_env={per_env}: {mean:.3f} ± {error:.3f}; intervals cover {covered:.1%}")


if __name__ == "__main__":
    main()
