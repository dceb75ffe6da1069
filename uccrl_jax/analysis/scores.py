"""Normalised scores and their aggregates over environments, on plain arrays.

The interquartile mean and the chance of beating another learner are from Agarwal et al. (2021),
"Deep reinforcement learning at the edge of the statistical precipice". Arrays of runs have the
shape [..., learners, environments, seeds], and more is better.

Intervals are Student's, with the jackknife's standard error. It leaves out one seed at a time, from
every learner and environment at once. So each environment keeps its weight, as in a stratified
bootstrap, and runs that share a seed are not taken for independent ones. A few seeds often show no
spread at all, as when one learner wins every time, so each interval also allows for what one more
seed could change. `scripts/rank_coverage.py` measures the result.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from uccrl_jax.analysis.statistics import LEVEL, Interval

MAX_GROUPS = 100
"""More seeds than this are left out in groups."""

_ALLOWANCE = 1.25
"""What one more seed could change, as a multiple of the range from the first decile to the last.

A multiple of 1 is barely enough for scores that are whole numbers.
"""


class Anchor(NamedTuple):
    """A result to measure from, in each environment: a given number, or some learner's.

    That is its interquartile mean. A plain mean hangs on rare runs, which a few seeds do not show.
    """

    given: np.ndarray  # [environments]; 0 where it is a learner's
    weights: np.ndarray  # [learners, environments]; 1 for that learner

    def at(self, runs: np.ndarray) -> np.ndarray:
        """The anchor's value in each environment, with the shape [..., environments]."""
        used = self.weights.any(axis=-1)
        middles = interquartile_mean(runs[..., used, :, None, :])
        return self.given + (self.weights[used] * middles).sum(axis=-2)


def percentiles(runs: np.ndarray) -> np.ndarray:
    """The share of all the runs in its environment that each run beats. A tie counts half."""
    pooled = runs.swapaxes(-3, -2)
    flat = pooled.reshape(*pooled.shape[:-2], -1)
    return ((_ranks(flat) - 0.5) / flat.shape[-1]).reshape(pooled.shape).swapaxes(-3, -2)


def between(runs: np.ndarray, zero: Anchor, one: Anchor) -> np.ndarray:
    """Scores on the linear scale that two anchors fix."""
    low, high = (anchor.at(runs)[..., None, :, None] for anchor in (zero, one))
    with np.errstate(divide="ignore", invalid="ignore"):
        return (runs - low) / (high - low)


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Each learner's mean over the middle half of its runs. One on a quartile counts in part."""
    ordered = np.sort(scores.reshape(*scores.shape[:-2], math.prod(scores.shape[-2:])))
    return ordered @ np.diff(np.linspace(0, 1, ordered.shape[-1] + 1).clip(0.25, 0.75)) * 2


def chance_of_beating(pair: np.ndarray) -> np.ndarray:
    """How often a run of the first of two learners beats one of the second with another seed."""
    first, second, seeds = pair[..., 0, :, :], pair[..., 1, :, :], pair.shape[-1]
    ranks = _ranks(np.concatenate([first, second], axis=-1))
    wins = ranks[..., :seeds].sum(axis=-1) - seeds * (seeds + 1) / 2  # Mann and Whitney's U
    same_seed = (np.sign(first - second) + 1).sum(axis=-1) / 2
    return (wins - same_seed).mean(axis=-1) / (seeds * (seeds - 1))


def chance_interval(pair: np.ndarray) -> Interval:
    return _share_interval(chance_of_beating, pair)


def percentile_iqm(runs: np.ndarray) -> Interval:
    return _share_interval(lambda x: interquartile_mean(percentiles(x)), runs)


def anchored_iqm(
    runs: np.ndarray, zero: Anchor, one: Anchor, error: np.ndarray | float = 0.0
) -> Interval:
    """`error` [environments, 1] bounds what the error of ρ* adds to all of an environment's runs.

    If the anchors cannot be told apart in some environment, the interval is unbounded.
    """
    estimate, margin = _jackknife(lambda x: interquartile_mean(between(x, zero, one)), runs)
    # Deciles, since the extreme runs that the mean ignores should not widen its interval.
    bottom, top = np.quantile(between(runs, zero, one), [0.1, 0.9], axis=(-2, -1))
    spread, is_reference = top - bottom, (zero.weights + one.weights).any(axis=-1)
    spread = np.maximum(spread, (spread * is_reference).max(axis=-1, keepdims=True))
    margin += _ALLOWANCE * spread / runs.shape[-1]

    shifted = [runs - error, runs + error]
    _, doubt = _jackknife(lambda x: one.at(x) - zero.at(x), runs)
    is_clear = np.all([one.at(x) - zero.at(x) > doubt for x in shifted], axis=(0, -1))
    margin = np.where(is_clear[..., None], margin, np.inf)
    scores = np.sort([between(x, zero, one) for x in shifted], axis=0)
    low, high = interquartile_mean(scores)
    return Interval(estimate, low - margin, high + margin)


def _share_interval(statistic: Callable[[np.ndarray], np.ndarray], runs: np.ndarray) -> Interval:
    estimate, margin = _jackknife(statistic, runs)
    margin = np.hypot(margin, 1 / runs.shape[-1])
    return Interval(estimate, np.maximum(estimate - margin, 0), np.minimum(estimate + margin, 1))


def _jackknife(
    statistic: Callable[[np.ndarray], np.ndarray], runs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The statistic, and half the width of Student's interval."""
    from scipy.special import stdtrit

    count = min(runs.shape[-1], MAX_GROUPS)
    groups = np.arange(runs.shape[-1]) % count
    without = [statistic(runs[..., groups != group]) for group in range(count)]
    error = np.sqrt((count - 1) * np.var(without, axis=0))
    return statistic(runs), stdtrit(count - 1, (1 + LEVEL) / 2) * error


def _ranks(values: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata

    return rankdata(values, axis=-1)
