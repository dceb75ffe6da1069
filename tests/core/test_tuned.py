import jax
import numpy as np
import pytest

from uccrl_jax.core.compiler import tuned


@pytest.mark.parametrize("size", [1, 12, 32, 64, 100])
def test_sort_is_stable(size):
    keys = np.random.default_rng(size).integers(0, 9, (50, size), np.int32)
    found, order = jax.jit(jax.vmap(lambda x: tuned.sort(x, 8)))(keys)
    np.testing.assert_array_equal(found, np.sort(keys))
    np.testing.assert_array_equal(order, keys.argsort(kind="stable"))


@pytest.mark.parametrize("size", [1, 7, 500])
def test_nearest_is_the_first_least_distance(size):
    rng = np.random.default_rng(0)
    distances = rng.integers(0, size, (200, size)).astype(np.float32) / 7  # with ties
    distances[np.arange(size) >= rng.integers(0, size + 1, (200, 1))] = np.inf
    found = jax.jit(jax.vmap(tuned.nearest))(distances)
    np.testing.assert_array_equal(found, distances.argmin(axis=1))
