import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import assert_same_bits, member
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


@jax.jit
def alone(table, batch, values):
    table = table.scaled(np.float32(0.9)).add(*batch)
    return table, table.totals()(values)


@jax.jit
@jax.vmap
def in_a_batch(needed, table, batch, values):
    table = table.scaled_where(needed, np.float32(0.9)).add_where(needed, *batch)
    return table, table.with_totals(needed, lambda totals: totals(values), np.ones((2, 70), "f4"))


@pytest.mark.rounding
def test_the_methods_for_a_batch_give_the_same_bits_and_leave_the_rest_alone():
    rng, shape = np.random.default_rng(0), (3, 20)
    tables = jax.vmap(lambda _: SuccessorCounts.empty(70, 2))(np.arange(3))
    for turn in range(25):
        needed, values = (rng.random(3) < 0.7) & (turn != 3), rng.random((3, 70), np.float32)
        weights = rng.random((*shape, 70), np.float32) * (rng.random((*shape, 70)) < 0.8)
        batch = *(rng.integers(0, n, shape, np.int32) for n in (2, 70)), weights
        before = jax.device_get(tables), batch, values
        found = tables, _ = jax.device_get(in_a_batch(needed, *before))
        for i in range(3):
            kept = member(before[0], i), np.ones((2, 70), np.float32)
            assert_same_bits(member(found, i), alone(*member(before, i)) if needed[i] else kept)
    assert tables.used.max() > 64  # past the first sizes
