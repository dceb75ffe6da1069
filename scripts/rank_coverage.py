"""How often `rank`'s intervals cover: `python scripts/rank_coverage.py`, about 4 core-minutes.

Three learners play 2 or 6 environments in different units. One is a poor reference; the other two
are equal, close or far apart. Runs that share a seed are independent, or correlated both across
learners and across environments. The truth is the same statistic of 100,000 seeds.
"""

import itertools

import numpy as np
import pandas as pd
from scipy.special import ndtr

from uccrl_jax.analysis import scores
from uccrl_jax.analysis.statistics import Interval

TRIALS, SEEDS, ENVS, GAPS, SHARED = 1000, [5, 8, 16, 32], [2, 6], [0, 1, 3], [0, 0.4]
POOR, BEST = -8, 8
LAWS = {  # each makes a result of a standard normal draw
    "Normal": lambda z: z,
    "Uniform": lambda z: 12**0.5 * (ndtr(z) - 0.5),
    "Exponential regret": lambda z: 1 + np.log(ndtr(z)),
    "Log-normal regret, σ = 1": lambda z: -np.exp(-z) / 2,
    "Heavy tails": lambda z: z * np.exp(z**2 / 8) / 1.5,
    "One run in ten trapped": lambda z: z - 10 * (ndtr(z) < 0.1),
    "Whole numbers": np.round,
}


def draw(rng, law, gap, shared, trials, envs, seeds):
    """Runs [trials, learners, environments, seeds], and each environment's unit."""
    parts = [(shared, 1, 1), (shared, 1, envs), (1 - 2 * shared, 3, envs)]
    z = sum(share**0.5 * rng.normal(size=(trials, *shape, seeds)) for share, *shape in parts)
    means = np.stack([np.full(envs, POOR), np.zeros(envs), gap * np.linspace(0.5, 1.5, envs)])
    units = 100.0 ** np.arange(envs)
    return (law(z) + means[..., None]) * units[:, None], units


def anchors(units):
    """By name, what scores 0 and what scores 1."""
    nobody, poor = np.zeros((3, len(units))), np.outer([1, 0, 0], np.ones(len(units)))
    best = scores.Anchor(BEST * units, nobody)
    return {
        "IQM, given scores": (scores.Anchor(POOR * units, nobody), best),
        "IQM, reference learner": (scores.Anchor(0 * units, poor), best),
    }


def truths(runs, units):
    scales = {name: scores.between(runs, *ends) for name, ends in anchors(units).items()}
    scales["IQM, default"] = scores.percentiles(runs)
    found = {name: scores.interquartile_mean(x) for name, x in scales.items()}
    return found | {"Chance": scores.chance_of_beating(runs[:, [2, 1]])}


def intervals(runs, units) -> dict[str, Interval]:
    found = {name: scores.anchored_iqm(runs, *ends) for name, ends in anchors(units).items()}
    found["IQM, default"] = scores.percentile_iqm(runs)
    return found | {"Chance": scores.chance_interval(runs[:, [2, 1]])}


def main() -> None:
    rng, rows = np.random.default_rng(2021), []
    for (name, law), envs, gap, shared in itertools.product(LAWS.items(), ENVS, GAPS, SHARED):
        truth = truths(*draw(rng, law, gap, shared, 1, envs, 100_000))
        for seeds in SEEDS:
            found = intervals(*draw(rng, law, gap, shared, TRIALS, envs, seeds))
            for kind, (_, low, high) in found.items():
                covered = ((low <= truth[kind]) & (truth[kind] <= high)).mean(axis=0)
                rows += [(kind, name, seeds, envs, gap, shared, x) for x in np.ravel(covered)]
    frame = pd.DataFrame(rows, columns=["kind", "law", "seeds", "envs", "gap", "shared", "covered"])
    for index in ("law", "seeds"):
        print("The least coverage in any case:")
        print(frame.pivot_table("covered", index, "kind", "min").round(3).to_string(), end="\n\n")
    print("The mean over all cases:")
    print(frame.groupby("kind").covered.mean().round(3).to_string())


if __name__ == "__main__":
    main()
