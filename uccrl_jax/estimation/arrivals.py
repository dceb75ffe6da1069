"""Weighted counts of transitions between M places, stored so that sparse ones are quick to use."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.batching import least_in_batch
from uccrl_jax.core.sums import Compensated

_UNROLL = 4
_PREFIXES = 8


class Arrivals(NamedTuple):
    """Each place lists the places that it has led to, in slots taken in order.

    There are slots for all of them, so nothing is ever lost, but only those in use are visited.
    """

    weights: Compensated  # [slots, A, M]
    successor: jax.Array  # [slots, M] uint32, the place in each slot
    slot: jax.Array  # [M, M] int32, the inverse, by successor first; -1 where there is none
    used: jax.Array  # [M] int32

    @classmethod
    def empty(cls, places: int, actions: int) -> "Arrivals":
        slots = places + -places % _UNROLL
        return cls(
            Compensated.zeros((slots, actions, places)),
            jnp.zeros((slots, places), jnp.uint32),
            jnp.full((places, places), -1, jnp.int32),
            jnp.zeros(places, jnp.int32),
        )

    def add(self, actions: jax.Array, arrivals: jax.Array, weights: jax.Array) -> "Arrivals":
        """Count B transitions, each with a weight at every place: shapes [B], [B] and [B, M]."""
        nowhere, width, size = self.weights.value.shape
        places = jnp.arange(size, dtype=jnp.int32)

        def add_one(i: jax.Array, carry: tuple[Arrivals, jax.Array]) -> tuple[Arrivals, jax.Array]:
            old, known = carry
            is_new = (weights[i] > 0) & (known < 0)
            slot = jnp.where(is_new, old.used, known)
            index = jnp.where(weights[i] > 0, slot, nowhere)
            new = Arrivals(
                old.weights.add_at((index * width + actions[i]) * size + places, weights[i]),
                old.successor.at[index, places].set(arrivals[i].astype(jnp.uint32), mode="drop"),
                old.slot.at[arrivals[i]].set(slot),
                old.used + is_new.astype(jnp.int32),
            )
            # Read after writing: XLA copies a table that is read before it is written.
            return new, new.slot[arrivals.at[i + 1].get(mode="clip")]

        return lax.fori_loop(0, len(actions), add_one, (self, self.slot[arrivals[0]]))[0]

    def scaled(self, factor: jax.Array) -> "Arrivals":
        def scale(slot: jax.Array, weights: Compensated) -> Compensated:
            return jax.tree.map(lambda x: x.at[slot].multiply(factor), weights)

        return self._replace(weights=lax.fori_loop(0, self.used.max(), scale, self.weights))

    def totals(self) -> Callable[[jax.Array], jax.Array]:
        """A function from values [M] to their weighted sums at the arrivals, [A, M].

        It visits only the slots in use, and the least of a few prefixes that holds all the data.
        """
        _, actions, places = self.weights.value.shape
        stride = 8 * math.ceil(places / 8 / _PREFIXES)
        last = jnp.where(self.used > 0, jnp.arange(places, dtype=jnp.int32), 0).max()
        prefix, groups = (
            -least_in_batch(-x) for x in (last // stride, -(-self.used.max() // _UNROLL))
        )

        def on_prefix(size: int, values: jax.Array) -> jax.Array:
            def add_slots(group: jax.Array, total: jax.Array) -> jax.Array:
                successors = _rows(self.successor, _UNROLL * group, _UNROLL, size)
                ahead = values.at[successors].get(mode="promise_in_bounds")
                for i in range(_UNROLL):
                    total += (
                        ahead[i][None] * _rows(self.weights.value, _UNROLL * group + i, 1, size)[0]
                    )
                return total

            total = lax.fori_loop(0, groups, add_slots, jnp.zeros((actions, size), jnp.float32))
            return jnp.pad(total, ((0, 0), (0, places - size)))

        sizes = [*range(stride, places, stride), places]
        return functools.partial(
            lax.switch, prefix, [functools.partial(on_prefix, n) for n in sizes]
        )

    def total_from(self, place: jax.Array, values: jax.Array) -> jax.Array:
        """[A]: `totals` at one place."""

        def add_slot(slot: jax.Array, total: jax.Array) -> jax.Array:
            return total + values[self.successor[slot, place]] * self.weights.value[slot, :, place]

        return lax.fori_loop(
            0, self.used[place], add_slot, jnp.zeros_like(self.weights.value[0, :, 0])
        )


def _rows(table: jax.Array, first: jax.Array, count: int, size: int) -> jax.Array:
    """table[first : first + count, ..., :size]."""
    start = [first, *[jnp.zeros_like(first)] * (table.ndim - 1)]
    return lax.dynamic_slice(
        table, start, (count, *table.shape[1:-1], size), allow_negative_indices=False
    )
