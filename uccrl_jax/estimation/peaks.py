"""The greatest Q over each cell of the states, kept up to date as single leaves change."""

import functools
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.core.compiler.arrays import at, largest
from uccrl_jax.estimation.dyadic import Leaves, Trees

_WIDTHS = 0.5 ** np.arange(14, dtype=np.float32)[:, None]
"""The width at each depth. A float32 count stops at 4^12, so no leaf lies deeper than 13."""


class Peaks(NamedTuple):
    """The maxima by depth. An update then searches the leaves once, and not once for each cell."""

    table: jax.Array  # [H, depths, M]: the greatest Q of a depth's leaves that hold a cell

    @classmethod
    def of_roots(cls, q: jax.Array, cells: int) -> Self:
        column = jnp.where(_WIDTHS[None] == 1, q[:, None, None], -math.inf)
        return cls(jnp.tile(column, (1, 1, cells)))

    def greatest(self, stage: jax.Array) -> jax.Array:
        """The greatest Q over each of a stage's cells, [M]."""
        return functools.reduce(jnp.maximum, at(self.table, stage))

    def edit(
        self,
        stage: jax.Array,
        trees: Trees,
        index: jax.Array,
        leaf: Leaves,
        splits: jax.Array,
        cells: Trees,
        place: jax.Array,
    ) -> jax.Array:
        """A stage's [depths, M], once `leaf` has replaced that at `index`, and perhaps split.

        The free slots copy the cell at `place`, in case its children are about to take them.
        """
        leaves, peaks = trees.leaves(stage), at(self.table, stage)
        is_peer = leaves.hold(leaf.centre[: cells.axes]) & (leaves.width == leaf.width)
        is_peer &= lax.iota(jnp.uint32, trees.slots) != index
        rival = largest(jnp.where(is_peer, leaves.q, -math.inf))
        is_held = leaf.hold(cells.leaves(stage).centre)[None]
        width = jnp.where(splits, leaf.width / 2, leaf.width)
        peaks = jnp.where(is_held & (leaf.width == _WIDTHS), rival, peaks)
        peaks = jnp.where(is_held & (width == _WIDTHS), jnp.maximum(peaks, leaf.q), peaks)
        is_free = lax.iota(jnp.uint32, cells.slots) >= at(cells.used, stage)
        return jnp.where(is_free[None], lax.dynamic_index_in_dim(peaks, place, axis=1), peaks)

    def edited(self, stage: jax.Array, edit: jax.Array) -> Self:
        return self._replace(table=lax.dynamic_update_index_in_dim(self.table, edit, stage, 0))
