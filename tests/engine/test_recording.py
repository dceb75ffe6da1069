import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uccrl_jax.engine import recording


@given(st.integers(1, 500), st.integers(1, 600) | st.integers(1, 2**31 - 1))
def test_a_count_gives_that_many_steps_ending_at_the_end(count, steps):
    marks = recording.marks(count, 0, steps)
    assert len(marks) == min(count, steps)
    assert marks[-1] == steps
    assert (np.diff(marks, prepend=0) > 0).all()


def test_spacing_suits_linear_and_log_axes():
    marks = recording.marks(200, 0, 10**7)
    assert np.diff(marks).max() < 10**7 / 90
    assert (marks[1:] <= 1.2 * marks[:-1] + 1).all()


def test_listed_steps_gain_the_end():
    assert recording.marks([1e1, 50], 0, 100).tolist() == [10, 50, 100]
    assert recording.marks(range(50, 101, 50), 0, 100).tolist() == [50, 100]
    assert recording.marks([], 0, 100).tolist() == [100]


@pytest.mark.parametrize("record", [0, 2.5, [0], [101], [5, 5], [7, 6], [1.5], [[1]], ["1"], None])
def test_refuses(record):
    with pytest.raises(ValueError, match="record"):
        recording.marks(record, 0, 100)
