"""Bounds on states, rewards or actions."""

from collections.abc import Sequence
from typing import Generic, TypeAlias, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Pytree, static

Bound: TypeAlias = float | Sequence[float]
"""As users give it: one number, or one for each axis."""

Corner = TypeVar("Corner", float, tuple[float, ...])

UNBOUNDED = 1e30
"""Gymnasium and gymnax also write "no bound" as the largest float32."""

_EDGE_ULPS = 4
_FEWEST_ULPS = 256


class Box(Pytree, Generic[Corner]):
    """An interval, or one for each axis. A value within a few float32 ulps of a bound is on it."""

    low: Corner = static()
    high: Corner = static()

    def check(self, name: str) -> None:
        low, high, slack = self._bounds()
        if not (low < high).all():
            raise ValueError(f"{name} is empty: {self.low} must be below {self.high}")
        if (high - low < slack * (_FEWEST_ULPS / _EDGE_ULPS)).any():
            raise ValueError(
                f"{name}, from {self.low} to {self.high}, is too narrow for float32 to resolve "
                "so far from 0: subtract an offset"
            )

    def contains(self, x: jax.Array) -> jax.Array:
        """Whether x lies in the box. NaN does not."""
        low, high, slack = self._bounds()
        return ((x >= low - slack) & (x <= high + slack)).all()

    def rescale(self, x: jax.Array) -> jax.Array:
        """Map the box onto [0, 1], up to rounding."""
        low, high, _ = self._bounds()
        return (x - low) * (1 / (high - low))

    def from_unit(self, x: jax.Array) -> jax.Array:
        """Map [0, 1] onto the box."""
        low, high, _ = self._bounds()
        return low + x * (high - low)

    def to_unit(self, x: jax.Array) -> jax.Array:
        """Map the box onto [0, 1], and its bounds exactly onto 0 and 1."""
        low, high, slack = self._bounds()
        return jnp.where(x <= low + slack, 0, jnp.where(x >= high - slack, 1, self.rescale(x)))

    def _bounds(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        return low, high, _EDGE_ULPS * np.spacing(np.maximum(abs(low), abs(high)))


Vectors: TypeAlias = Box[tuple[float, ...]]
Interval: TypeAlias = Box[float]


def axes_of(**bounds: object) -> int:
    """How many axes some bounds describe."""
    return max(1, *(checks.array(name, bound).size for name, bound in bounds.items()))


def corner(name: str, value: Bound | chex.Array, dim: int, of: str = "states") -> tuple[float, ...]:
    if checks.is_traced(value):
        checks.constant(name, value)
    if np.isinf(checks.array(name, value)).any():
        raise ValueError(
            f"{name} is {value}, but the box must be bounded: clip the {of}, or squash them "
            "with a function such as tanh"
        )
    return tuple(checks.constant(name, x) for x in checks.for_each_axis(name, value, dim, of))


def check_reward_range(reward_range: Sequence[float]) -> tuple[float, float]:
    if np.shape(checks.array("reward_range", reward_range)) != (2,):
        raise ValueError(f"reward_range must be a pair (low, high), got {reward_range!r}")
    low, high = (checks.constant("reward_range", bound) for bound in reward_range)
    Box(low, high).check("reward_range")
    return low, high
