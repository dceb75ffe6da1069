import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uccrl_jax.estimation.successor_counts import SuccessorCounts

PLACES, ACTIONS, BATCH = 21, 3, 12


@jax.jit
def totals(batches, values):
    table = SuccessorCounts.empty(PLACES, ACTIONS)
    table, _ = jax.lax.scan(lambda table, batch: (table.add(*batch), None), table, batches)
    return table.totals()(values), table.total_from(5, values), table.used


@given(st.integers(0, 10**6), st.floats(0, 1))
def test_totals_match_a_dense_table(seed, share):
    rng, shape = np.random.default_rng(seed), (4, BATCH)
    actions, arrivals = (rng.integers(0, n, shape, np.int32) for n in (ACTIONS, PLACES))
    weights = rng.random((*shape, PLACES), np.float32) * (rng.random((*shape, PLACES)) < share)
    values, dense = rng.random(PLACES, np.float32), np.zeros((PLACES, ACTIONS, PLACES))
    np.add.at(dense, (arrivals, actions), weights)

    everywhere, at_one, used = totals((actions, arrivals, weights), values)
    np.testing.assert_allclose(everywhere, np.tensordot(values, dense, 1), rtol=1e-5)
    np.testing.assert_allclose(at_one, values @ dense[..., 5], rtol=1e-5)
    np.testing.assert_array_equal(used, dense.any(axis=1).sum(axis=0))
