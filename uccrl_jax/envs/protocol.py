"""What the engine asks of an environment."""

import math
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
        return jnp.all((x >= low - slack) & (x <= high + slack))

    def rescale(self, x: jax.Array) -> jax.Array:
        """Map the box onto [0, 1], up to rounding."""
        low, high, _ = self._bounds()
        return (x - low) * (1 / (high - low))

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
    span: Scalar = math.nan  # of the optimal bias; NaN if unknown
    smoothness: Smoothness | None = None

    @property
    def dim(self) -> int:
        return len(self.states.low)


class Env(Pytree):
    """An environment: pure functions, with parameters as leaves.

    Its state may be any pytree. Randomness is drawn by `noise` apart from `step`, so that the
    engine can draw many steps of it at once. `t` counts the steps already taken.
    """

    @property
    def spec(self) -> Spec:
        raise NotImplementedError

    @property
    def optimal_gain(self) -> Scalar:
        """ρ*, the best reward per step, or NaN if it is unknown."""
        return math.nan

    def describe(self) -> str:
        """A line for titles and stored results."""
        return type(self).__name__

    def reset(self, key: jax.Array) -> Any:
        raise NotImplementedError

    def observe(self, state: Any) -> jax.Array:
        """[d] float32: the point of the box that the learner sees."""
        return state

    def noise(self, key: jax.Array) -> Any:
        return key

    def step(
        self, noise: Any, state: Any, action: jax.Array, t: Scalar = 0
    ) -> tuple[Any, jax.Array]:
        """The next state and the reward."""
        raise NotImplementedError

    def mean_reward(self, state: Any, action: jax.Array, t: Scalar = 0) -> jax.Array | None:
        """r(s, a), or None if it is unknown."""
        return None
