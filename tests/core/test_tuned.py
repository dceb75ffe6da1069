import jax
import numpy as np
import pytest

from uccrl_jax.core.compiler import tuned


@pytest.mark.parametrize("size", [1, 12, 32, 64, 100])
def test_tuned_forms_agree_with_numpy_also_on_ties(size):
    rng = np.random.default_rng(size)
    keys = rng.integers(0, 9, (50, size), np.int32)
    floats = np.where(keys > 4, np.inf, keys).astype(np.float32)
    floats[0], table = np.inf, np.int32([-1, 2, 2, 7])

    @jax.jit
    def found(keys, floats):
        return (
            *jax.vmap(lambda x: tuned.sort(x, 8))(keys),
            tuned.argmin(floats),
            tuned.count_up_to(table, keys),
        )

    order, counts = keys.argsort(kind="stable"), table.searchsorted(keys, "right")
    for x, y in zip(
        found(keys, floats), (np.sort(keys), order, floats.argmin(1), counts), strict=True
    ):
        np.testing.assert_array_equal(x, y)


@pytest.mark.parametrize("size", [1, 7, 500])
def test_nearest_is_the_first_least_distance(size):
    rng = np.random.default_rng(0)
    distances = rng.integers(0, size, (200, size)).astype(np.float32) / 7  # with ties
    distances[np.arange(size) >= rng.integers(0, size + 1, (200, 1))] = np.inf
    found = jax.jit(jax.vmap(tuned.nearest))(distances)
    np.testing.assert_array_equal(found, distances.argmin(axis=1))
