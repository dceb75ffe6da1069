"""Building a `Smoother`: its matrices at each bandwidth, and the constants of its radius.

A count is spread evenly over its bin, and a point x gives the cell (e, e'] the mass
F((e' − x)/h) − F((e − x)/h). Bandwidth 0 is therefore the histogram.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.core.compiler.batching import on_host, one_by_one
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.quadrature import gauss
from uccrl_jax.estimation import combs, edges, kernels
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.estimation.smoothing import Smoother


def smoother(
    kernel: Kernel,
    grid: Grid,
    boundary: str,
    bandwidths: tuple[float, ...],
    holder: tuple[int, float] | None = None,
) -> Smoother:
    """Build a `Smoother`. Its bias is for densities of class `holder` = (κ, α), or 0 if None."""
    if not kernel.is_constant:
        return one_by_one(lambda k: _build(k, grid, boundary, bandwidths, holder), kernel)
    tables = _build_once(jax.tree.structure(kernel), grid, boundary, bandwidths, holder)
    return jax.tree.map(jnp.asarray, tables)


@functools.lru_cache(maxsize=16)
def _build_once(kernel: jax.tree_util.PyTreeDef, *settings: object) -> Smoother:
    return on_host(_build, kernel.unflatten([]), *settings)


@compiled("grid", "boundary", "bandwidths", "holder")
def _build(
    kernel: Kernel,
    grid: Grid,
    boundary: str,
    bandwidths: tuple[float, ...],
    holder: tuple[int, float] | None,
) -> Smoother:
    h = jnp.array(bandwidths, jnp.float32)
    shapes = list(zip(grid.cells, grid.bins, strict=True))
    smoothed = {shapes[i] for i in grid.continuous}
    built = {shape: _axis(kernel, *shape, boundary, bandwidths, holder) for shape in smoothed}
    axes = [
        built[shape] if i in grid.continuous else _unsmoothed(shape[0], h)
        for i, shape in enumerate(shapes)
    ]

    comb = combs.product(
        [
            combs.along_axis(kernel, axis.weights, bandwidths, boundary, grid.atoms)
            if i in grid.continuous
            else combs.Comb(jnp.full_like(h, grid.cells[i]), jnp.ones_like(h))
            for i, axis in enumerate(axes)
        ]
    )
    norms = [combs.l1_norm(axis.weights) for axis in axes]
    squares = [(axis.weights**2).sum(axis=2).max(axis=1) for axis in axes]
    spreads = [m * square for m, square in zip(grid.cells, squares, strict=True)]
    weights = [axis.weights for axis in axes]
    if grid.atoms:
        norms = [jnp.maximum(norm, 1) for norm in norms]
        # Atoms fall in two cells, so they add at most 2 to D, where the plain formula gives n.
        spreads = [d + 2 * jnp.maximum(1 - s, 0) for d, s in zip(spreads, squares, strict=True)]
        weights = [jnp.pad(w, ((0, 0), (1, 1), (0, 0))) for w in weights]
        weights = [w.at[:, 0, 0].set(1).at[:, -1, -1].set(1) for w in weights]

    l1_norm = functools.reduce(jnp.multiply, norms)
    keeps_mass = boundary in ("wrap", "reflect")

    def over_axes(errors: list[jax.Array]) -> jax.Array:
        """One axis's error passes through the smoothing of the others."""
        total = sum(error * l1_norm / norm for error, norm in zip(errors, norms, strict=True))
        return jnp.where(h > 0, total, 0)

    return Smoother(
        bandwidth=h,
        weights=tuple(weights),
        l1_norm=l1_norm,
        variance=jnp.maximum(functools.reduce(jnp.multiply, spreads) - int(keeps_mass), 0),
        bias=over_axes([axis.bias for axis in axes]),
        binning=over_axes([a.slope / (2 * b) for a, b in zip(axes, grid.bins, strict=True)]),
        teeth=comb.teeth,
        comb_norm=comb.norm,
    )


