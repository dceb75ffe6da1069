"""Exact sums of float32 numbers, as fixed-point integers.

A float32 total stalls at 2^24, and a compensated one depends on where blocks end.
Integers add up to the same bits in any order.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.pytree import select

BITS = 20
MAX_TERMS = 1024
"""How many digits can be added up before `Sum.add` must carry, without overflowing int32."""


class Sum(NamedTuple):
    """whole + high·2^-20 + low·2^-40.

    Both digits stay in [-2^19, 2^19), so a total has one form and a small one loses nothing
    to cancellation when it is read.
    """

    whole: jax.Array
    high: jax.Array
    low: jax.Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> "Sum":
        return cls(*(jnp.zeros(shape, jnp.int32) for _ in cls._fields))

    def add(self, high: jax.Array | int, low: jax.Array | int = 0) -> "Sum":
        carry, low = _carry(self.low + low)
        carry, high = _carry(self.high + high + carry)
        return Sum(self.whole + carry, high, low)

    def value(self) -> jax.Array:
        whole, high, low = (part.astype(jnp.float32) for part in self)
        return whole + (high + low * 2.0**-BITS) * 2.0**-BITS


def digits(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The high and low digits of x, where |x| ≤ 1."""
    scaled = x * 2.0**BITS
    high = jnp.rint(scaled)
    return high.astype(jnp.int32), jnp.rint((scaled - high) * 2.0**BITS).astype(jnp.int32)


def totals(columns: list[jax.Array]) -> list[list[jax.Array]]:
    """For each column [B], the sums of its high and of its low digits, all in one pass."""
    terms = [digit for column in columns for digit in digits(column)]
    added = lax.reduce(
        terms, [jnp.int32(0)] * len(terms), lambda x, y: list(map(jnp.add, x, y)), (0,)
    )
    return [list(added[i : i + 2]) for i in range(0, len(terms), 2)]


def _carry(digit: jax.Array) -> tuple[jax.Array, jax.Array]:
    carry = (digit + 2 ** (BITS - 1)) >> BITS
    return carry, digit - (carry << BITS)


class Compensated(NamedTuple):
    """A float32 sum that keeps what rounding loses (Kahan, 1965), for weights of any size.

    Its bits depend on the order of the terms, so that must be fixed.
    """

    value: jax.Array
    lost: jax.Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> "Compensated":
        return cls(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    def add(self, term: jax.Array) -> "Compensated":
        term = term + self.lost
        value = self.value + term
        return Compensated(value, term - (value - self.value))

    def add_at(self, index: jax.Array, terms: jax.Array) -> "Compensated":
        """Add at distinct flat indices."""
        new = Compensated(*(x.ravel().at[index].get(mode="clip") for x in self)).add(terms)
        return jax.tree.map(lambda x, y: x.ravel().at[index].set(y).reshape(x.shape), self, new)

    def add_where(
        self, needed: jax.Array, index: tuple[jax.Array, ...], terms: jax.Array
    ) -> "Compensated":
        """Add at distinct entries if `needed`. Under `vmap`, flat indices would cost copies."""
        old = Compensated(*(x.at[index].get(mode="clip") for x in self))
        new = select(needed, old.add(terms), old)
        return jax.tree.map(lambda x, y: x.at[index].set(y, unique_indices=True), self, new)
