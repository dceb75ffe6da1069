from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uccrl_jax.core import sums


def total(values):
    result = sums.Sum.zeros(())
    for value in values:
        result = result.add(*sums.digits(jnp.float32(value)))
    return result


@given(st.lists(st.floats(-1, 1, width=32), min_size=1, max_size=12))
def test_sum_is_exact_and_ignores_order(values):
    forward = total(values)
    assert [int(x) for x in forward] == [int(x) for x in total(values[::-1])]
    got = sum(Fraction(int(part), 2 ** (20 * i)) for i, part in enumerate(forward))
    assert abs(got - sum(map(Fraction, values))) <= len(values) * Fraction(1, 2**41)


def test_small_negative_total_keeps_its_digits():
    np.testing.assert_allclose(total([0.75, -0.75, -1e-7]).value(), -1e-7, rtol=1e-5)


def test_a_full_block_of_ones_fits():
    high, low = sums.digits(jnp.ones(sums.MAX_TERMS))
    assert total([0.4999]).add(high.sum(), low.sum()).value() == np.float32(1024.4999)
