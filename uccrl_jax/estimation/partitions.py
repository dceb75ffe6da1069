"""Partitions of the unit box. They say where a state lies, and hold no counts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Grid(NamedTuple):
    """Equal cells on the unit box, numbered in row-major order.

    Of m cells along an axis, cell j is (j/m, (j+1)/m], and the first also holds 0.

    Attributes:
        cells: the number of cells along each axis.
        bins: the number of bins in which next states are counted along each axis, a multiple of its
            cells.
        atoms: whether points exactly on an edge of the box are counted apart from the bins.
        discrete: if only some axes are discrete, a flag for each axis. Nothing is smoothed or
            pooled along those.
    """

    cells: tuple[int, ...]
    bins: tuple[int, ...]
    atoms: bool = False
    discrete: tuple[bool, ...] = ()

    @property
    def dim(self) -> int:
        """The number of axes."""
        return len(self.cells)

    @property
    def size(self) -> int:
        """The number n of cells in all."""
        return math.prod(self.cells)

    @property
    def diameter(self) -> float:
        """The greatest distance between two states of one cell."""
        return math.hypot(*(1 / self.cells[axis] for axis in self.continuous))

    @property
    def continuous(self) -> list[int]:
        """The axes along which neighbouring cells are alike."""
        return [axis for axis in range(self.dim) if not (self.discrete and self.discrete[axis])]

    @property
    def slots(self) -> tuple[int, ...]:
        """Counters along each axis: the bins, between the two atoms if there are any."""
        return tuple(b + 2 * self.atoms for b in self.bins)

    def squared_distances(self) -> jax.Array:
        """[S, S], between the centres of cells. It is infinite across a discrete axis."""
        indices = jnp.indices(self.cells, jnp.float32).reshape(self.dim, -1)

        def along(axis: int) -> jax.Array:
            gaps = indices[axis][:, None] - indices[axis][None]
            if axis in self.continuous:
                return (gaps / self.cells[axis]) ** 2
            return jnp.where(gaps == 0, gaps, math.inf)

        return jnp.asarray(sum(map(along, range(self.dim))))

    def cell(self, x: jax.Array) -> jax.Array:
        """Return the index of the cell of each scaled state in `x`, `[..., d]`."""
        return _flatten([_interval(x[..., i], m) for i, m in enumerate(self.cells)], self.cells)

    def slot(self, x: jax.Array) -> jax.Array:
        """The flat index of the counter of x [..., d]."""
        indices = [_interval(x[..., i], b) for i, b in enumerate(self.bins)]
        if self.atoms:
            indices = [
                jnp.where(x[..., i] <= 0, 0, jnp.where(x[..., i] >= 1, b + 1, indices[i] + 1))
                for i, b in enumerate(self.bins)
            ]
        return _flatten(indices, self.slots)


def describe_shape(counts: int | Sequence[int] | np.ndarray) -> str:
    """A count for each axis, as in "4×8"."""
    return "×".join(map(str, np.atleast_1d(counts)))


def describe_cells(cells: int | Sequence[int] | None) -> str:
    assert isinstance(cells, tuple), "the learner has been resolved"
    return describe_shape(cells) + (" cell" if math.prod(cells) == 1 else " cells")


def default_bins(grid: Grid) -> tuple[int, ...]:
    """Bins for smoothing: fewer per axis as axes multiply.

    Each cell gets a power of two, so that rounding never puts a point's bin in another cell.
    """
    wanted = {1: 512, 2: 32}.get(grid.dim, 8)
    return tuple(
        m << max(0, round(math.log2(wanted / m))) if axis in grid.continuous else m
        for axis, m in enumerate(grid.cells)
    )


def _interval(x: jax.Array, count: int) -> jax.Array:
    just_under = np.nextafter(np.float32(count), np.float32(0))  # an edge goes to the left
    return jnp.minimum((x * just_under).astype(jnp.uint32), count - 1).astype(jnp.int32)


def _flatten(indices: list[jax.Array], shape: tuple[int, ...]) -> jax.Array:
    flat = indices[0]
    for index, size in zip(indices[1:], shape[1:], strict=True):
        flat = flat * size + index
    return flat
