"""Adding up the gaps of the actions played."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from uccrl_jax.agents.base import Transition
from uccrl_jax.core import sums
from uccrl_jax.core.compiler.batching import computed_once, count_in_batch
from uccrl_jax.core.compiler.staging import hoisted
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.gaps import Gaps
from uccrl_jax.envs.spec import Spec

_LARGEST = 2.0**30
"""The largest gap, in `GapMeter.unit`s. The range of the rewards does not bound a gap."""

_ROUNDING = 2.0**-10
"""A gap that is negative by no more than this many `GapMeter.unit`s is taken for 0."""


class GapTotal(NamedTuple):
    """The exact sum of the gaps so far, in units of about the rewards' range."""

    fractions: sums.Sum
    wholes: sums.Sum  # divided by `_LARGEST`
    is_known: jax.Array  # [] bool, false for good once a gap was not

    @classmethod
    def zero(cls) -> "GapTotal":
        return cls(sums.Sum.zeros(()), sums.Sum.zeros(()), jnp.array(True))


@dataclasses.dataclass(frozen=True)
class GapMeter:
    """Works out a block's gaps once its steps have been taken, and adds them up."""

    gap: Callable[[jax.Array, jax.Array, jax.Array], jax.Array] | None  # None if it is unknown
    unit: float  # a power of two, so that dividing by it is exact

    @classmethod
    def of(cls, gaps: Gaps | None, env: Env, spec: Spec) -> "GapMeter":
        unit = 2.0 ** math.ceil(math.log2(spec.rewards.high - spec.rewards.low))
        if gaps is None:
            return cls(None, unit)
        step = jnp.zeros(spec.dim, jnp.float32), spec.actions.blank(), jnp.int32(0)
        return cls(hoisted(functools.partial(gaps.at, env), *step), unit)

    def gaps(self, steps: Transition, count: jax.Array) -> jax.Array | None:
        """The gaps [B] of the steps, divided by `unit`. Only the first `count` were taken."""
        if (gap := self.gap) is None:
            return None
        # Apart from the rest, which XLA might otherwise fuse and round in another way.
        return computed_once(
            count_in_batch(count > 0) > 0,
            lambda: jax.vmap(gap)(steps.obs, steps.action, steps.t) / self.unit,
        )

    def add(self, total: GapTotal, gaps: jax.Array | None, count: jax.Array) -> GapTotal:
        """Add the first `count` of a block's gaps to the total."""
        if gaps is None:
            return total._replace(is_known=jnp.zeros_like(total.is_known))
        gaps = jnp.where(jnp.arange(len(gaps), dtype=jnp.int32) < count, gaps, 0)
        is_sound = (gaps >= -_ROUNDING) & (gaps <= _LARGEST)
        gaps = jnp.where(is_sound & (gaps > 0), gaps, 0)
        wholes = jnp.floor(gaps)
        columns = [gaps - wholes, wholes / _LARGEST, (~is_sound).astype(jnp.float32)]
        fractions, whole, (unsound, _) = sums.totals(columns)
        return GapTotal(
            total.fractions.add(*fractions),
            total.wholes.add(*whole),
            total.is_known & (unsound == 0),
        )

    def value(self, total: GapTotal) -> jax.Array:
        """The total, in the environment's units."""
        units = total.wholes.value() * _LARGEST + total.fractions.value()
        return jnp.where(total.is_known, units * self.unit, math.nan)
