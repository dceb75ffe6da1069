import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.helpers import keys
from uccrl_jax.core import random

words = st.integers(0, 2**32 - 1).map(np.uint32)


@given(words, words)
def test_fold_in_is_jaxs(seed, count):
    key = jax.random.key(seed)
    assert random.fold_in(jax.random.key_data(key), count) == jax.random.fold_in(key, count)


def test_uniforms_are_uniform_and_independent():
    draws = np.array(jax.jit(jax.vmap(lambda key: random.uniforms(key, 5)))(keys(50_000)))
    assert draws.min() > 0
    assert draws.max() < 1
    assert min(stats.kstest(row, "uniform").pvalue for row in draws) > 1e-3
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(5), atol=0.02)
