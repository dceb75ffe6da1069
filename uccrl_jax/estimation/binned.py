"""A kernel density estimate for streams, whose memory does not grow with the samples."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from uccrl_jax.core import checks, fields
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.core.pytree import Pytree, Scalar, namespace, static
from uccrl_jax.core.quadrature import gauss
from uccrl_jax.core.reprs import call
from uccrl_jax.core.types import Array, Truth
from uccrl_jax.estimation import edges, units
from uccrl_jax.estimation.cross_validation import cross_validate
from uccrl_jax.estimation.kde import CHUNK_ENTRIES, grid_shape
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.estimation.samples import checked_kernel
from uccrl_jax.estimation.units import Bounds, Precise

MAX_BINS = 4096
"""The most bins along one axis. Smoothing takes a matrix with a row and a column for each."""

_NODES = 16


class Binned(NamedTuple):
    """The state of a `BinnedKDE`.

    Attributes:
        counts: the number of samples in each bin, `[*bins]` int32.
        total: the number of samples in all, an int32.
        ok: a bool. It is False once `add`, under `jit`, has been given a bad sample or one too
            many. The density is NaN from then on.
    """

    counts: jax.Array
    total: jax.Array
    ok: jax.Array

    def __repr__(self) -> str:
        return call("Binned", **self._asdict())


class BinnedKDE(Pytree, kw_only=True):
    """A kernel density estimator for a stream of samples, as used inside UCCRL-KD.

    It only counts the samples in equal bins, so its state does not grow, and you choose the
    bandwidth when you ask for the density. Its methods are pure, so they work in `lax.scan`, `jit`
    and `vmap`. A bad value raises an error, or under `jit` makes the density NaN.

    Attributes:
        low: the box's lower corner, in the samples' units; one finite number, or one for each axis.
            Default 0. Static.
        high: its upper corner likewise. Default 1. Static.
        bins: the number of bins along each axis, at most 4,096; one count, or one for each axis.
            There are as many axes as `low`, `high` or `bins` has entries. Default 64. Static.
        kernel: any kernel from `kernels`. Default `kernels.epanechnikov()`.
        boundary: `"reflect"`, the default, `"wrap"`, `"kernel"` or `"none"`, as in `kde`. Static.

    Examples:
        >>> estimator = BinnedKDE(low=0, high=40, bins=4)
        >>> state = estimator.add(estimator.init(), [[12.0], [17.0], [19.0], [33.0]])
        >>> print(state.counts, estimator.density(state, bandwidth=1))
        [0 3 0 1] [0.    0.075 0.    0.025]
    """

    low: float | Sequence[float] = static(default=0.0)
    high: float | Sequence[float] = static(default=1.0)
    bins: int | Sequence[int] = static(default=64)
    kernel: Kernel | None = None
    boundary: str = fields.choice(default="reflect", among=edges.BOUNDARIES)

    def __post_init__(self) -> None:
        super().__post_init__()
        given = {"low": self.low, "high": self.high, "bins": self.bins}
        for name, value in given.items():
            checks.refuse_tracer(name, value)
        dim = max(1, *(checks.array(name, value).size for name, value in given.items()))
        for name in ("low", "high"):
            corner = checks.for_each_axis(name, given[name], dim)
            self._set(**{name: tuple(checks.constant(name, x) for x in corner)})
        units.checked_bounds(self.low, self.high, dim)
        bins = grid_shape(checks.per_axis("bins", self.bins, MAX_BINS), dim)
        self._set(bins=bins, kernel=checked_kernel(self.kernel))

    @property
    def centres(self) -> list[np.ndarray]:
        """The centres of the bins along each axis, where `density` is given by default."""
        axes = zip(np.ravel(self.low), np.ravel(self.high), self._shape, strict=True)
        return [low + (np.arange(bins) + 0.5) / bins * (high - low) for low, high, bins in axes]

    def init(self) -> Binned:
        """Return the state before any sample."""
        return Binned(jnp.zeros(self._shape, jnp.int32), jnp.int32(0), jnp.array(True))

    @modes.without_debugging()
    def add(self, state: Binned, samples: ArrayLike, where: ArrayLike | None = None) -> Binned:
        """Return the state with more samples counted.

        The counts are integers, so they do not depend on the order of the samples or on how those
        are batched. A state holds at most 2^31 − 1 samples.

        Args:
            state: the result of `init` or of the last `add`.
            samples: one sample, `[d]`, or several, `[N, d]`. They must lie in the box.
            where: one bool for each sample. Those marked False are left out, and may be anything.
        """
        self._check(state)
        x, dim = Precise.of("samples", samples), len(self._shape)
        shape = x.rounded.shape
        if len(shape) not in (1, 2) or shape[-1] != dim:
            raise ValueError(f"samples must have shape [{dim}] or [N, {dim}], got {shape}")
        wanted = np.ones(shape[:-1], bool) if where is None else namespace(where).asarray(where)
        if wanted.shape != shape[:-1] or wanted.dtype != bool:
            raise ValueError(f"where must have one bool for each sample, shape {shape[:-1]}")
        x, wanted = jax.tree.map(lambda part: part.reshape(-1, dim), x), wanted.ravel()
        bounds = self._bounds
        valid = checks.require(
            bounds.holds(x) | ~wanted,
            lambda i: (
                f"samples[{i}] = {units.shown(x.rounded[i])} is not finite or is outside "
                f"{bounds.describe()}: clip it, or leave it out with where="
            ),
        ) & checks.require(
            state.total <= checks.MAX_STEPS - wanted.sum(dtype=np.int32),
            lambda: f"a state holds at most {checks.MAX_STEPS:,} samples",
        )
        return _add(state, _in_unit_box(x, bounds), wanted, valid)

    @modes.without_debugging()
    def density(
        self, state: Binned, bandwidth: ArrayLike | str, *, at: ArrayLike | None = None
    ) -> jax.Array:
        """Estimate the density from the samples so far. Before the first it is 0 everywhere.

        Each count is spread evenly over its bin and then smoothed, so a very narrow kernel gives
        the histogram.

        Args:
            state: the result of `init` or `add`.
            bandwidth: one number, or one for each axis, as in `kde`. `"cv"` cross-validates one
                share of the box's width for all axes.
            at: points to use in place of the bins' centres, `[M, d]`.

        Returns:
            The density at the centres of the bins, `[*bins]`, or at the points, `[M]`.
        """
        self._check(state)
        reread_user_code()
        kernel, bounds = checked_kernel(self.kernel), self._bounds
        if isinstance(bandwidth, str):
            checks.choice("bandwidth", bandwidth, ["cv"])
            least = 1 / min(self._shape)
            share = jnp.maximum(_cross_validated(state.counts, kernel, self.boundary), least)
            bandwidth = share * bounds.width
        h, valid = units.checked_bandwidth(bandwidth, bounds)
        h = h / bounds.width
        points = inside = None
        if at is not None:
            given, is_finite = units.checked_at(at, len(self._shape))
            points, inside = _in_unit_box(given, bounds), bounds.holds(given)
            valid &= is_finite
        is_narrow = not checks.is_traced(h) and kernel.support * np.max(h) <= 1
        reach = 1 if is_narrow else kernel.support
        scale = checks.nan_unless(valid, np.float32(1 / bounds.width.prod(dtype=np.float64)))
        return _density(state, h, kernel, points, inside, scale, self.boundary, reach)

    @property
    def _shape(self) -> tuple[int, ...]:
        assert isinstance(self.bins, tuple)
        return self.bins

    @property
    def _bounds(self) -> Bounds:
        return Bounds(Precise.of("low", self.low), Precise.of("high", self.high))

    def _check(self, state: Binned) -> None:
        checks.instance("state", state, Binned, "estimator.init()")
        if state.counts.shape != self._shape:
            raise ValueError(
                f"state has counts of shape {state.counts.shape}, but bins={self._shape}: if it "
                "is a batch, use jax.vmap over it"
            )


def _in_unit_box(x: Precise, bounds: Bounds) -> Array:
    return x.minus(bounds.low.pick(None)) / bounds.width[None]


@compiled()
def _add(state: Binned, x: Array, wanted: Array, valid: Truth) -> Binned:
    counts, wanted = state.counts, wanted & valid
    slots = Grid(counts.shape, counts.shape).slot(jnp.clip(x, 0, 1))
    added = counts.ravel().at[jnp.where(wanted, slots, counts.size)].add(1, mode="drop")
    total = state.total + wanted.sum(dtype=jnp.int32)
    return Binned(added.reshape(counts.shape), total, state.ok & valid)


@compiled("boundary")
def _cross_validated(counts: jax.Array, kernel: Kernel, boundary: str) -> jax.Array:
    return cross_validate(counts, kernel.transform(), boundary)


@compiled("boundary", "reach")
def _density(
    state: Binned,
    h: Array,
    kernel: Kernel,
    points: Array | None,
    inside: Array | None,
    scale: Scalar,
    boundary: str,
    reach: float,
) -> jax.Array:
    """`h` and `points` are scaled to the unit box, and `scale` turns the density back."""
    shape = state.counts.shape
    shares = state.counts.astype(jnp.float32) / jnp.maximum(state.total, 1).astype(jnp.float32)
    scale = scale * jnp.where(state.ok, 1, math.nan).astype(jnp.float32)
    batch = max(1, CHUNK_ENTRIES // max(math.prod(shape[1:]), _NODES * max(shape)))

    def row(axis: int, x: jax.Array) -> jax.Array:
        return _from_bins(kernel, x, shape[axis], h[axis], boundary, reach)

    if points is None or inside is None:
        for axis, bins in enumerate(shape):
            centres = (jnp.arange(bins, dtype=jnp.float32) + 0.5) / bins
            matrix = lax.map(functools.partial(row, axis), centres, batch_size=batch)
            shares = jnp.tensordot(shares, matrix, (0, 1), precision="highest")
        return shares * scale

    def at_point(x: jax.Array) -> jax.Array:
        left = shares
        for axis in range(len(shape)):
            left = jnp.tensordot(row(axis, x[axis]), left, 1, precision="highest")
        return left

    found = lax.map(at_point, points, batch_size=batch)
    return (found if boundary == "none" else jnp.where(inside, found, 0)) * scale


def _from_bins(
    kernel: Kernel, x: jax.Array, bins: int, h: Array, boundary: str, reach: float
) -> jax.Array:
    """[bins]: the density at x of a unit of mass that is spread over each bin, and smoothed."""
    cuts = jnp.arange(bins + 1, dtype=jnp.float32) / bins
    sources = jnp.stack([x, -x]) if boundary == "reflect" else x[None]
    copies = (sources[:, None] + np.array([edges.shifts(boundary, reach)], np.float32)).ravel()
    total = bins * jnp.diff(kernel.cdf((cuts[None] - copies[:, None]) / h)).sum(axis=0)
    if boundary != "kernel":
        return total
    # The correction is smooth only within the kernel's support, so the nodes stay in there.
    cuts = jnp.clip(cuts, x - kernel.support * h, x + kernel.support * h)
    (nodes, weights), lengths = gauss(_NODES), jnp.diff(cuts)
    within = (cuts[:-1, None] + lengths[:, None] * nodes[None]).ravel()
    added = edges.correction(kernel, jnp.clip(x, 0, 1)[None], within, h).reshape(bins, _NODES)
    return total + (added * weights[None]).sum(axis=1) * lengths * (bins / h)
