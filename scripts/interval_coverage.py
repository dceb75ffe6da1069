"""How often `report`'s intervals cover the mean: `python -m scripts.interval_coverage`."""

import numpy as np
from scipy import stats

from scripts.manual import heading, row
from uccrl_jax.analysis.statistics import mean_interval

SAMPLES, AT_ONCE = 20_000, 500
LAWS = {
    "Normal": stats.norm(),
    "Exponential": stats.expon(),
    "Log-normal, σ = ½": stats.lognorm(0.5),
}


def coverage(law: stats.rv_continuous, seeds: int) -> float:
    drawn = law.rvs((SAMPLES // AT_ONCE, seeds, AT_ONCE), random_state=0)
    intervals = map(mean_interval, drawn)
    return float(
        np.mean([(low <= law.mean()) & (law.mean() <= high) for _, low, high in intervals])
    )


if __name__ == "__main__":
    heading("Seeds", *LAWS)
    for seeds in 4, 8, 16, 64:
        row(str(seeds), *(f"{coverage(law, seeds):.0%}" for law in LAWS.values()))
