"""Intervals over seeds, on plain arrays.

They are studentised bootstrap intervals, and repeatable. Regret over seeds is skewed,
and there Student's interval and the plain percentile one cover too seldom.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

LEVEL = 0.95
RESAMPLES = 3999
BOOTSTRAP_SEEDS = range(8, 5001)
"""The numbers of seeds that are bootstrapped. Any other number gets Student's interval.

Fewer seeds give too few distinct resamples, and with more the two intervals agree.
"""


class Interval(NamedTuple):
    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def widened(self, error: np.ndarray | float) -> "Interval":
        """Allow for an error that all seeds share, such as that of ρ*."""
        return Interval(self.estimate, self.low - error, self.high + error)


def mean_interval(values: np.ndarray) -> Interval:
    """The mean along the first axis."""
    values = np.asarray(values, np.float64)
    centre = values[0] if len(values) else np.full(values.shape[1:], np.nan)

    def mean(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shift, square = (np.tensordot(shares, (values - centre) ** power, 1) for power in (1, 2))
        return centre + shift, np.where(square - shift**2 > 1e-12 * square, square - shift**2, 0)

    return _within(_interval(mean, len(values)), values)


def slope_interval(
    lengths: np.ndarray, values: np.ndarray, error: np.ndarray | float = 0.0
) -> Interval:
    """The least-squares slope of log(mean value) on log(length), for values [seeds, lengths].

    A seed's runs share their noise, so it is whole seeds that are resampled. `error` [lengths]
    bounds what the error of ρ* adds to every seed's values, with one sign at all lengths.
    """
    centred = np.log(lengths) - np.log(lengths).mean()
    weights = centred / (centred @ centred)

    def slope(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = shares @ values
        influence = (weights / means) @ values.T
        return np.log(np.where(means > 0, means, np.nan)) @ weights, (shares * influence**2).sum(1)

    found = _interval(slope, len(values))
    if (values > 0).all():
        found = _within(found, np.log(values) @ weights)
    if not len(values):
        return found
    possible = values.mean(axis=0) + np.linspace(-1, 1, 101)[:, None] * error
    if not (possible > 0).all():  # a mean near 0 allows any slope
        return found.widened(np.inf)
    shifts = np.log(possible) @ weights - found.estimate
    return Interval(found.estimate, found.low + shifts.min(), found.high + shifts.max())


def median_interval(values: np.ndarray) -> Interval:
    """The median of values that may be infinite, between two of the order statistics."""
    from scipy.special import bdtr

    ordered, count = np.sort(values), len(values)
    if not count:
        return Interval(*np.full(3, np.nan))
    # The median is under the k-th smallest value if fewer than k of them are under it.
    k = int((bdtr(np.arange(count), count, 0.5) <= (1 - LEVEL) / 2).sum())
    ends = ordered[[k - 1, -k]] if k else np.full(2, np.nan)
    return Interval(np.median(ordered), *ends)


def share_interval(hits: np.ndarray, count: int) -> Interval:
    """The share of `count` seeds that did something, with Clopper and Pearson's interval."""
    from scipy.special import betaincinv

    low = np.where(hits > 0, betaincinv(hits, count - hits + 1, (1 - LEVEL) / 2), 0)
    high = np.where(hits < count, betaincinv(hits + 1, count - hits, (1 + LEVEL) / 2), 1)
    return Interval(hits / count, low, high)


def _within(interval: Interval, values: np.ndarray) -> Interval:
    """Clip to the seeds' own range, which one outlier would take a bootstrap far past.

    With few seeds the true value lies outside that range too often.
    """
    if len(values) < BOOTSTRAP_SEEDS.start:
        return interval
    estimate, low, high = interval
    least, most = np.minimum(values.min(axis=0), estimate), np.maximum(values.max(axis=0), estimate)
    return Interval(estimate, np.maximum(low, least), np.minimum(high, most))


def _interval(
    statistic: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], count: int
) -> Interval:
    """For each row of shares of the seeds, `statistic` gives its value and one seed's variance."""
    from scipy.special import stdtrit

    equal, tails = np.ones(count) / max(count, 1), np.array([1 + LEVEL, 1 - LEVEL]) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        (estimate,), (variance,) = statistic(equal[None])
        limits = np.multiply.outer(stdtrit(count - 1, tails), np.ones(np.shape(estimate)))
        if count in BOOTSTRAP_SEEDS:
            values, variances = statistic(_resamples(count) / count)
            errors = (values - estimate) / np.sqrt(variances / (count - 1))
            found = np.quantile(errors, tails, axis=0, method="weibull")
            limits = np.where(np.isfinite(found), found, limits)  # not if most seeds are equal
        low, high = estimate - limits * np.sqrt(variance / (count - 1))
    return Interval(estimate, low, high)


@functools.lru_cache(maxsize=1)
def _resamples(count: int) -> np.ndarray:
    """How often each resample draws each seed. Drawing takes longer than most statistics."""
    drawn = np.random.default_rng(0).multinomial(count, np.ones(count) / count, RESAMPLES)
    return drawn.astype(np.uint8)
