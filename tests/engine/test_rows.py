import jax.numpy as jnp
import numpy as np

from tests.helpers import assert_same_bits
from uccrl_jax.core.compiler.rows import Rows


def test_rows_give_back_what_they_were_given():
    rng = np.random.default_rng(0)
    arrays = [jnp.float32(rng.random((5, *shape))) for shape in [(), (2, 2), (9,), (0,), (3,), ()]]
    arrays.append(jnp.arange(5))
    rows = Rows.of(arrays)
    assert rows.table.shape == (5, 8)
    assert_same_bits(rows.all(), arrays)
    assert_same_bits(rows.at(jnp.uint32(3)), [x[3] for x in arrays])
