import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from uccrl_jax.core import random

words = st.integers(0, 2**32 - 1).map(np.uint32)


@given(words)
def test_the_bits_are_jaxs_threefry(seed):
    key = jax.random.key(seed)
    hashed = np.array([jax.random.key_data(jax.random.fold_in(key, i)) for i in range(3)])
    expected = ((hashed >> 9) + 0.5) / 2**23
    np.testing.assert_array_equal(random.uniforms(key, 6), expected.ravel())
    np.testing.assert_array_equal(random.uniform_table(key, (1,), page=2), expected[2:, 0])


def test_the_draws_of_successive_steps_are_uniform_and_independent():
    stream = np.uint32([7, 2**32 - 1000])  # it wraps around
    steps = jax.jit(jax.vmap(lambda t: random.uniforms(random.key_at(stream, t), 3)))(
        np.arange(50_001)
    )
    draws = np.concatenate([np.array(steps)[:, :-1], np.array(steps)[:2, 1:]])
    assert draws.min() > 0
    assert draws.max() < 1
    assert min(stats.kstest(row, "uniform").pvalue for row in draws) > 1e-3
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(5), atol=0.02)


def test_log_gamma_follows_its_law():
    shapes = np.float32([0.002, 0.3, 1, 7, 1e6])
    draws = np.array(
        jax.jit(random.log_gamma)(jax.random.key(0), np.tile(shapes, (20_000, 1))), float
    )
    for shape, column in zip(shapes.astype(float), draws.T, strict=True):
        assert stats.kstest(column, stats.loggamma(shape).cdf).pvalue > 1e-3


def test_a_tables_hash_is_not_fused_into_a_reduction():
    """With 8 columns in place of these 4, such a kernel takes minutes to compile."""
    best = jax.jit(lambda key: random.uniform_table(key, (32, 4)).argmax(axis=1))
    kernels = best.lower(jax.random.key(0)).compile().as_text().split("\n\n")
    reductions = [text for text in kernels if text.startswith("%") and " reduce(" in text]
    assert reductions
    assert all(text.count(" xor(") < 10 for text in reductions)
