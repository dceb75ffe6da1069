import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uccrl_jax.engine import recording


@given(st.integers(1, 500), st.integers(1, 600) | st.integers(1, 2**31 - 1))
def test_a_count_gives_that_many_steps_ending_at_the_end(count, steps):
    record_steps = recording.record_steps(count, 0, steps)
    assert len(record_steps) == min(count, steps)
    assert record_steps[-1] == steps
    assert (np.diff(record_steps, prepend=0) > 0).all()


def test_spacing_suits_linear_and_log_axes():
    record_steps = recording.record_steps(200, 0, 10**7)
    assert np.diff(record_steps).max() < 10**7 / 90
    assert (record_steps[1:] <= 1.2 * record_steps[:-1] + 1).all()


def test_listed_steps_gain_the_end():
    assert recording.record_steps([1e1, 50], 0, 100).tolist() == [10, 50, 100]
    assert recording.record_steps(range(50, 101, 50), 0, 100).tolist() == [50, 100]
    assert recording.record_steps([], 0, 100).tolist() == [100]


@pytest.mark.parametrize("record", [0, 2.5, [0], [101], [5, 5], [7, 6], [1.5], [[1]], ["1"], None])
def test_refuses(record):
    with pytest.raises(ValueError, match="record"):
        recording.record_steps(record, 0, 100)
