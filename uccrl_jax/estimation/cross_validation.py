"""A bandwidth from the data: least-squares cross-validation on binned counts.

The score is ∫p̂² − (2/N)·Σ p̂₋ᵢ(Xᵢ), which estimates the squared error up to a constant. Smoothing
multiplies each Fourier coefficient by the kernel's transform, so after one transform of the
counts a score costs one pass over them. Every boundary but "wrap" is scored as "reflect".
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.core.pytree import outer

WIDEST = 0.5
_STARTS = 12
_STEPS = 24


class _Basis(NamedTuple):
    values: np.ndarray  # [bins, modes], orthonormal functions at the bins' centres
    frequencies: np.ndarray  # [modes]


def cross_validate(
    counts: jax.Array, transform: Callable[[jax.Array], jax.Array], boundary: str
) -> jax.Array:
    """The bandwidth of least score for counts [*bins], between a bin's width and ½.

    `transform` comes from `Kernel.transform`.
    """
    total = counts.sum(dtype=jnp.int32).astype(jnp.float32)
    mean = counts.astype(jnp.float32) / jnp.maximum(total, 1)
    tied = counts.astype(jnp.float32) / jnp.maximum(total, 1) ** 2
    best, distinct = _search(mean, tied, transform, boundary, is_shared=True)
    return jnp.where((total < 2) | (distinct < 1e-6), WIDEST, jnp.exp(best))


def cross_validate_shares(
    mean: jax.Array,
    tied: jax.Array,
    transform: Callable[[jax.Array], jax.Array],
    boundary: str,
    is_shared: bool,
) -> jax.Array:
    """Like `cross_validate`, for weighted samples, and unless `is_shared` for each axis apart.

    `mean` [*bins] has their shares of the weight. `tied` [*bins] adds up the products of shares
    over the ordered pairs of equal samples, each with itself too. Those are left out together, or
    else they would pull h to 0.
    """
    best, distinct = _search(mean, tied, transform, boundary, is_shared)
    return jnp.where(distinct < 1e-6, WIDEST, jnp.exp(best))


def _search(
    mean: jax.Array,
    tied: jax.Array,
    transform: Callable[[jax.Array], jax.Array],
    boundary: str,
    is_shared: bool,
) -> tuple[jax.Array, jax.Array]:
    """The logarithm of the best bandwidth, and the share of the pairs that are not tied."""
    import optax

    bases, finest = [_basis(bins, boundary == "wrap") for bins in mean.shape], max(mean.shape)
    distinct = 1 - tied.sum()
    for basis in bases:
        mean = jnp.tensordot(mean, basis.values, (0, 0), precision="highest")
        tied = jnp.tensordot(tied, basis.values**2, (0, 0), precision="highest")
    power = mean**2
    noise = (tied - (1 - distinct) * power) / distinct  # what leaving out takes from the power

    def score(log_h: jax.Array) -> jax.Array:
        axes = zip(log_h if log_h.ndim else [log_h] * len(bases), bases, strict=True)
        gain = outer(transform(jnp.exp(own) * basis.frequencies) for own, basis in axes)
        return ((1 - gain) ** 2 * power + 2 * gain * noise).sum()

    # The score can have several minima, so descend from the best of a coarse ladder.
    low, high = math.log(min(1 / finest, WIDEST)), math.log(WIDEST)
    starts = jnp.linspace(high, low, _STARTS, dtype=jnp.float32)
    start = starts[jnp.argmin(jax.vmap(score)(starts))]
    if not is_shared:

        def along_one_axis(turn: jax.Array, log_h: jax.Array) -> jax.Array:
            tried = jax.vmap(log_h.at[turn % len(bases)].set)(starts)
            return tried[jnp.argmin(jax.vmap(score)(tried))]

        start = lax.fori_loop(0, 2 * len(bases), along_one_axis, jnp.full(len(bases), start))
    rate = optax.cosine_decay_schedule((high - low) / _STARTS / 4, _STEPS)
    optimiser = optax.adam(rate, b1=0.5, eps=1e-30)

    def descend(
        _: int, carry: tuple[jax.Array, optax.OptState]
    ) -> tuple[jax.Array, optax.OptState]:
        log_h, memory = carry
        change, memory = optimiser.update(jax.grad(score)(log_h), memory)
        return jnp.clip(optax.apply_updates(log_h, change), low, high), memory

    with jax.numpy_dtype_promotion("standard"):  # which optax relies on
        fitted, _ = lax.fori_loop(0, _STEPS, descend, (start, optimiser.init(start)))
    return jnp.where(score(fitted) <= score(start), fitted, start), distinct


@functools.cache
def _basis(bins: int, periodic: bool) -> _Basis:
    x, k = (np.arange(bins)[:, None] + 0.5) / bins, np.arange(bins)
    if periodic:
        frequencies, phases = 2 * np.pi * ((k + 1) // 2), np.pi / 2 * (k % 2)
    else:
        frequencies, phases = np.pi * k, np.zeros(bins)
    values = np.cos(frequencies * x - phases)
    values /= np.sqrt((values**2).mean(axis=0))
    return _Basis(values.astype(np.float32), frequencies.astype(np.float32))
