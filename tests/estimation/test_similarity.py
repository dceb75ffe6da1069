import jax
import numpy as np
import pytest

from uccrl_jax.estimation.similarity import nearest


@pytest.mark.parametrize("size", [1, 7, 500])
def test_nearest_is_the_first_least_distance(size):
    rng = np.random.default_rng(0)
    distances = rng.integers(0, size, (200, size)).astype(np.float32) / 7  # with ties
    distances[np.arange(size) >= rng.integers(0, size + 1, (200, 1))] = np.inf
    np.testing.assert_array_equal(jax.jit(jax.vmap(nearest))(distances), distances.argmin(axis=1))
