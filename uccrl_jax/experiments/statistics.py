"""Statistics over seeds."""

from typing import NamedTuple

import numpy as np

LEVEL = 0.95


class Interval(NamedTuple):
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def mean_interval(values: np.ndarray) -> Interval:
    """The mean along the first axis, with Student's interval. Too few rows give NaN."""
    from scipy.special import stdtrit

    values = np.asarray(values, np.float64)
    count, unknown = len(values), np.full(values.shape[1:], np.nan)
    mean = values.mean(axis=0) if count else unknown
    error = values.std(axis=0, ddof=1) / np.sqrt(count) if count > 1 else unknown
    half = stdtrit(count - 1, (1 + LEVEL) / 2) * error
    return Interval(mean, mean - half, mean + half)
