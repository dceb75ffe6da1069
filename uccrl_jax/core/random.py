"""Cheap random bits.

This is Threefry-2x32 with 20 rounds (Salmon et al., 2011), the generator of `jax.random`.
JAX loops over the rounds on a CPU; written out, they fuse into one vectorised kernel.
"""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def key_at(stream: jax.Array, t: ArrayLike) -> jax.Array:
    """The typed key of step t, in a stream given by two random uint32 words.

    Keys that count up are as independent as those of `jax.random.key(0)`, `key(1)` and so on,
    and cost no hash.
    """
    step = jnp.arange(2, dtype=jnp.uint32) * jnp.asarray(t).astype(jnp.uint32)
    return jax.random.wrap_key_data(stream + step, impl="threefry2x32")


def uniforms(key: jax.Array, count: int) -> list[jax.Array]:
    """`count` independent float32 draws from (0, 1), two for each hash."""
    words = [word for i in range((count + 1) // 2) for word in _threefry(key, i)]
    return [_to_unit(word) for word in words[:count]]


def uniform_table(key: jax.Array, shape: tuple[int, ...], first: int = 0) -> jax.Array:
    """Independent float32 draws from (0, 1): those of one key that are numbered from `first`."""
    numbers = jnp.arange(first, first + math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return _to_unit(_threefry(key, numbers)[0])


def _to_unit(word: jax.Array) -> jax.Array:
    return ((word >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


@jax.jit
def _threefry(key: jax.Array, count: ArrayLike) -> tuple[jax.Array, jax.Array]:
    k0, k1 = jax.random.key_data(key)
    keys = (k0, k1, k0 ^ k1 ^ 0x1BD11BDA)
    x, y = k0, k1 + jnp.asarray(count).astype(jnp.uint32)
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = x ^ ((y << rotation) | (y >> (32 - rotation)))
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return x, y
