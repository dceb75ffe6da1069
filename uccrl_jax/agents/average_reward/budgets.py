"""The episode rule of Algorithm 1: a cell's action may be played only so often before a plan."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.compiler.arrays import at

_GROUP = 32
_MOST_COMPARED = 128
"""With more cells, scattering the steps is less work than comparing each with every cell."""


class CellMemory(NamedTuple):
    """The policy of a `CellAgent`, and the steps that each cell has left in this episode."""

    policy: jax.Array  # [S] int32
    budget: jax.Array  # [S] int32, how often a cell's action may still be played before a plan
    stands_for: jax.Array | None = None  # [S] int32, with doubling: where each cell's budget is
    last_step: jax.Array | None = None  # [] int32, with doubling: t at the phase's last step

    def is_spent(self, cell: jax.Array, t: jax.Array) -> jax.Array:
        is_spent = at(self.budget, self._owner(cell)) <= 0  # line 10 of Algorithm 1
        return is_spent if self.last_step is None else is_spent | (t > self.last_step)

    def spend(self, cell: jax.Array) -> Self:
        cell = self._owner(cell)
        left = at(self.budget, cell) - 1
        return self._replace(budget=lax.dynamic_update_index_in_dim(self.budget, left, cell, 0))

    def spend_all(self, cells: jax.Array, valid: jax.Array) -> Self:
        """Call `spend` on each of the `valid` [B] cells, even where no budget is left."""
        size = len(self.budget)
        owners = jnp.where(valid, jax.vmap(self._owner)(cells).astype(jnp.int32), size)
        return self._replace(budget=self.budget - _histogram(owners, size))

    def spend_while_possible(
        self, cells: jax.Array, t: jax.Array, most: jax.Array
    ) -> tuple[Self, jax.Array]:
        """Call `spend` on the cells [B] of steps t, t + 1, …, until one `is_spent` or `most` are.

        It also returns the number of steps that were paid for. It counts by groups of steps, and
        then looks inside the first group that overdraws a budget.
        """
        size, place = len(self.budget), jnp.arange(_GROUP, dtype=jnp.int32)
        if self.last_step is not None:
            most = jnp.minimum(most, jnp.maximum(self.last_step - t + 1, 0))
        owners = jax.vmap(self._owner)(cells).astype(jnp.int32)
        owners = jnp.where(jnp.arange(len(cells), dtype=jnp.int32) < most, owners, size)
        groups = jnp.pad(owners, (0, -len(cells) % _GROUP), constant_values=size).reshape(
            -1, _GROUP
        )

        counts = jax.vmap(lambda group: _histogram(group, size))(groups)
        fits = (counts.cumsum(axis=0) <= jnp.maximum(self.budget, 0)[None]).all(axis=1)
        whole = jnp.minimum(fits[:-1].sum(dtype=jnp.int32), most // _GROUP)
        is_before = jnp.arange(len(groups), dtype=jnp.int32) < whole
        left = self.budget - jnp.where(is_before[:, None], counts, 0).sum(axis=0, dtype=jnp.int32)

        group = at(groups, whole)
        is_earlier = (group[:, None] == group[None]) & (place[:, None] > place[None])
        stops = is_earlier.sum(axis=1, dtype=jnp.int32) >= left.at[group].get(
            fill_value=0, mode="fill"
        )
        more = jnp.where(stops, place, _GROUP).min()
        left -= _histogram(jnp.where(place < more, group, size), size)
        return self._replace(budget=left), whole * _GROUP + more

    def _owner(self, cell: jax.Array) -> jax.Array:
        """The cell that holds this one's budget. With doubling, several share one."""
        return cell if self.stands_for is None else at(self.stands_for, cell).astype(jnp.uint32)


def _histogram(cells: jax.Array, size: int) -> jax.Array:
    """[size]: how often each cell occurs. Entries equal to `size` are left out."""
    if size > _MOST_COMPARED:
        return jnp.zeros(size, jnp.int32).at[cells].add(1, mode="drop")
    return (cells[:, None] == jnp.arange(size, dtype=jnp.int32)[None]).sum(axis=0, dtype=jnp.int32)
