"""Tile coding: several coarse grids on the unit box, each shifted by a part of a tile."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

_ODD = 0x9E3779B1  # 2³² over the golden ratio


@dataclasses.dataclass(frozen=True)
class Tilings:
    """Tiling j is shifted by ((2i + 1)·j mod `count`)/`count` of a tile along axis i.

    Attributes:
        tiles: how many tiles span the box, along each axis. A shifted grid needs one more.
        discrete: for each axis, whether its tiles are whole states, which are never shifted.
        count: the number of tilings.
        room: the most rows for one tiling. If it has more tiles, they are hashed into these.
    """

    tiles: tuple[int, ...]
    discrete: tuple[bool, ...]
    count: int
    room: int

    @property
    def is_hashed(self) -> bool:
        return math.prod(self._shape) > self.room

    @property
    def size(self) -> int:
        """The rows of a table for all the tilings."""
        return self.count * min(math.prod(self._shape), self.room)

    def rows(self, obs: jax.Array) -> jax.Array:
        """[count] int32: the row of each tiling's tile around `obs` [d]. No two are the same."""
        tiling, shape = np.arange(self.count, dtype=np.int32), np.array(self._shape, np.int32)
        shifts = np.outer(tiling, 2 * np.arange(len(shape)) + 1) % self.count / self.count
        shifts = np.where(self.discrete, 0, shifts).astype(np.float32)
        places = (obs * np.array(self.tiles, np.float32))[None] + shifts
        corner = jnp.clip(places.astype(jnp.int32), 0, shape[None] - 1)
        if self.is_hashed:
            row = (_hash(corner) % np.uint32(self.room)).astype(jnp.int32)
        else:
            strides = (shape.prod() // shape.cumprod()).astype(np.int32)
            row = (corner * strides[None]).sum(axis=1, dtype=jnp.int32)
        return row + tiling * (self.size // self.count)

    @property
    def _shape(self) -> list[int]:
        return [n + (not whole) for n, whole in zip(self.tiles, self.discrete, strict=True)]


def _hash(corners: jax.Array) -> jax.Array:
    """A well-mixed uint32 for each row of whole numbers."""
    powers = np.array([[pow(_ODD, i + 1, 2**32) for i in range(corners.shape[1])]], np.uint32)
    word = (corners.astype(jnp.uint32) * powers).sum(axis=1, dtype=jnp.uint32)
    for _ in range(2):
        word = (word ^ (word >> 16)) * np.uint32(_ODD)
    return word ^ (word >> 16)
