"""Work on the rows of a table that are in use, at a cost that follows their number."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.compiler.batching import least_in_batch
from uccrl_jax.core.pytree import Tree


def map_chunks(function: Callable[..., Tree], used: jax.Array, size: int, *tables: object) -> Tree:
    """`function(*tables)`, which treats each row by itself, for `size` rows at a time.

    Rows of the result from `used` on are zero.
    """
    length = len(jax.tree.leaves(tables)[0])
    size = min(size, length)

    def chunk(start: jax.Array) -> Tree:
        part = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), tables)
        is_used = start + jnp.arange(size, dtype=jnp.int32) < used

        def blanked(x: jax.Array) -> jax.Array:
            return jnp.where(is_used.reshape(-1, *[1] * (x.ndim - 1)), x, jnp.zeros_like(x))

        return jax.tree.map(blanked, function(*part))

    traced = jax.jit(chunk)

    def fill(i: jax.Array, found: Tree) -> Tree:
        start = jnp.minimum(i * size, length - size)  # the last chunk may overlap the one before
        return jax.tree.map(
            lambda x, new: lax.dynamic_update_slice_in_dim(x, new, start, 0), found, traced(start)
        )

    shapes = jax.eval_shape(traced, jnp.int32(0))
    blank = jax.tree.map(lambda x: jnp.zeros((length, *x.shape[1:]), x.dtype), shapes)
    return lax.fori_loop(jnp.int32(0), -least_in_batch(-used // size), fill, blank)
