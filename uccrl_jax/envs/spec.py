"""What a learner may know of a problem."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Pytree, Scalar, static
from uccrl_jax.core.smoothness import Smoothness

_EDGE_ULPS = 4
_FEWEST_ULPS = 256


class Box(Pytree):
    """Bounds on states or rewards. A value within a few float32 ulps of a bound lies on it."""

    low: Any = static()  # a float, or a tuple with one for each axis
    high: Any = static()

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
        """False for NaN too."""
        low, high, slack = self._bounds()
        return ((x >= low - slack) & (x <= high + slack)).all()

    def rescale(self, x: jax.Array) -> jax.Array:
        """Map the box onto [0, 1], up to rounding."""
        low, high, _ = self._bounds()
        return (x - low) * (1 / (high - low))

    def from_unit(self, x: jax.Array) -> jax.Array:
        low, high, _ = self._bounds()
        return low + x * (high - low)

    def to_unit(self, x: jax.Array) -> jax.Array:
        """Map the box onto [0, 1], and its bounds exactly onto 0 and 1."""
        low, high, slack = self._bounds()
        return jnp.where(x <= low + slack, 0, jnp.where(x >= high - slack, 1, self.rescale(x)))

    def _bounds(self) -> tuple[Any, Any, Any]:
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        return low, high, _EDGE_ULPS * np.spacing(np.maximum(abs(low), abs(high)))


def check_reward_range(reward_range: Any) -> tuple[float, float]:
    if np.shape(checks.array("reward_range", reward_range)) != (2,):
        raise ValueError(f"reward_range must be a pair (low, high), got {reward_range!r}")
    low, high = (checks.constant("reward_range", bound) for bound in reward_range)
    Box(low, high).check("reward_range")
    return low, high


class Spec(Pytree, kw_only=True):
    """All that a learner may know of a problem, with states and rewards scaled to [0, 1]."""

    states: Box = static()
    num_actions: int = static()
    rewards: Box = static(default=Box(0.0, 1.0))
    periodic: bool = static(default=False)  # the next state's density is smooth across the edges
    num_states: int | None = static(default=None)  # set if states are the cells of one axis
    horizon: int | None = static(default=None)  # the steps of an episode; None if it never ends
    span: Scalar = None  # of the optimal bias; None or NaN if unknown
    smoothness: Smoothness | None = None

    @property
    def dim(self) -> int:
        return len(self.states.low)


def make_spec(
    *,
    num_actions: int,
    low: float | Sequence[float],
    high: float | Sequence[float],
    reward_range: tuple[float, float] = (0.0, 1.0),
    span: Scalar = None,
    smoothness: Smoothness | Sequence[Scalar] | None = None,
    periodic: bool = False,
    horizon: int | None = None,
) -> Spec:
    """Describe a problem whose loop you run yourself. The arguments are those of `make_env`.

    States have as many axes as `low` or `high` has entries.
    """
    dim = max(1, *(checks.array(*bound).size for bound in (("low", low), ("high", high))))
    states = Box(corner("low", low, dim), corner("high", high, dim))
    states.check("the box from low to high")
    bottom, top = check_reward_range(reward_range)
    constants = _as_smoothness(smoothness)
    if constants is not None:
        widths = [high - low for low, high in zip(states.low, states.high, strict=True)]
        stretch = max(widths) ** constants.alpha
        constants = constants._replace(
            reward=constants.reward * (stretch / (top - bottom)),
            transition=constants.transition * stretch,
            density=constants.density * (math.prod(widths) * max(widths) ** constants.beta),
        )
    return Spec(
        states=states,
        num_actions=checks.integer("num_actions", num_actions),
        rewards=Box(bottom, top),
        periodic=checks.flag("periodic", periodic),
        horizon=None if horizon is None else checks.integer("horizon", horizon, high=2**20),
        span=None if span is None else _check_span(span) / (top - bottom),
        smoothness=constants,
    )


def finite_spec(
    num_states: int,
    num_actions: int,
    reward_range: tuple[float, float],
    span: Scalar = None,
    first: int = 0,
) -> Spec:
    """A problem whose states are whole numbers from `first`, each the centre of its own cell."""
    spec = make_spec(
        num_actions=num_actions,
        low=first - 0.5,
        high=first + num_states - 0.5,
        reward_range=reward_range,
        span=span,
        smoothness=(1.0, 0, 0.0, 0.0, 0.0),
    )
    return spec._replace(num_states=num_states)


def corner(name: str, value: Any, dim: int) -> tuple[float, ...]:
    if checks.is_traced(value):
        checks.constant(name, value)
    if np.isinf(checks.array(name, value)).any():
        raise ValueError(
            f"{name} is {value}, but the box must be bounded: clip the states, or squash them "
            "with a function such as tanh"
        )
    return tuple(checks.constant(name, x) for x in checks.for_each_axis(name, value, dim))


def _check_span(span: Scalar) -> Scalar:
    """A traced span that is out of range becomes −∞, since NaN would pass for unknown."""
    span = checks.number("span", span, "[0, inf]")
    return jnp.where(jnp.isnan(span), -math.inf, span) if checks.is_traced(span) else span


def _as_smoothness(value: Any) -> Smoothness | None:
    if value is None or isinstance(value, Smoothness):
        return value
    if not isinstance(value, tuple | list) or len(value) != 5:
        raise ValueError(f"smoothness must be (alpha, kappa, L_r, L_s, L_kappa), got {value!r}")
    return Smoothness(*value)
