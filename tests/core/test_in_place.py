import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.helpers import assert_same_bits
from uccrl_jax.core.compiler.in_place import masked

IN_PLACE = {
    "set": lambda x, i: x.at[i, 1].set(7.0),
    "add, twice at one place": lambda x, i: x.at[jnp.stack([i, i, 0])].add(1.0),
    "a negative index": lambda x, i: x.at[-i - 1].multiply(3.0),
    "a promise": lambda x, i: x.at[i].max(9.0, mode="promise_in_bounds"),
    "a slice that is clamped": lambda x, i: lax.dynamic_update_slice(x, x[:2] + 1, (i + 99, 0)),
    "flat": lambda x, i: x.ravel().at[i].set(-1.0).reshape(x.shape),
    "two writes": jax.jit(lambda x, i: (y := x.at[i].add(1.0)).at[0].set(y[i])),
    "nothing": lambda x, i: x,
}
SELECTED = {
    "clip": lambda x, i: x.at[i + 99].set(5.0, mode="clip"),
    "everything": lambda x, i: x.at[:].set(2.0),
    "decay, then a write": lambda x, i: (x / 2).at[i].set(0.0),
    "a write, then rounding": lambda x, i: (x.at[i].add(0.5)).astype(int).astype(x.dtype),
    "a loop": lambda x, i: lax.fori_loop(0, 2, lambda j, x: x.at[i + j].add(1.0), x),
}


@pytest.mark.parametrize("name", IN_PLACE | SELECTED)
def test_only_the_members_that_need_it_change(name):
    write = (IN_PLACE | SELECTED)[name]

    def update(tree):
        return write(*tree), tree[1] + 1

    tables, indices = jnp.arange(132.0).reshape(4, 11, 3) / 4, jnp.int32([0, 3, 5, 9])
    needed = np.array([True, False, True, False])
    batched = jax.jit(jax.vmap(lambda needed, *tree: masked(needed, update, tree)))
    new, counts = jax.jit(jax.vmap(update))((tables, indices))
    expected = np.where(needed[:, None, None], new, tables), np.where(needed, counts, indices)
    assert_same_bits(batched(needed, tables, indices), expected)
    program = str(jax.make_jaxpr(batched)(needed, tables, indices))
    assert ("f32[4,11,3] = select_n" in program) == (name in SELECTED)


def test_leaves_that_swap_places_are_selected():
    def swap(pair):
        return pair[1].at[0].set(9), pair[0]

    pair = jnp.int32([1, 2]), jnp.int32([3, 4])
    assert_same_bits(masked(jnp.array(False), swap, pair), pair)
    assert_same_bits(masked(jnp.array(True), swap, pair), swap(pair))
