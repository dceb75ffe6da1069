"""A bandwidth for samples in their own units."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.estimation.cross_validation import cross_validate_shares
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.estimation.samples import Samples, checked_kernel, checked_samples

_BINS = (1024, 128, 32, 16, 12, 8)
_TAIL = 0.01
"""The share of the weight, at each end, that has no say in the window."""


@modes.without_debugging()
def select_bandwidth(
    samples: ArrayLike,
    *,
    kernel: Kernel | None = None,
    boundary: str = "reflect",
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """Choose a bandwidth for `kde` by least-squares cross-validation, as `"cv"` does there.

    The samples are binned in the box or, if they fill little of it, in a window around all but
    their outer 1%. The result is at most half of that range, and at least one bin: 1/1024 of it in
    one dimension, 1/128 in two and 1/32 in three.

    Args:
        samples: the samples, `[N, d]`, with d at most 6.
        kernel: the kernel, as in `kde`.
        boundary: the treatment of the box's sides, as in `kde`. Every choice but `"wrap"` is scored
            as `"reflect"`.
        low: the box's lower corner; one number, or one for each axis. It may be −∞. If `jit` traces
            an infinite side, give one number for each axis, or the result is NaN.
        high: its upper corner likewise. It may be ∞.
        weights: the samples' weights, as in `kde`.

    Returns:
        The bandwidth, in the samples' units. It is one number in one dimension, or if `low` and
            `high` are two finite numbers that all axes share. Otherwise it is `[d]`.
    """
    reread_user_code()
    data = checked_samples(samples, weights, low, high, boundary)
    return select(data, checked_kernel(kernel), boundary, is_cube(low, high))


def is_cube(low: ArrayLike, high: ArrayLike) -> bool:
    """Whether two finite numbers bound all axes, which are then taken to have the same units."""
    corners = checks.array("low", low), checks.array("high", high)
    return all(x.ndim == 0 and (checks.is_traced(x) or np.isfinite(x)) for x in corners)


def select(data: Samples, kernel: Kernel, boundary: str, is_shared: bool) -> jax.Array:
    if data.dim > len(_BINS):
        raise ValueError(f"cross-validation takes at most {len(_BINS)} dimensions, got {data.dim}")
    h = _select(data, kernel, boundary, is_shared or data.dim == 1)
    if checks.is_traced(h):
        return h
    checks.require(
        np.isfinite(np.atleast_1d(h)),
        lambda i: (
            f"the samples are all equal along axis {i}, which is unbounded, so no bandwidth can "
            "be chosen"
        ),
    )
    return h


@compiled("boundary", "is_shared")
def _select(data: Samples, kernel: Kernel, boundary: str, is_shared: bool) -> jax.Array:
    data, kernel = lax.stop_gradient((data, kernel))  # binning has no derivative
    shares, bins = jnp.asarray(data.shares), (_BINS[data.dim - 1],) * data.dim
    origin = data.x.pick(shares.argmax())
    x = jnp.asarray(data.x.minus(origin.pick(None)))
    low, high = (corner.minus(origin) for corner in data.bounds)

    first, last = jax.vmap(_bulk, (1, None))(x, shares)
    length = 2 * ((last - first).max() if is_shared else last - first)
    length = jnp.where((length > 0) & (4 * length < high - low), length, high - low)
    start = jnp.maximum(jnp.minimum((first + last - length) / 2, high - length), low)
    unit = (x - start[None]) / length[None]
    shares = jnp.where((jnp.abs(unit - 0.5) <= 0.51).all(axis=1), shares, 0)
    shares /= shares.max()  # equal weights become 1, and add up exactly

    _, value = jnp.unique(x, axis=0, return_inverse=True, size=len(x))
    of_equals = jnp.zeros_like(shares).at[value.ravel()].add(shares)[value.ravel()]
    slots, total = Grid(bins, bins).slot(jnp.clip(unit, 0, 1)), shares.sum()
    mean, tied = (
        jnp.zeros(math.prod(bins), jnp.float32).at[slots].add(amount).reshape(bins)
        for amount in (shares, shares * of_equals)
    )
    h = cross_validate_shares(
        mean / total, tied / total**2, kernel.transform(), boundary, is_shared
    )
    is_valid = data.is_valid & (length < math.inf)
    if is_shared and data.dim > 1:  # traced sides, if infinite, should have had one for each axis
        is_valid &= high - low < math.inf
    h = jnp.where(is_valid, h * length, math.nan)
    return h[0] if is_shared else h


def _bulk(x: jax.Array, shares: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The range of x [N] without its tails, or with them if nothing else varies."""
    x, shares = lax.sort_key_val(x, shares)
    depth = jnp.minimum(shares.cumsum(), lax.cumsum(shares, reverse=True))

    def extent(kept: jax.Array) -> jax.Array:
        return jnp.stack([jnp.where(kept, x, math.inf).min(), jnp.where(kept, x, -math.inf).max()])

    inner = extent(depth > _TAIL)
    first, last = jnp.where(inner[0] < inner[1], inner, extent(shares > 0))
    return first, last
