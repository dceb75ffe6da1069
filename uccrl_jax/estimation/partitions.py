"""Equal cells on the unit box, each cut into finer bins."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Grid(NamedTuple):
    """Cells and bins along each axis. Along one axis, cell j is (j/m, (j+1)/m], as in the paper.

    Attributes:
        cells: how many cells each axis has.
        bins: how many bins it has, a multiple of its cells.
        atoms: whether points exactly on an edge are counted apart from the bins.
    """

    cells: tuple[int, ...]
    bins: tuple[int, ...]
    atoms: bool = False

    @property
    def dim(self) -> int:
        return len(self.cells)

    @property
    def size(self) -> int:
        """The number n of cells in all."""
        return math.prod(self.cells)

    @property
    def diameter(self) -> float:
        return math.hypot(*(1 / m for m in self.cells))

    @property
    def slots(self) -> tuple[int, ...]:
        """Counters along each axis: the bins, between the two atoms if there are any."""
        return tuple(b + 2 * self.atoms for b in self.bins)

    def squared_distances(self) -> jax.Array:
        """[S, S], between the centres of cells."""
        axes = zip(
            jnp.indices(self.cells, jnp.float32).reshape(self.dim, -1), self.cells, strict=True
        )
        return jnp.asarray(sum(((x[:, None] - x[None]) / m) ** 2 for x, m in axes))

    def cell(self, x: jax.Array) -> jax.Array:
        """The flat index of the cell of x [..., d]."""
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


def describe_cells(cells: Any) -> str:
    return "×".join(map(str, cells)) + (" cell" if math.prod(cells) == 1 else " cells")


def default_bins(cells: tuple[int, ...]) -> tuple[int, ...]:
    """Bins for smoothing: fewer per axis as axes multiply.

    Each cell gets a power of two, so that rounding never puts a point's bin in another cell.
    """
    wanted = {1: 512, 2: 32}.get(len(cells), 8)
    return tuple(m << max(0, round(math.log2(wanted / m))) for m in cells)


def _interval(x: jax.Array, count: int) -> jax.Array:
    just_under = np.nextafter(np.float32(count), np.float32(0))  # an edge goes to the left
    return jnp.minimum((x * just_under).astype(jnp.uint32), count - 1).astype(jnp.int32)


def _flatten(indices: list[jax.Array], shape: tuple[int, ...]) -> jax.Array:
    flat = indices[0]
    for index, size in zip(indices[1:], shape[1:], strict=True):
        flat = flat * size + index
    return flat
