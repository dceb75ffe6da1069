"""Quicker forms of some small operations, for planning. Each gives what its plain form does.

A plan is thousands of tiny kernels, and mostly pays for calling them. A folder's fingerprint is
taken of the plain forms, so that tuning leaves it as it is.
"""

import contextlib
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

_Entry: TypeAlias = tuple[jax.Array, jax.Array]
"""Values, and their indices."""

MOST_COMPARED = 64
"""Up to so many keys, comparing every pair in vector code is quicker than XLA's sort."""

_is_plain = jax.make_user_context(False)


def plain_forms() -> contextlib.AbstractContextManager[None]:
    return _is_plain(True)


def _is_on() -> bool:
    return not _is_plain.value


def count_up_to(ascending: ArrayLike, values: jax.Array) -> jax.Array:
    """How many entries of a short table are at most each of the values."""
    return jnp.searchsorted(
        ascending, values, "right", method="compare_all" if _is_on() else "scan"
    )


def argmin(x: jax.Array) -> jax.Array:
    """Along the last axis, of floats that are not NaN. Halves are compared in vector code first."""
    if not _is_on():
        return lax.argmin(x, x.ndim - 1, jnp.int32)

    def lesser(one: _Entry, other: _Entry) -> _Entry:
        wins = (other[0] < one[0]) | (other[0] == one[0]) & (other[1] < one[1])
        return lax.select(wins, other[0], one[0]), lax.select(wins, other[1], one[1])

    last = jnp.array(math.inf, x.dtype), jnp.int32(x.shape[-1])
    place = lax.broadcasted_iota(jnp.int32, x.shape, x.ndim - 1)
    while x.shape[-1] % 8 == 0:
        x, place = lesser(*zip(jnp.split(x, 2, -1), jnp.split(place, 2, -1), strict=True))
    return lax.reduce((x, place), last, lesser, (x.ndim - 1,))[1]


def sort(keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Integers [N] in a stable ascending order, and their indices.

    Not floats: two copies of one might round differently, and leave the ranks with a gap.
    """
    place = jnp.arange(len(keys), dtype=jnp.int32)
    if not _is_on() or len(keys) > MOST_COMPARED:
        return lax.sort_key_val(keys, place)
    a, b, is_earlier = keys[:, None], keys[None], place[:, None] < place[None]
    rank = ((a < b) | is_earlier & (a == b)).sum(axis=0, dtype=jnp.int32)
    order = jnp.where(rank[:, None] == place[None], place[:, None], 0).sum(axis=0, dtype=jnp.int32)
    return keys.at[order].get(mode="clip"), order
