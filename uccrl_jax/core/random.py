"""Cheap random bits.

This is Threefry-2x32 with 20 rounds (Salmon et al., 2011), the generator of `jax.random`.
JAX loops over the rounds on a CPU; written out, they fuse into one vectorised kernel.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def fixed_key(seed: ArrayLike = 0) -> jax.Array:
    """A key of the kind that environments and learners get, whatever JAX's default kind is."""
    return jax.random.key(seed, impl="threefry2x32")


def is_key(x: object) -> bool:
    return jnp.issubdtype(getattr(x, "dtype", float), jax.dtypes.prng_key)


def typed_key(key: jax.Array) -> jax.Array:
    """A user's key, typed or as two uint32 words, as one typed key."""
    if getattr(key, "dtype", None) == jnp.uint32 and key.shape[-1:] == (2,):
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
    elif not is_key(key):
        raise TypeError(f"key must be a JAX key such as jax.random.key(0), got {key!r}")
    if key.shape:
        raise ValueError(f"key must be one key, got shape {key.shape}: use jax.vmap for several")
    return key


def as_numbers(x: jax.Array) -> jax.Array:
    """A typed key as its uint32 words, which NumPy can hold. Any other array stays as it is."""
    return jax.random.key_data(x) if is_key(x) else x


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


def uniform_table(key: jax.Array, shape: tuple[int, ...], page: int = 0) -> jax.Array:
    """Independent float32 draws from (0, 1). Each `page` of a key has other ones.

    It keeps JAX's loop. LLVM takes minutes over written-out rounds that XLA has fused into an
    `argmax` of 8, 16, 24… entries, which it tries to recognise as a checksum.
    """
    hashes = jax.vmap(jax.random.fold_in, (None, 0))(key, _counts(shape, page).ravel())
    return _to_unit(jax.random.key_data(hashes)[:, 0].reshape(shape))


def log_gamma(key: jax.Array, concentration: jax.Array) -> jax.Array:
    """The logarithms of Gamma draws (Marsaglia and Tsang, 2000), from the key's pages 1 and up.

    `jax.random.loggamma` loops over the entries on a CPU. This loops over the rare rejections.
    """
    d = concentration + 2 / 3  # a draw for concentration + 1, which is then shrunk

    def uniform(page: jax.Array) -> jax.Array:
        """`uniform_table`, written out: the loop keeps it apart from the caller's reductions."""
        return _to_unit(_threefry(key, _counts(d.shape, page))[0])

    def propose(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        page, found = carry
        x = math.sqrt(2) * lax.erf_inv(2 * uniform(page) - 1)
        w = x * lax.rsqrt(9 * d)
        log_ratio = x**2 / 6 + d * (3 * (jnp.log1p(w) - w) - w**3)  # NaN below w = −1
        accepted = (found == -math.inf) & (jnp.log(uniform(page + 1)) < log_ratio)
        return page + 2, jnp.where(accepted, jnp.log(d) + 3 * jnp.log1p(w), found)

    first = jnp.uint32(2), jnp.full_like(d, -math.inf)
    found = lax.while_loop(lambda c: (c[1] == -math.inf).any() & (c[0] < 64), propose, first)[1]
    return found + jnp.log(uniform_table(key, d.shape, 1)) / concentration


def _counts(shape: tuple[int, ...], page: jax.Array | int) -> jax.Array:
    size = math.prod(shape)
    return jnp.arange(size, dtype=jnp.uint32).reshape(shape) + size * jnp.uint32(page)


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
