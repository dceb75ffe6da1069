"""Representative states: choosing them among samples, and finding a point's nearest ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.compiler.chunks import map_chunks

NEIGHBOURS = 16
CHUNK = 64  # points at a time, whose distances then stay in a CPU's cache
_FAR = 1e30


class Neighbours(NamedTuple):
    """The K nearest representatives of each of B points, the nearest first."""

    indices: jax.Array  # [B, K] int32
    offset: jax.Array  # [B, K, d], from the point
    exists: jax.Array  # [B, K] bool, False if there are fewer than K

    @property
    def squares(self) -> jax.Array:
        """[B, K], the squared distances."""
        return (self.offset**2).sum(-1)

    @property
    def reach(self) -> jax.Array:
        """[B], the squared distance of the farthest neighbour, and never 0."""
        return self.squares.max(-1) + 1e-12


class Representatives(NamedTuple):
    """Up to M states, in the coordinates (x − centre)·scale, where distance is Euclidean."""

    centre: jax.Array  # [d]
    scale: jax.Array  # [d]
    points: jax.Array  # [M, d]
    size: jax.Array  # [] int32, how many are in use

    @property
    def in_use(self) -> jax.Array:
        return jnp.arange(len(self.points), dtype=jnp.int32) < self.size

    @property
    def states(self) -> jax.Array:
        """[M, d], the points in the states' own coordinates."""
        return self.centre[None] + self.points / self.scale[None]

    def place(self, states: jax.Array) -> jax.Array:
        """States [B, d] as points."""
        return (states - self.centre[None]) * self.scale[None]

    def nearest(self, points: jax.Array, used: jax.Array) -> jax.Array:
        """[B] int32, the nearest representative of each of the first `used` points [B, d]."""
        return map_chunks(lambda x: _first_least(self._ranks(x)), used, CHUNK, points)

    def around(self, points: jax.Array) -> Neighbours:
        index = lax.top_k(-self._ranks(points), min(NEIGHBOURS, len(self.points)))[1]
        exists = index < self.size
        offset = jnp.where(exists[..., None], self.points[index] - points[:, None], 0)
        return Neighbours(index, offset, exists)

    def _ranks(self, points: jax.Array) -> jax.Array:
        """[B, M], the squared distances less each point's own squared norm."""
        norms = jnp.where(self.in_use, (self.points**2).sum(1), _FAR)
        return norms[None] - jnp.matmul(2 * points, self.points.T, precision="highest")


def spread_out(
    candidates: jax.Array,
    priority: jax.Array,
    room: int,
    *,
    least: jax.Array,
    most: jax.Array,
    close_enough: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Choose candidates [N, d] one by one: the farthest from those chosen, weighted by priority.

    A candidate with a priority of 0 does not count. It stops at `most`, or from `least` on, once
    the mean squared distance to the nearest chosen one is `close_enough`.

    Returns:
        The points [room, d], and their number. No two are equal.
    """
    columns, is_candidate = candidates.T, priority > 0
    enough = close_enough * is_candidate.sum(dtype=jnp.float32)

    def continues(loop: _Choice) -> jax.Array:
        return (loop.size < most) & (loop.squares.sum() > jnp.where(loop.size < least, 0, enough))

    def add(loop: _Choice) -> _Choice:
        new = candidates[_first_least(-loop.squares * priority)]
        to_new = sum((column - x) ** 2 for column, x in zip(columns, new, strict=True))
        squares = jnp.minimum(loop.squares, to_new)
        return _Choice(loop.points.at[loop.size].set(new), loop.size + 1, squares)

    blank = jnp.zeros((room, candidates.shape[1]), jnp.float32)
    first = _Choice(blank, jnp.int32(0), jnp.where(is_candidate, jnp.float32(1e20), 0))
    return lax.while_loop(continues, add, first)[:2]


class _Choice(NamedTuple):
    points: jax.Array
    size: jax.Array
    squares: jax.Array  # [N], from each candidate to the nearest of the points


def _first_least(x: jax.Array) -> jax.Array:
    """`x.argmin(-1)`. A CPU finds two minima of floats in a fraction of the time."""
    index = lax.broadcasted_iota(jnp.float32, x.shape, x.ndim - 1)
    is_least = x == x.min(-1, keepdims=True)
    return jnp.where(is_least, index, x.shape[-1] - 1).min(-1).astype(jnp.int32)
