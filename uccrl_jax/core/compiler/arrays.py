"""Two ways to say a plain thing, for which XLA makes better code on a CPU."""

import jax
import jax.numpy as jnp
from jax import lax


def at(table: jax.Array, index: jax.Array) -> jax.Array:
    """`table[index]`, as a plain read that XLA can keep inside a scalar loop."""
    return lax.dynamic_index_in_dim(table, index, keepdims=False)


def side_by_side(columns: list[jax.Array]) -> jax.Array:
    """`jnp.stack(columns, axis=1)`, in one pass.

    XLA computes each part of a `concatenate` apart, and repeats the work that they share.
    """
    table, place = columns[0][:, None], lax.iota(jnp.int32, len(columns))[None]
    for j, column in enumerate(columns[1:], 1):
        table = jnp.where(place == j, column[:, None], table)
    return table
