"""A block's random draws, laid out so that XLA makes them in one pass."""

import math
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.compiler.arrays import side_by_side
from uccrl_jax.core.pytree import Pytree, static

WIDEST = 8
"""The most columns. Each is a choice in every entry's code, so the work grows as their square."""


class Rows(Pytree):
    """Arrays with a common first axis. Small float32 ones share a table, and so their hashes."""

    table: jax.Array  # [B, columns]
    others: list[jax.Array | None]  # None for those in the table
    shapes: tuple[tuple[int, ...], ...] = static()  # of one row of each

    @classmethod
    def of(cls, arrays: list[jax.Array]) -> Self:
        columns: list[jax.Array] = []
        others: list[jax.Array | None] = list(arrays)
        for which, x in enumerate(arrays):
            if x.dtype == jnp.float32 and 0 < x.size // len(x) <= WIDEST - len(columns):
                columns.extend(x.reshape(len(x), -1).T)
                others[which] = None
        table = side_by_side(columns) if columns else jnp.zeros((1, 0), jnp.float32)
        return cls(table, others, tuple(x.shape[1:] for x in arrays))

    def all(self) -> list[jax.Array]:
        return self._unpack(lambda x: x, lambda first, size: self.table[:, first : first + size])

    def at(self, i: jax.Array) -> list[jax.Array]:
        """Row i [] uint32 of each array."""
        rows = self._unpack(
            lambda x: lax.dynamic_index_in_dim(x, i),
            lambda first, size: lax.dynamic_slice(self.table, (i, jnp.uint32(first)), (1, size)),
        )
        return [row[0] for row in rows]

    def _unpack(
        self, other: Callable[[jax.Array], jax.Array], columns: Callable[[int, int], jax.Array]
    ) -> list[jax.Array]:
        arrays, first = [], 0
        for x, shape in zip(self.others, self.shapes, strict=True):
            size = math.prod(shape) if x is None else 0
            arrays.append(columns(first, size).reshape(-1, *shape) if x is None else other(x))
            first += size
        return arrays
