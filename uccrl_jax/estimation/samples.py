"""Weighted samples in a box, as `kde` and `select_bandwidth` take them."""

import math
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import namespace
from uccrl_jax.core.types import Array, Truth
from uccrl_jax.estimation import edges, kernels
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.estimation.units import Bounds, Precise, checked_bounds, checked_points, shown


class Samples(NamedTuple):
    x: Precise  # [N, d], all finite
    shares: Array  # [N], which sum to 1
    bounds: Bounds
    is_valid: Truth  # False if traced values would have been refused

    @property
    def dim(self) -> int:
        return self.x.rounded.shape[1]


def checked_samples(
    samples: ArrayLike, weights: ArrayLike | None, low: ArrayLike, high: ArrayLike, boundary: str
) -> Samples:
    """Check the arguments of `kde`. A sample of weight 0 may be anything, as padding may be."""
    x = checked_points("samples", samples)
    count, dim = x.rounded.shape
    bounds, valid = checked_bounds(low, high, dim)
    if checks.choice("boundary", boundary, edges.BOUNDARIES) == "wrap":
        valid &= checks.require(
            (bounds.low.rounded > -math.inf) == (bounds.high.rounded < math.inf),
            lambda i: f'boundary="wrap" needs both bounds of an axis or neither, unlike axis {i}',
        )
    shares, is_weighted = _shares(np.ones(count) if weights is None else weights, count)
    inside = bounds.holds(x)
    valid &= is_weighted & checks.require(
        inside | (shares == 0),
        lambda i: (
            f"samples[{i}] = {shown(x.rounded[i])} is not finite or is outside "
            f"{bounds.describe()}: low and high set the box, and may be infinite"
        ),
    )
    xp = namespace(inside, shares)
    x = jax.tree.map(lambda part: xp.where(xp.isfinite(part), part, 0), x)
    return Samples(x, shares, bounds, valid)


def checked_kernel(kernel: Kernel | None) -> Kernel:
    kernel = kernels.epanechnikov() if kernel is None else kernel
    checks.instance("kernel", kernel, Kernel, "kernels.epanechnikov(4)")
    return kernel


def _shares(weights: ArrayLike, count: int) -> tuple[Array, Truth]:
    w = checks.array("weights", weights)
    if w.shape != (count,):
        raise ValueError(f"weights must have shape [{count}] to match samples, got {w.shape}")
    if not checks.is_traced(w):
        w = np.asarray(weights, np.float64)  # importance weights can lie beyond float32's range
    valid = checks.require(
        (w >= 0) & (w < math.inf),
        lambda i: f"weights[{i}] must be finite and not negative, got {shown(w[i])}",
    ) & checks.require(w.max() > 0, lambda: "weights are all 0")
    w = w / w.max()
    return (w / w.sum()).astype(np.float32), valid
