"""A block's random draws, laid out so that XLA makes them in one pass."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.pytree import Pytree, static

WIDEST = 8


def at(table: jax.Array, index: jax.Array) -> jax.Array:
    """`table[index]`, as a plain read that XLA can keep inside a scalar loop."""
    return lax.dynamic_index_in_dim(table, index, keepdims=False)


class Rows(Pytree):
    """Arrays with a common first axis, whose small float32 members are stored side by side.

    XLA computes each array apart, and repeats the hashes that they share. It would do so in a
    `concatenate` too, but not in the chain of `where` that builds this table.
    """

    table: jax.Array  # [B, columns]
    others: list[Any]  # None for those in the table
    shapes: tuple[tuple[int, ...], ...] = static()  # of one row of each

    @classmethod
    def of(cls, arrays: list[Any]) -> Self:
        columns: list[jax.Array] = []
        others = list(arrays)
        for which, x in enumerate(arrays):
            if x.dtype == jnp.float32 and 0 < x.size // len(x) <= WIDEST - len(columns):
                columns.extend(x.reshape(len(x), -1).T)
                others[which] = None
        table, place = jnp.zeros((1, len(columns)), jnp.float32), lax.iota(jnp.int32, len(columns))
        for j, column in enumerate(columns):
            table = jnp.where(place[None] == j, column[:, None], table)
        return cls(table, others, tuple(x.shape[1:] for x in arrays))

    def all(self) -> list[Any]:
        return self._unpack(lambda x: x, lambda first, size: self.table[:, first : first + size])

    def at(self, i: jax.Array) -> list[Any]:
        """Row i [] uint32 of each array."""
        rows = self._unpack(
            lambda x: lax.dynamic_index_in_dim(x, i),
            lambda first, size: lax.dynamic_slice(self.table, (i, jnp.uint32(first)), (1, size)),
        )
        return [row[0] for row in rows]

    def _unpack(self, other: Callable[..., Any], columns: Callable[..., Any]) -> list[Any]:
        arrays, first = [], 0
        for x, shape in zip(self.others, self.shapes, strict=True):
            size = math.prod(shape) if x is None else 0
            arrays.append(columns(first, size).reshape(-1, *shape) if x is None else other(x))
            first += size
        return arrays
