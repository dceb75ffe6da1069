"""Partitions of a unit cube into dyadic cubes, one for each stage, as flat tables of leaves."""

import itertools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.core.compiler.arrays import VECTOR, at, largest
from uccrl_jax.core.compiler.batching import computed_once
from uccrl_jax.core.pytree import Pytree, Tree, static
from uccrl_jax.core.sums import Compensated

_BELOW_ONE = np.nextafter(np.float32(1), np.float32(0))


def most_leaves(visits: int, axes: int, roots: int = 1) -> int:
    """The most leaves after so many visits, if one of depth ℓ splits at a count of 4^ℓ.

    A leaf inherits the count 4^(ℓ−1), so its split takes 3·4^(ℓ−1) visits of its own, and a root's
    takes 1. Depth ℓ has at most roots·2^(axes·ℓ) cubes. Deeper splits cost more, so no order of
    visits buys more of them than one that fills the depths in turn.

    >>> most_leaves(2000, axes=2)
    175
    """
    splits, cubes, cost, count = 0, roots, 1, 1
    while made := min(cubes, visits // cost):
        splits, visits = splits + made, visits - made * cost
        cubes, cost, count = cubes << axes, 3 * count, 4 * count
    return roots + (2**axes - 1) * splits


class Leaves(NamedTuple):
    """One leaf, or a stage's [N]. All are float32, and a child starts with its parent's numbers."""

    q: jax.Array  # −∞ in a slot that is not in use
    visits: jax.Array
    mean: jax.Array  # a weighted mean of whatever its learner chooses
    lost: jax.Array  # what rounding has left out of `mean`
    order: jax.Array  # rises along a depth-first walk that takes lower halves first
    width: jax.Array  # 2^−ℓ, or 0 in a slot that is not in use
    corner: tuple[jax.Array, ...]  # the least point, an axis at a time

    def hold(self, point: jax.Array, closed: bool = False, first_axis: int = 0) -> jax.Array:
        """Whether each leaf contains a point, along as many axes as the point has.

        A side includes its upper end only if that is 1, or if `closed` is set.
        """
        holds = jnp.array(True)
        for x, low in zip(point, self.corner[first_axis:], strict=False):
            high = low + self.width
            holds &= (low <= x) & (x <= high if closed else jnp.minimum(x, _BELOW_ONE) < high)
        return holds

    def visited(self) -> "Leaves":
        return self._replace(visits=self.visits + 1)

    def moved(self, target: jax.Array, rate: jax.Array) -> "Leaves":
        """With the mean moved that share of the way to a target."""
        mean, lost = Compensated(self.mean, self.lost).add(rate * (target - self.mean))
        return self._replace(mean=mean, lost=lost)

    @property
    def centre(self) -> jax.Array:
        """The centres, with the D axes first."""
        return jnp.stack([low + self.width / 2 for low in self.corner])

    @property
    def is_due_to_split(self) -> jax.Array:
        """Whether the visits have reached 4^ℓ, for the depth ℓ."""
        return self.visits * self.width**2 >= 1


def last_true(holds: jax.Array) -> jax.Array:
    """The index of the last true entry of `holds` [N], or 0 if there is none."""
    return largest(jnp.where(holds, lax.iota(jnp.int32, len(holds)), 0)).astype(jnp.uint32)


class Edit(NamedTuple):
    """What one step writes into a stage's tree."""

    slot: jax.Array
    leaf: jax.Array  # [fields, 1]
    free: jax.Array  # the first slot that was not in use
    others: jax.Array  # [fields, children − 1], from there on
    used: jax.Array


class Trees(Pytree):
    """The leaves of all stages. With one table for all their fields, XLA writes it in place."""

    table: jax.Array  # [H, fields, N], with spare slots past `capacity`
    used: jax.Array  # [H] uint32
    axes: int = static()  # those that a split halves: the first ones
    capacity: int = static()

    @classmethod
    def of_roots(cls, q: jax.Array, corners: np.ndarray, axes: int, capacity: int) -> Self:
        """Roots of width 1 at `corners` [R, D], with `q` [H] for their Q and their mean."""
        roots, slots = len(corners), VECTOR * -(-(capacity + 2**axes - 1) // VECTOR)

        def stage(value: jax.Array) -> jax.Array:
            first, zero = jnp.full(roots, value), jnp.zeros(roots, jnp.float32)
            rows = _packed(Leaves(first, zero, first, zero, zero, zero + 1, tuple(corners.T)))
            return jnp.concatenate([rows, _blank(len(rows), slots - roots)], axis=1)

        return cls(jax.vmap(stage)(q), jnp.full(len(q), roots, jnp.uint32), axes, capacity)

    @property
    def slots(self) -> int:
        return self.table.shape[-1]

    def leaves(self, stage: jax.Array) -> Leaves:
        return _unpacked(at(self.table, stage))

    def every_leaf(self) -> Leaves:
        """The leaves of all stages, [H, N]."""
        return _unpacked(self.table.swapaxes(0, 1))

    def leaf(self, stage: jax.Array, index: jax.Array) -> Leaves:
        size = 1, self.table.shape[1], 1
        return _unpacked(lax.dynamic_slice(self.table, (stage, np.uint32(0), index), size).ravel())

    def has_room(self, stage: jax.Array) -> jax.Array:
        """Whether one more split fits."""
        return at(self.used, stage) + (2**self.axes - 1) <= self.capacity

    def read(self, stage: jax.Array, compute: Callable[[], Tree]) -> Tree:
        """`compute()`, finished before any write to the tables.

        XLA would otherwise put off some reads until they are used, and copy a table to allow that.
        """
        return computed_once(stage < len(self.used), compute)

    def edit(self, stage: jax.Array, index: jax.Array, leaf: Leaves, splits: jax.Array) -> Edit:
        """Replace a leaf. If it `splits`, its lowest child stays, and the others take new slots.

        Nothing branches, so that a batch selects between no tables.
        """
        halves = np.array(list(itertools.product((0, 1), repeat=self.axes))[1:], np.float32)
        count = len(halves)
        leaf = leaf._replace(width=jnp.where(splits, leaf.width / 2, leaf.width))
        child = jax.tree.map(lambda x: jnp.full(count, x), leaf)
        moved = (x + child.width * half for x, half in zip(child.corner, halves.T, strict=False))
        child = child._replace(
            order=child.order + child.width**self.axes * np.arange(1, count + 1, dtype=np.float32),
            corner=(*moved, *child.corner[self.axes :]),
        )
        others = jnp.where(splits, _packed(child), _blank(self.table.shape[1], count))
        free, added = at(self.used, stage), splits.astype(jnp.uint32) * count
        return Edit(index, _packed(leaf)[:, None], free, others, free + added)

    def edited(self, stage: jax.Array, edit: Edit) -> Self:
        trees = self._written(stage, edit.slot, edit.leaf)._written(stage, edit.free, edit.others)
        return trees._replace(used=lax.dynamic_update_index_in_dim(self.used, edit.used, stage, 0))

    def with_values(self, stage: jax.Array, q: jax.Array) -> Self:
        return self._written(stage, np.uint32(0), q[None])

    def _written(self, stage: jax.Array, index: jax.Array | np.uint32, part: jax.Array) -> Self:
        start = stage, np.uint32(0), index
        return self._replace(table=lax.dynamic_update_slice(self.table, part[None], start))


def _packed(leaves: Leaves) -> jax.Array:
    return jnp.stack([jnp.asarray(x, jnp.float32) for x in jax.tree.leaves(leaves)])


def _unpacked(rows: jax.Array) -> Leaves:
    q, visits, mean, lost, order, width, *corner = rows
    return Leaves(q, visits, mean, lost, order, width, tuple(corner))


def _blank(fields: int, count: int) -> jax.Array:
    """Slots that are not in use lie outside the cube, so they hold no point."""
    numbers = len(Leaves._fields) - 1
    column = np.array([-np.inf] + [0] * (numbers - 1) + [-1] * (fields - numbers), np.float32)
    return jnp.broadcast_to(column[:, None], (fields, count))
