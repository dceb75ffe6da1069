"""The kernel density estimate of the paper's eq. (3), on a grid or at given points."""

import math
import string
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.core.types import Array, Truth
from uccrl_jax.estimation import bandwidths, edges
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.estimation.samples import Samples, checked_kernel, checked_samples
from uccrl_jax.estimation.units import Bounds, Precise, checked_at, checked_bandwidth, shown

MAX_POINTS = 2**24
CHUNK_ENTRIES = 2**20
_TOTAL_TOLERANCE = 0.1
_SAMPLE_TOLERANCE = 0.25
"""The share of a sample's mass that an axis may lose or gain, by where its points happen to be."""


@modes.without_debugging()
def kde(
    samples: ArrayLike,
    bandwidth: ArrayLike | str,
    *,
    kernel: Kernel | None = None,
    bins: int | Sequence[int] = 64,
    boundary: str = "reflect",
    at: ArrayLike | None = None,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """Estimate a density from samples with a kernel, on a grid or at given points.

    The bandwidth, the points and the density are all in the samples' own units. The sum runs over
    the samples themselves, in float32, so there is no binning error. NumPy's float64 samples keep
    their differences however far they lie from 0, unless your own `jit` rounds them first.

    The function is pure, and `jax.grad` works in the samples, the bandwidth, the weights and the
    points. A bad value raises an error, or under `jit` makes the result NaN.

    Args:
        samples: the samples, `[N, d]`, which must lie in the box from `low` to `high`.
        bandwidth: one number, or one for each axis, and at most the box's width. It is the kernel's
            half-width, a Gaussian's standard deviation, or the width of each box of
            `kernels.boxes`. `"cv"` takes the result of `select_bandwidth`, raised if the grid is
            too coarse for it.
        kernel: any kernel from `kernels`; by default `kernels.epanechnikov()`. Above order 2 the
            estimate can be negative.
        bins: without `at`, the number of equal bins along each axis, at whose centres the density
            is given; one count, or one for each axis, and at most 2^24 in all. A kernel that is too
            narrow for them is rejected if the grid's mass is off by more than a tenth.
        boundary: the treatment of a finite side of the box: `"reflect"`, `"wrap"`, `"kernel"` (a
            boundary kernel) or `"none"`. Except with `"none"`, the density outside the box is 0.
        at: points to use in place of the grid, `[M, d]`. The cost is N·M.
        low: the box's lower corner; one number, or one for each axis. With `at` it may be −∞.
        high: its upper corner likewise. With `at` it may be ∞.
        weights: the samples' weights, `[N]`, of any total; by default equal. A sample of weight 0
            is left out even if it is NaN, so you can pad to a fixed shape.

    Returns:
        The density on the grid, `[*bins]`, or at the points, `[M]`.

    Examples:
        >>> [round(float(p), 3) for p in kde([[0.5]], 0.5, bins=3)]
        [0.833, 1.5, 0.833]
        >>> print(kde([[70.0]], 10, at=[[65.0]], low=0, high=math.inf))
        [0.05625]
    """
    reread_user_code()
    data, kernel = checked_samples(samples, weights, low, high, boundary), checked_kernel(kernel)
    if is_cv := isinstance(bandwidth, str):
        checks.choice("bandwidth", bandwidth, ["cv"])
        bandwidth = bandwidths.select(data, kernel, boundary, bandwidths.is_cube(low, high))
    if at is None:
        return _on_grid(data, bandwidth, kernel, grid_shape(bins, data.dim), boundary, is_cv)
    points, is_finite = checked_at(at, data.dim)
    h, fits = checked_bandwidth(bandwidth, data.bounds)
    crossings = _crossings(kernel, h, data.bounds, boundary)
    return _at_points(data, h, kernel, points, boundary, crossings, is_finite & fits)


def grid_shape(bins: int | Sequence[int], dim: int) -> tuple[int, ...]:
    shape = checks.for_each_axis("bins", checks.per_axis("bins", bins), dim)
    if math.prod(shape) > MAX_POINTS:
        raise ValueError(f"a grid of shape {shape} has over {MAX_POINTS:,} points: lower bins")
    return shape


def _on_grid(
    data: Samples,
    bandwidth: ArrayLike,
    kernel: Kernel,
    shape: tuple[int, ...],
    boundary: str,
    may_widen: bool,
) -> jax.Array:
    width = data.bounds.width
    valid = checks.require(
        width < math.inf,
        lambda i: f"axis {i} is unbounded, so there is no grid: give the points with at=",
    )
    spacing = width / np.array(shape, np.float32)
    least = _least_bandwidth(kernel) * spacing
    if may_widen:
        chosen, floor = jnp.asarray(bandwidth), jnp.clip(least, spacing, width)
        bandwidth = jnp.maximum(chosen, floor if chosen.ndim else floor.max())
    h, fits = checked_bandwidth(bandwidth, data.bounds)

    def estimate(boundary: str) -> jax.Array:
        crossings = _crossings(kernel, h, data.bounds, boundary)
        return _at_centres(data, h, kernel, shape, boundary, crossings, valid & fits)

    density, is_fine = estimate(boundary), (h >= (1 - 1e-6) * least).all()
    if not checks.is_traced(is_fine) and is_fine:
        return density
    # Over many samples, what a coarse grid loses of some it may gain of others.
    mass = (density if boundary in ("wrap", "reflect") else estimate("wrap")).mean() * width.prod()

    def message() -> str:
        axis = int((least / h).argmax())
        own, needed, held = (float(shown(x)) for x in (h[axis], least[axis], mass))
        return (
            f"bins={shape[axis]} is too coarse for bandwidth={own:g}: the grid would hold "
            f"{held:.0%} of the mass. Use bins={math.ceil(1.00001 * needed * shape[axis] / own)} "
            f"or more, or a bandwidth of at least {1.005 * needed:.3g}"
        )

    is_held = checks.require(is_fine | (abs(mass - 1) <= _TOTAL_TOLERANCE), message)
    return density * checks.nan_unless(is_held, np.float32(1))


@compiled(probe=lambda kernel: kernel(jnp.zeros(1, jnp.float32)))
def _least_bandwidth(kernel: Kernel) -> jax.Array:
    """The least bandwidth, in grid spacings, at which the grid holds any one sample's mass."""
    # Whole powers of 2^(1/8), at which the kernel reaches from half a spacing to 128.
    first = math.floor(-8 * math.log2(2 * kernel.support))
    widths = jnp.asarray(2 ** (np.arange(first, first + 66) / 8), jnp.float32)
    lags = (np.arange(-129, 130) + np.linspace(0, 0.5, 33)[:, None]).astype(np.float32)
    held = kernel(lags[None] / widths[:, None, None]).sum(axis=-1) / widths[:, None]
    is_coarse = (jnp.abs(held - 1) > _SAMPLE_TOLERANCE + 1e-5).any(axis=1)
    return jnp.where(is_coarse, 2 ** (1 / 8) * widths, widths[0]).max()


def _crossings(kernel: Kernel, h: Array, bounds: Bounds, boundary: str) -> int:
    """A bound on how many edges a sample's mass crosses, as it wraps or is reflected."""
    if boundary not in ("wrap", "reflect"):
        return 0
    if not checks.is_traced(bounds) and np.isinf([corner.rounded for corner in bounds]).all():
        return 0
    is_narrow = (kernel.support * h <= bounds.width).all()
    return 1 if not checks.is_traced(is_narrow) and is_narrow else math.ceil(kernel.support)


@compiled("shape", "boundary", "crossings")
def _at_centres(
    data: Samples,
    h: Array,
    kernel: Kernel,
    shape: tuple[int, ...],
    boundary: str,
    crossings: int,
    valid: Truth,
) -> jax.Array:
    def centres(axis: int) -> Precise:
        across = (np.arange(shape[axis]) + 0.5) / shape[axis]
        low, offsets = data.bounds.low.pick(axis), across.astype("f4") * data.bounds.width[axis]
        return Precise(jnp.full_like(offsets, low.rounded), low.rest + offsets)

    points, axes = list(map(centres, range(data.dim))), string.ascii_letters[1 : data.dim + 1]
    size = CHUNK_ENTRIES // max(math.prod(shape[1:]), *shape)
    total = _summed(data, h, kernel, points, boundary, crossings, axes, size)
    return total * jnp.where(valid & data.is_valid, 1, math.nan).astype(jnp.float32)


@compiled("boundary", "crossings")
def _at_points(
    data: Samples,
    h: Array,
    kernel: Kernel,
    at: Precise,
    boundary: str,
    crossings: int,
    valid: Truth,
) -> jax.Array:
    points = [at.pick(slice(None), axis) for axis in range(data.dim)]
    size = CHUNK_ENTRIES // len(at.rounded)
    total = _summed(data, h, kernel, points, boundary, crossings, "b" * data.dim, size)
    if boundary != "none":
        total = jnp.where(data.bounds.holds(at), total, 0)
    return total * jnp.where(valid & data.is_valid, 1, math.nan).astype(jnp.float32)


def _summed(
    data: Samples,
    h: Array,
    kernel: Kernel,
    points: list[Precise],
    boundary: str,
    crossings: int,
    axes: str,
    size: int,
) -> jax.Array:
    """The sum over the samples, `size` at a time. `axes` has each axis's letter in the result."""
    count = len(data.shares)
    size = min(count, max(1, size))
    product = ",".join(["a", *(f"{axis}a" for axis in axes)]) + "->" + "".join(dict.fromkeys(axes))

    def in_chunks(x: Array) -> jax.Array:
        padding = [(0, -count % size)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding).reshape(-1, size, *x.shape[1:])

    def factor(x: Precise, axis: int) -> jax.Array:
        ends = Bounds(*(corner.pick(axis) for corner in data.bounds))
        own = x.pick(slice(None), axis)
        return _along_axis(kernel, own, points[axis], ends, h[axis], boundary, crossings)

    @jax.checkpoint  # or a gradient would keep every pair of a sample and a point
    def add(total: jax.Array, chunk: tuple[Precise, jax.Array]) -> tuple[jax.Array, None]:
        factors = [factor(chunk[0], axis) for axis in range(data.dim)]
        return total + jnp.einsum(product, chunk[1], *factors, precision="highest"), None

    shape = {axis: len(own.rounded) for axis, own in zip(axes, points, strict=True)}
    chunks = jax.tree.map(in_chunks, (data.x, data.shares))
    return lax.scan(add, jnp.zeros(tuple(shape.values()), jnp.float32), chunks)[0]


def _along_axis(
    kernel: Kernel, x: Precise, at: Precise, ends: Bounds, h: Array, boundary: str, crossings: int
) -> jax.Array:
    """[M, N]: the density that each of the samples x [N] puts at each of the points [M]."""
    far = lax.stop_gradient(2 * kernel.support * h)  # stands for any greater distance, even ∞
    x, at = x.pick(None), at.pick(slice(None), None)
    gaps = jnp.clip(x.minus(at), -far, far)

    def to_edges(point: Precise) -> list[jax.Array]:
        return [jnp.minimum(d, far) for d in (point.minus(ends.low), ends.high.minus(point))]

    total, width = kernel(gaps / h), jnp.minimum(ends.width, far)
    for crossed in range(crossings):
        # The mass leaves by one edge, and comes back by the same or by the opposite one.
        is_same = boundary == "reflect" and crossed % 2 == 0
        for out, back in zip(to_edges(x), to_edges(at)[:: 1 if is_same else -1], strict=True):
            total += kernel((out + back + crossed * width) / h)
    if boundary == "kernel":
        below, above = (jnp.maximum(distance[:, 0], 0) for distance in to_edges(at))

        def correction(below: jax.Array, length: jax.Array, gaps: jax.Array) -> jax.Array:
            """The part of the axis that is within reach of the point stands for [0, 1]."""
            x, samples = below[None] / length, (below + gaps) / length
            return edges.correction(kernel, x, samples, h / length)[0]

        total += jax.vmap(correction)(below, below + above, gaps)
    return total / h
