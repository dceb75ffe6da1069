"""Finite-horizon and discounted planning, for any Bellman backup."""

import math
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.pytree import Scalar, Tree
from uccrl_jax.planning.value_iteration import RESOLUTION

Kept = TypeVar("Kept")

_Iteration: TypeAlias = tuple[jax.Array, jax.Array, jax.Array]
"""The count, the values, and their last change."""


def backward_induction(
    backup: Callable[[Tree, jax.Array], tuple[Tree, Kept]], last: Tree, horizon: int
) -> Kept:
    """Call `backup(values, stage) -> (values, kept)` from stage H − 1 down to 0.

    `last` is the values after the end. Returns what was kept, with the stages along a first axis.
    """
    return lax.scan(backup, last, jnp.arange(horizon, dtype=jnp.int32), reverse=True)[1]


def discounted(
    backup: Callable[[jax.Array], jax.Array],
    start: jax.Array,
    discount: Scalar,
    tol: Scalar,
    max_iter: Scalar,
) -> tuple[jax.Array, jax.Array]:
    """A contraction's fixed point, to `tol` or what float32 resolves, and whether it was found."""

    def unsettled(carry: _Iteration) -> jax.Array:
        _, values, change = carry
        # Each value by its own size, or one huge penalty would end the rest too soon.
        size = jnp.maximum(jnp.abs(values), jnp.median(jnp.abs(values)))
        return (change > jnp.maximum(tol * (1 - discount), RESOLUTION / 4 * size)).any()

    def sweep(carry: _Iteration) -> _Iteration:
        count, values, _ = carry
        better = backup(values)
        return count + 1, better, jnp.abs(better - values)

    first = jnp.int32(0), start, jnp.full_like(start, math.inf)
    last = lax.while_loop(lambda carry: unsettled(carry) & (carry[0] < max_iter), sweep, first)
    return last[1], ~unsettled(last) & ~jnp.isnan(last[2]).any()
