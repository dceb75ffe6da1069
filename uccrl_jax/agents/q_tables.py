"""The table of an optimistic Q-learner on cells, which `OptimisticQ` and `OptQL` share.

An entry is a few float32 numbers and then its visits, all stored as int32 words. A CPU takes a
step many times faster on one such table than on a table for each number.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax


def packed(*entry: jax.Array) -> jax.Array:
    """The words of one entry."""
    return jnp.stack([lax.bitcast_convert_type(x, jnp.int32) for x in entry])


def unpacked(words: jax.Array) -> tuple[jax.Array, ...]:
    """The numbers and then the visits, of entries whose words lie along the last axis."""
    last = words.shape[-1] - 1
    numbers = (lax.bitcast_convert_type(words[..., i], jnp.float32) for i in range(last))
    return *numbers, words[..., last]


def best_without_bonus(
    q: jax.Array, visits: jax.Array, bonus: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """The action whose Q less `bonus(visits)` is highest, among those that were tried."""
    values = q - bonus(jnp.maximum(visits, 1).astype(jnp.float32))
    return jnp.where(visits > 0, values, -jnp.inf).argmax()
