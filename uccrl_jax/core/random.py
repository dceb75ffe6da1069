"""Cheap random bits.

This is Threefry-2x32 with 20 rounds (Salmon et al., 2011), the generator of `jax.random`.
JAX loops over the rounds on a CPU; written out, they fuse into one vectorised kernel.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def fold_in(words: jax.Array, count: ArrayLike) -> jax.Array:
    """`jax.random.fold_in` for a key given as its two uint32 words. Returns a typed key."""
    folded = _threefry(words[0], words[1], count)
    return jax.random.wrap_key_data(jnp.stack(folded), impl="threefry2x32")


def uniforms(key: jax.Array, count: int) -> list[jax.Array]:
    """`count` independent float32 draws from (0, 1), two for each hash.

    A key from `fold_in` or `split` is itself 64 random bits, but one from `jax.random.key`
    is not, so every draw is hashed.
    """
    first, second = jax.random.key_data(key)
    words = [word for i in range((count + 1) // 2) for word in _threefry(first, second, i)]
    return [((word >> 9).astype(jnp.float32) + 0.5) * 2.0**-23 for word in words[:count]]


def _threefry(k0: jax.Array, k1: jax.Array, count: ArrayLike) -> tuple[jax.Array, jax.Array]:
    keys = (k0, k1, k0 ^ k1 ^ 0x1BD11BDA)
    x, y = k0, k1 + jnp.asarray(count).astype(jnp.uint32)
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = x ^ ((y << rotation) | (y >> (32 - rotation)))
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return x, y
