"""The two constants of a smoother on which its sampling error depends.

A comb is a set of m evenly spaced points, and its shifts cover an axis. If one sample's weights
on a comb add up to at most C in absolute value, the smoothed masses are as sure as a histogram of
m cells, up to the factor C. docs/explanation/radius.md has the proof.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core.pytree import namespace
from uccrl_jax.core.types import Array
from uccrl_jax.estimation.kernels import Kernel

_SHIFTS = 128


class Comb(NamedTuple):
    teeth: jax.Array  # [L], m at each bandwidth
    norm: jax.Array  # [L], C


def along_axis(
    kernel: Kernel, weights: jax.Array, bandwidths: tuple[float, ...], boundary: str, atoms: bool
) -> Comb:
    """The comb of a smoothed axis, whose matrices are `weights` [L, bins, cells]."""
    cells, h = weights.shape[2], np.maximum(bandwidths, 1e-9)
    if boundary == "kernel":
        comb = _of_cells(weights, jnp.asarray(kernel.spacing() * h * cells, jnp.float32))
    else:
        comb = _of_points(kernel, h, boundary)
    # Each atom is one more tooth. At worst every cell is one.
    teeth = comb.teeth + 2 * atoms
    is_coarser = teeth < cells
    norm = jnp.where(is_coarser, comb.norm, l1_norm(weights))
    return Comb(jnp.where(is_coarser, teeth, cells), jnp.maximum(norm, 1) if atoms else norm)


def l1_norm(weights: jax.Array) -> jax.Array:
    """[L]: C0, the greatest L1 norm of one sample's masses, from matrices [L, bins, cells]."""
    return jnp.abs(weights).sum(axis=2).max(axis=1)


def product(axes: list[Comb]) -> Comb:
    return Comb(*(functools.reduce(jnp.multiply, parts) for parts in zip(*axes, strict=True)))


def _of_points(kernel: Kernel, h: np.ndarray, boundary: str) -> Comb:
    """For a kernel that is the same everywhere. A whole number of teeth goes round the circle."""
    xp = namespace(spacing := kernel.spacing())
    teeth = xp.ceil((1 - 1e-6) / (spacing * h))
    gap = 1 / (teeth * h)
    norm = _greatest_sum(kernel, gap)
    if boundary == "reflect":  # the comb goes on past the edges, before it is folded back
        teeth = xp.minimum(teeth + xp.ceil((1 - 1e-6) * 2 * kernel.support / gap), 2 * teeth)
    return Comb(jnp.asarray(teeth, jnp.float32), jnp.asarray(norm, jnp.float32))


def _greatest_sum(kernel: Kernel, gap: Array) -> Array:
    """[L]: the supremum over u of gap·Σ_k |K(u + k·gap)|.

    On each short range of u a term counts with the greater of its two ends, for kernels that jump.
    """
    least = kernel.support / 64 if isinstance(gap, jax.Array) else gap.min()  # see `spacing`
    starts = np.arange(math.ceil(2 * kernel.support / least) * _SHIFTS)
    ends = (starts[None] + np.array([[1e-3], [1 - 1e-3]])) / _SHIFTS
    xp = namespace(gap)
    u = gap[:, None, None] * xp.asarray(ends, gap.dtype)[None] - kernel.support
    terms = abs(kernel(u)).max(axis=1).reshape(len(gap), -1, _SHIFTS)
    return gap * terms.sum(axis=1).max(axis=1)


def _of_cells(weights: jax.Array, gap: jax.Array) -> Comb:
    """For any matrices: a comb has every r-th cell, where r is `gap` [L] rounded."""
    cells = weights.shape[2]
    every = jnp.maximum(jnp.rint(gap), 1).astype(jnp.int32)

    def norm(matrix: jax.Array, every: jax.Array) -> jax.Array:
        comb = jnp.arange(cells, dtype=jnp.int32) % every
        return jax.ops.segment_sum(jnp.abs(matrix).T, comb, cells).max(axis=1).sum()

    return Comb((-(-cells // every)).astype(jnp.float32), jax.vmap(norm)(weights, every))
