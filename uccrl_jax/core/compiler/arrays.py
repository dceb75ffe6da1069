"""Equivalents of simple array operations, for which XLA makes better code."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

MOST_WORDS = 16
VECTOR, MOST_SLICES = 16, 12


def at(table: jax.Array, index: jax.Array) -> jax.Array:
    """`table[index]`, as a plain read that XLA can keep inside a scalar loop."""
    return lax.dynamic_index_in_dim(table, index, keepdims=False)


def packed(table: jax.Array, count: int) -> Callable[[jax.Array], jax.Array]:
    """`at` for a table of integers below `count`, which a GPU keeps in registers if it is small.

    XLA takes only two or three steps in one kernel if each reads memory.
    """
    bits = 1 << (max(count - 1, 1).bit_length() - 1).bit_length()
    each, mask = 32 // bits, jnp.uint32(2**bits - 1)
    if len(table) > MOST_WORDS * each:
        return functools.partial(at, table)
    entries = jnp.pad(table, (0, -len(table) % each)).reshape(-1, each).astype(jnp.uint32) & mask
    shifts = bits * jnp.arange(each, dtype=jnp.uint32)
    words = list((entries << shifts[None]).sum(axis=1, dtype=jnp.uint32))

    def read(index: jax.Array) -> jax.Array:
        word = words[0]
        for i, later in enumerate(words[1:], 1):
            word = lax.select(index >= i * each, later, word)
        return (word >> (index & (each - 1)) * bits & mask).astype(table.dtype)

    return read


def side_by_side(columns: list[jax.Array]) -> jax.Array:
    """`jnp.stack(columns, axis=1)`, in one pass.

    XLA computes each part of a `concatenate` apart, and repeats the work that they share.
    """
    table, place = columns[0][:, None], lax.iota(jnp.int32, len(columns))[None]
    for j, column in enumerate(columns[1:], 1):
        table = jnp.where(place == j, column[:, None], table)
    return table


def largest(x: jax.Array) -> jax.Array:
    """`x.max(axis=0)`. XLA's CPU code reduces one number at a time, but compares slices at once."""
    while len(x) > VECTOR:
        width = VECTOR * -(-len(x) // (VECTOR * MOST_SLICES))
        starts = (min(start, len(x) - width) for start in range(0, len(x), width))
        x = functools.reduce(jnp.maximum, (x[start : start + width] for start in starts))
    return x.max(axis=0)
