"""Samples, bounds and bandwidths in a user's own units, and their checks."""

import math
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import namespace
from uccrl_jax.core.types import Array, Truth

_EDGE_TOLERANCE = 2.0**-21


class Precise(NamedTuple):
    """Numbers as sums of two float32, so that float64 data far from 0 keep their differences."""

    rounded: Array
    rest: Array

    @classmethod
    def of(cls, name: str, value: ArrayLike) -> "Precise":
        rounded = checks.array(name, value)
        xp = namespace(rounded)
        given = xp.asarray(value)
        if checks.is_traced(given) and given.dtype.itemsize < 8:
            return cls(rounded, xp.zeros_like(rounded))
        given, near = (xp.where(xp.isfinite(rounded), x, 0).astype("f8") for x in (given, rounded))
        return cls(rounded, (given - near).astype(np.float32))

    def pick(self, *index: object) -> "Precise":
        return jax.tree.map(lambda x: x[index], self)

    def minus(self, other: "Precise") -> Array:
        with np.errstate(invalid="ignore"):
            return (self.rounded - other.rounded) + (self.rest - other.rest)


class Bounds(NamedTuple):
    """The corners [d] of a box. A side may be infinite."""

    low: Precise
    high: Precise

    @property
    def width(self) -> Array:
        return self.high.minus(self.low)

    def holds(self, x: Precise) -> Array:
        """[N]: whether the points [N, d] are finite and inside, give or take float32's rounding."""
        xp = namespace(*jax.tree.leaves((self, x)))
        size = xp.abs(xp.stack([self.low.rounded, self.high.rounded]))
        size = xp.where(size < math.inf, size, 0).max(axis=0)
        slack = xp.minimum(_EDGE_TOLERANCE * size, self.width / 100)[None]
        room = xp.minimum(x.minus(self.low.pick(None)), self.high.pick(None).minus(x))
        return ((room >= -slack) & xp.isfinite(x.rounded)).all(axis=1)

    def describe(self) -> str:
        low, high = (np.asarray(corner.rounded) for corner in self)
        return "the unit box" if (low == 0).all() and (high == 1).all() else f"{low} to {high}"


def checked_bounds(low: ArrayLike, high: ArrayLike, dim: int) -> tuple[Bounds, Truth]:
    bounds = Bounds(for_each_axis("low", low, dim), for_each_axis("high", high, dim))
    return bounds, checks.require(
        bounds.width > 0, lambda i: f"low must be below high, but is not along axis {i}"
    )


def checked_points(name: str, value: ArrayLike, dim: int | None = None) -> Precise:
    x = Precise.of(name, value)
    shape = x.rounded.shape
    if len(shape) != 2 or 0 in shape or shape[1] != (dim or shape[1]):
        hint = ": for one axis, pass x[:, None]" if len(shape) == 1 and dim in (None, 1) else ""
        wanted = f"[M, {dim}] with M ≥ 1" if dim else "[N, d] with N, d ≥ 1"
        raise ValueError(f"{name} must have shape {wanted}, got {shape}{hint}")
    return x


def checked_at(at: ArrayLike, dim: int) -> tuple[Precise, Truth]:
    points = checked_points("at", at, dim)
    is_finite = namespace(points.rounded).isfinite(points.rounded)
    return points, checks.require(is_finite, lambda i, _: f"at[{i}] is NaN or infinite")


def checked_bandwidth(bandwidth: ArrayLike, bounds: Bounds) -> tuple[Array, Truth]:
    """The bandwidth of each axis, which must be above 0 and no wider than the box."""
    width = bounds.width
    h = for_each_axis("bandwidth", bandwidth, len(width)).rounded

    def message(axis: int) -> str:
        where = f" along axis {axis}" if len(width) > 1 else ""
        wanted, given = (shown(x[axis]) for x in (width, h))
        return f"bandwidth must be finite and in (0, {wanted}], the box's width{where}, got {given}"

    return h, checks.require((h > 0) & (h < math.inf) & (h <= (1 + 1e-6) * width), message)


def for_each_axis(name: str, value: ArrayLike, dim: int) -> Precise:
    given = Precise.of(name, value)
    if given.rounded.shape not in ((), (dim,)):
        raise ValueError(
            f"{name} must be one number or have shape [{dim}], got {given.rounded.shape}"
        )
    return jax.tree.map(lambda x: namespace(x).broadcast_to(x, (dim,)), given)


def shown(value: Array) -> str:
    """Numbers for a message. Outside `jit`, `jax.grad` wraps them in tracers."""
    with jax.core.eval_context():
        x = np.asarray(value.to_concrete_value() if isinstance(value, jax.core.Tracer) else value)
    return str(x) if x.ndim else f"{x:g}"
