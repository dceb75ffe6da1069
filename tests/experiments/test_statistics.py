import numpy as np
from scipy import stats

from uccrl_jax.experiments.statistics import mean_interval


def test_matches_scipys_interval():
    values = np.random.default_rng(0).normal(size=7)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    np.testing.assert_allclose(mean_interval(values), [values.mean(), *expected])


def test_one_seed_has_no_interval():
    np.testing.assert_array_equal(mean_interval(np.array([3.0])), [3, np.nan, np.nan])
