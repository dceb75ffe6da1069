"""The kernel density estimate of the paper's eq. (3), on a grid."""

import math
import string
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.types import Array
from uccrl_jax.estimation import edges, kernels
from uccrl_jax.estimation.cross_validation import cross_validate
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.estimation.partitions import Grid

MAX_POINTS = 2**24
_CV_BINS = (1024, 128, 32, 16, 12, 8)
_CHUNK_ENTRIES = 2**20
_EDGE_TOLERANCE = 2.0**-21
_TOTAL_TOLERANCE = 0.1
_SAMPLE_TOLERANCE = 0.25
"""The share of a sample's mass that an axis may lose or gain, by where its points happen to be."""


@modes.without_debugging()
def kde(
    samples: ArrayLike,
    bandwidth: Scalar | str,
    *,
    kernel: Kernel | None = None,
    bins: int | Sequence[int] = 64,
    boundary: str = "reflect",
) -> jax.Array:
    """Estimate a density on the unit box, at the centres of a grid.

    The sum runs over the samples themselves, so there is no binning error.

    Args:
        samples: [N, d], in [0, 1]. Others are an error, or under `jit` make the result NaN.
        bandwidth: in (0, 1], or "cv" for `select_bandwidth`'s, but no less than the grid can hold.
            If the mass falls between its points, that is an error, or under `jit` gives NaN.
        kernel: `kernels.epanechnikov()` if unset. Above order 2 the estimate can be negative.
        bins: how many points each axis has, or a count for each.
        boundary: "wrap", "reflect", "kernel" (a boundary kernel) or "none".

    >>> [round(float(p), 3) for p in kde([[0.5]], 0.5, bins=3)]
    [0.833, 1.5, 0.833]
    """
    x, kernel = _checked(samples, kernel, boundary)
    shape = checks.for_each_axis("bins", checks.per_axis("bins", bins), x.shape[1])
    if math.prod(shape) > MAX_POINTS:
        raise ValueError(f"a grid of shape {shape} has over {MAX_POINTS:,} points: lower bins")
    least = _least_bandwidth(kernel) / min(shape)
    h: Scalar
    if isinstance(bandwidth, str):
        checks.choice("bandwidth", bandwidth, ["cv"])
        h = jnp.maximum(_select(x, kernel, boundary), jnp.clip(least, 1 / min(shape), 1))
    else:
        h = checks.number("bandwidth", bandwidth, "(0, 1]")
    density = _kde(x, h, kernel, shape, boundary)
    is_fine = h >= (1 - 1e-6) * least
    if not checks.is_traced(is_fine) and is_fine:
        return density
    # Over many samples, what a coarse grid loses of some it may gain of others.
    kept = density if boundary in ("wrap", "reflect") else _kde(x, h, kernel, shape, "wrap")
    valid = checks.require(
        is_fine | (abs(kept.mean() - 1) <= _TOTAL_TOLERANCE),
        lambda: (
            f"bins={min(shape)} is too coarse for bandwidth={h:g}: the grid would hold "
            f"{kept.mean():.0%} of the mass. Use bins={math.ceil(least * min(shape) / h)} or "
            f"more, or a bandwidth of at least {1.005 * least:.3g}"
        ),
    )
    return checks.nan_unless(valid, density)


def select_bandwidth(
    samples: ArrayLike, *, kernel: Kernel | None = None, boundary: str = "reflect"
) -> jax.Array:
    """The bandwidth that `kde(samples, "cv")` uses, by least-squares cross-validation.

    It is at most ½, and at least a bin: 1/1024 in 1-D, 1/128 in 2-D and 1/32 in 3-D.
    """
    return _select(*_checked(samples, kernel, boundary), boundary)


def _checked(samples: ArrayLike, kernel: Kernel | None, boundary: str) -> tuple[Array, Kernel]:
    reread_user_code()
    x = checks.array("samples", samples)
    if x.ndim != 2 or x.size == 0:
        raise ValueError(f"samples must have shape [N, d] with N, d ≥ 1, got {x.shape}")
    if not checks.is_traced(x) and not _inside(x).all():
        row = np.argmin(_inside(x))
        raise ValueError(f"samples[{row}] = {x[row]} is NaN or outside the unit box")
    kernel = kernels.epanechnikov() if kernel is None else kernel
    checks.instance("kernel", kernel, Kernel, "kernels.epanechnikov(4)")
    checks.choice("boundary", boundary, edges.BOUNDARIES)
    return x, kernel


