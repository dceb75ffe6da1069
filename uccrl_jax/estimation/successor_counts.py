"""Weighted counts of transitions between M places, stored so that sparse ones are quick to use.

Loops as long as the data are quickest for one seed on a CPU. On an accelerator each of their turns
is a trip to the host, so the methods for a batch get the same bits with hardly any.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.compiler.batching import least_in_batch
from uccrl_jax.core.sums import Compensated

_UNROLL = 8
_PREFIXES = 8
_SLOTS = 32, 64, 128, 256
_SCALED_AT_ONCE = 64

Totals: TypeAlias = Callable[[jax.Array], jax.Array]


class SuccessorCounts(NamedTuple):
    """Each place lists the places that it has led to, in slots taken in order.

    There are slots for all of them, so nothing is ever lost, but only those in use are visited.
    """

    weights: Compensated  # [slots, A, M]
    successor: jax.Array  # [slots, M] uint16, the place in each slot
    slot: jax.Array  # [M, M] int32, the inverse, by successor first; -1 where there is none
    used: jax.Array  # [M] int32

    @classmethod
    def empty(cls, places: int, actions: int) -> "SuccessorCounts":
        assert places <= 2**16, "learners refuse such a model for its memory"
        slots = places + -places % _UNROLL
        return cls(
            Compensated.zeros((slots, actions, places)),
            jnp.zeros((slots, places), jnp.uint16),
            jnp.full((places, places), -1, jnp.int32),
            jnp.zeros(places, jnp.int32),
        )

    def add(
        self, actions: jax.Array, successors: jax.Array, weights: jax.Array
    ) -> "SuccessorCounts":
        """Count B transitions, each with a weight at every place: shapes [B], [B] and [B, M]."""
        _, width, size = self.weights.value.shape
        listed = self._listed(successors, weights > 0)
        slots = jnp.where(weights > 0, listed.slot[successors], 0)  # a weight of 0 needs no slot
        index = (slots * width + actions[:, None]) * size + jnp.arange(size, dtype=jnp.int32)[None]
        rows = index.astype(jnp.uint32), weights
        added, _ = lax.scan(lambda sums, row: (sums.add_at(*row), None), self.weights, rows)
        return listed._replace(weights=added)

    def add_where(
        self, needed: jax.Array, actions: jax.Array, successors: jax.Array, weights: jax.Array
    ) -> "SuccessorCounts":
        """`add` if `needed`, for a batch."""
        places = jnp.arange(len(self.used), dtype=jnp.int32)

        def add_one(i: jax.Array, old: SuccessorCounts) -> SuccessorCounts:
            reached, successor = weights[i] > 0, successors[i]
            new = old._with_slot(successor, needed & reached & (old.slot[successor] < 0), places)
            index = jnp.where(needed & reached, new.slot[successor], 0), actions[i], places
            return new._replace(weights=new.weights.add_where(needed, index, weights[i]))

        return lax.fori_loop(0, len(actions), add_one, self)

    def scaled(self, factor: jax.Array) -> "SuccessorCounts":
        def scale(slot: jax.Array, weights: Compensated) -> Compensated:
            return jax.tree.map(lambda x: x.at[slot].multiply(factor), weights)

        return self._replace(weights=lax.fori_loop(0, self.used.max(), scale, self.weights))

    def scaled_where(self, needed: jax.Array, factor: jax.Array) -> "SuccessorCounts":
        """`scaled` if `needed`, for a batch. Most models fit in one turn of its loop."""
        size, by = min(_SCALED_AT_ONCE, len(self.successor)), jnp.where(needed, factor, 1)

        def scale(turn: jax.Array, weights: Compensated) -> Compensated:
            slots = turn * size + jnp.arange(size, dtype=jnp.int32)
            return jax.tree.map(
                lambda x: x.at[slots].multiply(by, mode="drop", unique_indices=True), weights
            )

        turns = -(-self._most_used(needed) // size)
        return self._replace(weights=lax.fori_loop(0, turns, scale, self.weights))

    def totals(self) -> Totals:
        """A function from values [M] to their weighted sums at the successors, [A, M].

        It visits only the slots in use, and the least of a few prefixes that holds all the data.
        """
        places = len(self.used)
        stride = 8 * math.ceil(places / 8 / _PREFIXES)
        last = jnp.where(self.used > 0, jnp.arange(places, dtype=jnp.int32), 0).max()
        prefix, groups = (
            -least_in_batch(-x) for x in (last // stride, -(-self.used.max() // _UNROLL))
        )
        sizes = [*range(stride, places, stride), places]
        branches = [functools.partial(self._totals, groups, size) for size in sizes]
        return lambda values: lax.switch(prefix, branches, _padded(values))

    def with_totals(
        self, needed: jax.Array, use: Callable[[Totals], jax.Array], otherwise: jax.Array
    ) -> jax.Array:
        """`use(self.totals())` if `needed`, for a batch. It is skipped if no member needs it."""

        def use_with(slots: int) -> jax.Array:
            return use(lambda x: self._totals(slots // _UNROLL, len(self.used), _padded(x)))

        room = len(self.successor)
        sizes = [*(size for size in _SLOTS if size < room), room]
        which = (self._most_used(needed) > jnp.array([-1, *sizes], jnp.int32)).sum()
        branches = [functools.partial(use_with, size) for size in sizes]
        # XLA would copy a table that went through the branches.
        skip = functools.partial(jnp.zeros, otherwise.shape, otherwise.dtype)
        return jnp.where(needed, lax.switch(which, [skip, *branches]), otherwise)

    def dense(self) -> jax.Array:
        """[M, A, M]: the weight of each place and action's moves to each place."""
        _, actions, places = self.weights.value.shape
        sources = jnp.arange(places, dtype=jnp.int32)[None]
        entries = jnp.zeros((places, actions, places), jnp.float32).at[sources, :, self.successor]
        return entries.add(self.weights.value.transpose(0, 2, 1))

    def total_from(self, place: jax.Array, values: jax.Array) -> jax.Array:
        """[A]: `totals` at one place."""

        def add_slot(slot: jax.Array, total: jax.Array) -> jax.Array:
            return total + values[self.successor[slot, place]] * self.weights.value[slot, :, place]

        return lax.fori_loop(
            0, self.used[place], add_slot, jnp.zeros_like(self.weights.value[0, :, 0])
        )

    def _totals(self, groups: int | jax.Array, size: int, values: jax.Array) -> jax.Array:
        """[A, M], from the first groups of slots at the first `size` places."""
        _, actions, places = self.weights.value.shape
        mask = len(values) - 1  # quicker than XLA's clamp of each index

        def add_slots(group: jax.Array, total: jax.Array) -> jax.Array:
            successors = _rows(self.successor, _UNROLL * group, _UNROLL, size)
            ahead = values.at[successors & mask].get(mode="promise_in_bounds")
            for i in range(_UNROLL):
                total += ahead[i][None] * _rows(self.weights.value, _UNROLL * group + i, 1, size)[0]
            return total

        total = lax.fori_loop(0, groups, add_slots, jnp.zeros((actions, size), jnp.float32))
        return jnp.pad(total, ((0, 0), (0, places - size)))

    def _most_used(self, needed: jax.Array) -> jax.Array:
        """The most slots at any place of any member of the batch that is `needed`, or else -1."""
        return -least_in_batch(jnp.where(needed, -self.used.max(), 1))

    def _listed(self, successors: jax.Array, reached: jax.Array) -> "SuccessorCounts":
        """Give each of the successors [B] a slot at the places [B, M] that it was reached from."""
        places = jnp.arange(len(self.used), dtype=jnp.int32)

        def missing(slot: jax.Array) -> jax.Array:
            return reached & (slot[successors] < 0)

        def list_first(
            carry: tuple[SuccessorCounts, jax.Array],
        ) -> tuple[SuccessorCounts, jax.Array]:
            old, unlisted = carry
            i = lax.argmax(unlisted.any(axis=1), 0, jnp.int32)
            is_new = unlisted[i]
            new = old._with_slot(successors[i], is_new, places)
            return new, missing(new.slot)

        first = self, missing(self.slot)
        return lax.while_loop(lambda c: ~least_in_batch(~c[1].any()), list_first, first)[0]

    def _with_slot(
        self, successor: jax.Array, is_new: jax.Array, places: jax.Array
    ) -> "SuccessorCounts":
        """Give a successor the next slot at each of the places [M] where it `is_new`."""
        entry = self.successor.at[jnp.where(is_new, self.used, len(self.successor)), places]
        return self._replace(
            successor=entry.set(successor.astype(jnp.uint16), mode="drop"),
            slot=self.slot.at[successor].set(jnp.where(is_new, self.used, self.slot[successor])),
            used=self.used + is_new.astype(jnp.int32),
        )


def _padded(values: jax.Array) -> jax.Array:
    """The values, padded to a length that is a power of two."""
    return jnp.pad(values, (0, 2 ** (len(values) - 1).bit_length() - len(values)))


def _rows(table: jax.Array, first: jax.Array, count: int, size: int) -> jax.Array:
    """table[first : first + count, ..., :size]."""
    start = [first, *[jnp.zeros_like(first)] * (table.ndim - 1)]
    return lax.dynamic_slice(
        table, start, (count, *table.shape[1:-1], size), allow_negative_indices=False
    )