class _Axis(NamedTuple):
    weights: jax.Array  # [L, bins, cells]
    bias: jax.Array  # [L]
    slope: jax.Array  # [L], how fast a sample's masses change as it moves, in L1


def _unsmoothed(cells: int, h: jax.Array) -> _Axis:
    return _Axis(jnp.tile(jnp.eye(cells, dtype=jnp.float32), (len(h), 1, 1)), 0 * h, 0 * h)


def _axis(
    kernel: Kernel,
    cells: int,
    bins: int,
    boundary: str,
    bandwidths: tuple[float, ...],
    holder: tuple[int, float] | None,
) -> _Axis:
    h = jnp.maximum(jnp.array(bandwidths, jnp.float32), 1e-9)
    shifts = np.array(edges.shifts(boundary, kernel.support * max(bandwidths)), np.float32)
    nodes, shares = gauss(16)

    # below[:, bins + j] is the mass that a bin puts under the edge j bins above its start.
    gaps = (np.arange(-bins, 2 * bins + 1, dtype=np.float32)[:, None] - nodes) / bins
    u = (gaps + shifts[:, None, None])[None] / h[:, None, None, None]
    past = (shifts > 0).astype(np.float32)[None, :, None, None]  # keeps the sum over copies small
    below = ((kernel.cdf(u) - past) * shares[None, None, None]).sum(axis=(1, 3))

    source = jnp.arange(bins, dtype=jnp.int32)[:, None]
    edge = jnp.arange(0, bins + 1, bins // cells, dtype=jnp.int32)[None]
    cumulative = below[:, bins + edge - source]
    if boundary == "reflect":
        cumulative += below[:, bins + edge + 1 + source]
    bias = 0 * h if holder is None else _float(kernel.bias(*holder)) * h ** sum(holder)
    axis = _Axis(jnp.diff(cumulative, axis=2), bias, _float(kernel.variation()) / h)
    if boundary == "kernel":
        extra = lax.map(lambda width: _near_edges(kernel, cells, bins, width, holder), h)
        slope = jnp.maximum(axis.slope, extra.slope)
        axis = _Axis(axis.weights + extra.weights, axis.bias + extra.bias, slope)
    if bandwidths[0] > 0:
        return axis
    histogram = np.eye(cells, dtype=np.float32).repeat(bins // cells, axis=0)  # with no rounding
    return axis._replace(weights=axis.weights.at[0].set(histogram))


def _near_edges(
    kernel: Kernel, cells: int, bins: int, h: jax.Array, holder: tuple[int, float] | None
) -> _Axis:
    """A boundary kernel's extra weights and bias, and its slope, by quadrature."""
    refine = math.ceil(256 / bins)
    size = 2 * refine * bins
    x = ((jnp.arange(size // 2, dtype=jnp.float32)[:, None] + gauss(2)[0][None]) * 2 / size).ravel()
    added = edges.correction(kernel, x, x, h) / (h * size)  # [at, sample]
    weights = added.reshape(cells, -1, bins, 2 * refine).sum(axis=1).mean(axis=2).T

    distance = x[None] - x[:, None]
    whole = jnp.abs(masses := added + kernel(distance / h) / (h * size))
    slope = (jnp.abs(jnp.diff(masses, axis=1)).sum(axis=0) / jnp.diff(x)).max()
    if holder is None:
        return _Axis(weights, jnp.float32(0), slope)
    is_cut = jnp.minimum(x, 1 - x)[:, None] < kernel.support * h
    moment = jnp.where(is_cut, whole * jnp.abs(distance) ** sum(holder), 0).sum() / size
    # These sums were found up to 12% and 4% under their integrals.
    return _Axis(weights, 1.15 * moment * kernels.taylor_factor(*holder), 1.05 * slope)


def _float(constant: Scalar) -> jax.Array:
    return jnp.asarray(constant, jnp.float32)
