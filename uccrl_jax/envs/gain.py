"""The optimal gain, kept as precisely as regret needs it.

Regret is a small difference of large sums. Where rewards lie far from 0, as in (10^6, 10^6 + 20),
float32 would round ρ* by more than a good learner loses in a step.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.types import Truth
from uccrl_jax.envs.box import Interval


class Gain(NamedTuple):
    """ρ* = rounded + residual, in the environment's units."""

    rounded: Scalar  # float32; NaN if ρ* is unknown
    residual: Scalar | None = None  # float32; None if float32 resolves the rewards' range well

    @classmethod
    def of(cls, gain: Scalar, rewards: Interval) -> "Gain":
        precise = gain if isinstance(gain, jax.Array) else np.asarray(gain, np.float64)
        rounded = precise.astype(np.float32)
        if not _needs_residual(rewards):
            return cls(rounded[()])
        return cls(rounded[()], (precise - rounded.astype(precise.dtype)).astype(np.float32)[()])

    @property
    def total(self) -> Scalar:
        """ρ* as one number, which is a float64 if there is a residual and it is not traced."""
        if self.residual is None:
            return self.rounded
        if checks.is_traced(self):
            return self.rounded + self.residual
        return np.float64(self.rounded) + np.float64(self.residual)

    def scaled(self, rewards: Interval) -> jax.Array:
        """ρ* with the rewards mapped onto [0, 1]."""
        rest = 0 if self.residual is None else self.residual / (rewards.high - rewards.low)
        return rewards.rescale(jnp.asarray(self.rounded)) + rest


UNKNOWN = Gain(math.nan)


class GainBound(NamedTuple):
    """An optimal gain with its error, in the environment's units.

    Attributes:
        gain: the optimal reward per step, ρ*.
        error: how far the true ρ* may be from `gain`, by a proof or by an estimate.
    """

    gain: Scalar
    error: Scalar

    @classmethod
    def from_scaled(
        cls, gain: jax.Array, error: jax.Array, rewards: Interval, is_valid: Truth
    ) -> "GainBound":
        """From a solution with rewards in [0, 1]. It is NaN if a traced `is_valid` is False."""
        scaled_gain, scaled_error = (
            checks.nan_unless(is_valid, x) if checks.is_traced(x) else np.float64(x)
            for x in (gain, error)
        )
        height = rewards.high - rewards.low
        return cls(
            Gain.of(rewards.low + height * scaled_gain, rewards).total,
            (scaled_error * height + 2 * rounding_error(rewards)).astype(np.float32),
        )


class Solved(NamedTuple):
    """An environment's optimal gain, with its error."""

    gain: Gain
    error: Scalar
    is_error_estimated: bool


def is_left_unknown(optimal_gain: object) -> bool:
    """Whether a user has given NaN for ρ*."""
    return isinstance(optimal_gain, float) and math.isnan(optimal_gain)


def check_gain(optimal_gain: Scalar, rewards: Interval) -> Gain:
    checked = checks.number("optimal_gain", optimal_gain, f"[{rewards.low}, {rewards.high}]")
    given = optimal_gain if checks.is_traced(optimal_gain) else np.asarray(optimal_gain)
    return Gain.of(given, rewards)._replace(rounded=checked)


def rounding_error(rewards: Interval) -> float:
    """The most that float32 can add to one step's regret, by rounding the reward and ρ*."""
    return _half_ulp(rewards) * (1 if _needs_residual(rewards) else 2)


def _needs_residual(rewards: Interval) -> bool:
    return _half_ulp(rewards) > 2.0**-22 * (rewards.high - rewards.low)


def _half_ulp(rewards: Interval) -> float:
    largest = np.float32(max(abs(rewards.low), abs(rewards.high)))
    return float(largest - np.nextafter(largest, np.float32(0))) / 2
