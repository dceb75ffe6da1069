"""Quicker forms of some small operations. Each gives what its plain form does.

A folder's fingerprint is taken of the plain forms, so that tuning leaves it as it is.
"""

import contextlib
import math

import jax
import jax.numpy as jnp
from jax import lax

_GROUP = 32
_is_plain = jax.make_user_context(False)


def plain_forms() -> contextlib.AbstractContextManager[None]:
    return _is_plain(True)


def _is_on() -> bool:
    return not _is_plain.value


def nearest(distances: jax.Array) -> jax.Array:
    """`argmin` of distances [N], four times as quick on a CPU at N = 500.

    Their bits are ordered as they are, and only a minimum of integers becomes vector code.
    """
    if not _is_on():
        return lax.argmin(distances, 0, jnp.int32)
    width = math.isqrt(len(distances))
    padded = jnp.pad(distances, (0, -len(distances) % width), constant_values=math.inf)
    rows = lax.bitcast_convert_type(padded, jnp.int32).reshape(-1, width)
    row = lax.argmin(rows.min(axis=1), 0, jnp.int32)
    return row * width + lax.argmin(rows[row], 0, jnp.int32)


def sort(keys: jax.Array, most: int) -> tuple[jax.Array, jax.Array]:
    """Integers [N] from 0 to `most` in a stable ascending order, and their indices.

    It is a counting sort. XLA's own is slow to run on a CPU, and to compile for a GPU.
    """
    place = jnp.arange(len(keys), dtype=jnp.int32)
    if not _is_on():
        return lax.sort_key_val(keys, place)
    groups = jnp.pad(keys, (0, -len(keys) % _GROUP), constant_values=most).reshape(-1, _GROUP)
    is_earlier = jnp.tri(_GROUP, k=-1, dtype=bool)[None]
    within = ((groups[:, :, None] == groups[:, None]) & is_earlier).sum(axis=2, dtype=jnp.int32)
    values = jnp.arange(most + 1, dtype=jnp.int32)[:, None, None]
    counts = (groups[None] == values).sum(axis=2, dtype=jnp.int32)  # by key, then by group
    first = counts.cumsum().reshape(counts.shape) - counts
    rank = jnp.take_along_axis(first.T, groups, axis=1, mode="clip") + within
    order = place.at[rank.ravel()[: len(keys)]].set(place, unique_indices=True)
    return keys.at[order].get(mode="clip"), order