@compiled(probe=lambda kernel: kernel(jnp.zeros(1, jnp.float32)))
def _least_bandwidth(kernel: Kernel) -> jax.Array:
    """In spacings of the grid: from here up, its points hold a sample's mass wherever that is."""
    # Whole powers of 2^(1/8), at which the kernel reaches from half a spacing to 128.
    first = math.floor(-8 * math.log2(2 * kernel.support))
    widths = jnp.asarray(2 ** (np.arange(first, first + 66) / 8), jnp.float32)
    lags = (np.arange(-129, 130) + np.linspace(0, 0.5, 33)[:, None]).astype(np.float32)
    held = kernel(lags[None] / widths[:, None, None]).sum(axis=-1) / widths[:, None]
    is_coarse = (jnp.abs(held - 1) > _SAMPLE_TOLERANCE + 1e-5).any(axis=1)
    return jnp.where(is_coarse, 2 ** (1 / 8) * widths, widths[0]).max()


@compiled("boundary")
def _select(x: Array, kernel: Kernel, boundary: str) -> jax.Array:
    dim = x.shape[1]
    if dim > len(_CV_BINS):
        raise ValueError(f"cross-validation takes at most {len(_CV_BINS)} dimensions, got {dim}")
    bins = (_CV_BINS[dim - 1],) * dim
    _, value, repeats = jnp.unique(x, axis=0, return_inverse=True, return_counts=True, size=len(x))
    counts, ties = (
        jnp.zeros(math.prod(bins), amount.dtype)
        .at[Grid(bins, bins).slot(jnp.asarray(x))]
        .add(amount)
        .reshape(bins)
        for amount in (jnp.int32(1), repeats[value.ravel()].astype(jnp.float32))
    )
    bandwidth = cross_validate(counts, kernel.transform(), boundary, ties)
    return jnp.where(_inside(x).all(), bandwidth, math.nan)


def _inside(x: Array) -> Array | np.bool_:
    return ((x >= -_EDGE_TOLERANCE) & (x <= 1 + _EDGE_TOLERANCE)).all(axis=1)


@compiled("shape", "boundary")
def _kde(
    x: Array, bandwidth: Scalar, kernel: Kernel, shape: tuple[int, ...], boundary: str
) -> jax.Array:
    (count, dim), bandwidth = x.shape, jnp.asarray(bandwidth)
    size = min(count, max(1, _CHUNK_ENTRIES // max(math.prod(shape[1:]), *shape)))
    padding = -count % size
    chunks = jnp.pad(jnp.clip(x, 0, 1), ((0, padding), (0, 0))).reshape(-1, size, dim)
    shares = jnp.pad(jnp.ones(count, jnp.float32), (0, padding)).reshape(-1, size)
    axes = string.ascii_letters[1 : dim + 1]
    product = ",".join(["a", *(f"{axis}a" for axis in axes)]) + f"->{axes}"

    def add(total: jax.Array, chunk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        points, share = chunk
        factors = [
            _weights(kernel, points[:, i], bandwidth, shape[i], boundary) for i in range(dim)
        ]
        return total + jnp.einsum(product, share, *factors, precision="highest"), None

    total, _ = lax.scan(add, jnp.zeros(shape, jnp.float32), (chunks, shares))
    return jnp.where(_inside(x).all(), total / count, math.nan)


def _weights(
    kernel: Kernel, samples: jax.Array, bandwidth: jax.Array, bins: int, boundary: str
) -> jax.Array:
    """[bins, N]: the density that each sample puts at each centre of one axis."""
    centres = (jnp.arange(bins, dtype=jnp.float32) + 0.5) / bins
    sources = [samples, -samples] if boundary == "reflect" else [samples]
    total = sum(
        kernel((source[None] - (centres[:, None] + shift)) / bandwidth)
        for source in sources
        for shift in edges.shifts(boundary, kernel.support)
    )
    if boundary == "kernel":
        total += edges.correction(kernel, centres, samples, bandwidth)
    return total / bandwidth
