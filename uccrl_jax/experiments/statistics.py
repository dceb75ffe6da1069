"""Intervals over seeds, on plain arrays."""

from typing import NamedTuple

import numpy as np

LEVEL = 0.95
RESAMPLES = 1999
BOOTSTRAP_SEEDS = range(8, 5001)
"""With fewer, resamples have too little variety. With more, Student's interval is the same."""


class Interval(NamedTuple):
    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray


def mean_interval(values: np.ndarray) -> Interval:
    """The mean along the first axis, with a studentised bootstrap interval. It is repeatable.

    Regret over seeds is skewed. There the plain percentile interval covers too seldom.
    """
    from scipy.special import stdtrit

    values = np.asarray(values, np.float64)
    count, unknown = len(values), np.full(values.shape[1:], np.nan)
    mean = values.mean(axis=0) if count else unknown
    error = values.std(axis=0, ddof=1) / np.sqrt(count) if count > 1 else unknown
    tails = np.array([1 + LEVEL, 1 - LEVEL]) / 2
    limits = np.multiply.outer(stdtrit(count - 1, tails), np.ones(mean.shape))
    if count in BOOTSTRAP_SEEDS:
        shares = (
            np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
            / count
        )
        shift, square = (np.tensordot(shares, (values - mean) ** power, 1) for power in (1, 2))
        with np.errstate(divide="ignore", invalid="ignore"):
            variance = np.where(square - shift**2 > 1e-12 * square, square - shift**2, 0)
            found = np.quantile(
                shift / np.sqrt(variance / (count - 1)), tails, axis=0, method="nearest"
            )
        limits = np.where(np.isfinite(found), found, limits)  # not if nearly all values are equal
    return Interval(mean, *(mean - limit * error for limit in limits))


def slope_interval(lengths: np.ndarray, values: np.ndarray) -> Interval:
    """The least-squares slope of log(mean value) on log(length), for values [seeds, lengths].

    A seed's runs share their noise, so it is seeds that are resampled: to first order the slope
    is a mean over them.
    """
    means = np.asarray(values, np.float64).mean(axis=0) if len(values) else np.zeros(len(lengths))
    if not (means > 0).all():
        return Interval(*np.full(3, np.nan))
    centred = np.log(lengths) - np.log(lengths).mean()
    weights = centred / (centred @ centred)
    return mean_interval(weights @ np.log(means) + (values / means) @ weights)
