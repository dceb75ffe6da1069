"""Relative value iteration with a bound on the span, for any Bellman backup."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.reprs import call

Backup: TypeAlias = Callable[[jax.Array], jax.Array]
"""Values [S] in, action values [S, A] out."""

DAMPING = 0.9
"""Less than a full step, so that periodic chains converge."""

RESOLUTION = 2.0**-20
"""Eight float32 ulps: relative to the values, smaller differences are rounding."""


class Plan(NamedTuple):
    """The solution of an average-reward problem."""

    gain: jax.Array  # []
    bias: jax.Array  # [S], with minimum 0
    policy: jax.Array  # [S], int32
    converged: jax.Array  # [], bool
    iterations: jax.Array  # [], int32

    def __repr__(self) -> str:
        return call("Plan", **self._asdict())


class _Iteration(NamedTuple):
    number: jax.Array
    values: jax.Array  # [S]
    q: jax.Array  # [S, A], the backup of `values`
    change: jax.Array  # [S], T_H v − v
    error: jax.Array  # how far the span of `change` is above the tolerance


def value_iteration(
    backup: Backup,
    start: jax.Array,
    *,
    tol: Scalar,
    max_iter: Scalar,
    max_span: Scalar = math.inf,
    anchor: jax.Array | None = None,
    priority: jax.Array | None = None,
    by_state: bool = False,
) -> Plan:
    """Iterate T_H v = min(Tv, min Tv + H) (Fruit et al., 2018) until span(T_H v − v) ≤ tol.

    With `anchor` [S], a distribution over states, H counts from the mean of Tv and not its least.
    Among tied actions the policy takes the one of highest `priority` [S, A], or the first.
    With `by_state`, each value is resolved by its own size, so that one state far below the rest
    does not use up their digits. That costs a sort in each sweep, and the bias has maximum 0.
    """

    def bracket(change: jax.Array, best: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The least and the greatest change that rounding cannot explain."""
        slack = RESOLUTION * jnp.maximum(jnp.abs(best), jnp.median(jnp.abs(best)))
        return (change + slack).min(), (change - slack).max()

    def iterate(last: _Iteration) -> _Iteration:
        values = last.values + DAMPING * last.change
        values -= values.max() if by_state else values.min()
        q = backup(values)
        best = q.max(axis=1)
        base = best.min() if anchor is None else (anchor * best).sum()
        best = jnp.minimum(best, base + max_span)
        change = best - values
        if by_state:
            low, high = bracket(change, best)
            return _Iteration(last.number + 1, values, q, change, high - low - tol)
        reachable = jnp.maximum(tol, RESOLUTION * jnp.abs(best).max())
        return _Iteration(last.number + 1, values, q, change, jnp.ptp(change) - reachable)

    q = jnp.zeros_like(jax.eval_shape(backup, start))
    first = _Iteration(jnp.int32(0), start, q, jnp.zeros_like(start), jnp.float32(math.inf))
    last = lax.while_loop(lambda s: (s.error > 0) & (s.number < max_iter), iterate, first)
    if by_state:
        low, high = bracket(last.change, last.values + last.change)
        gain, bias = (low + high) / 2, last.values
    else:
        gain, bias = (last.change.max() + last.change.min()) / 2, last.values
    return Plan(
        gain=gain,
        bias=bias,
        policy=greedy(last.q, priority),
        converged=last.error <= 0,
        iterations=last.number,
    )


def greedy(q: jax.Array, priority: jax.Array | None = None) -> jax.Array:
    """The best action in each row, where values within rounding of the best count as tied."""
    best = q.max(axis=-1, keepdims=True)
    tied = q >= best - RESOLUTION * jnp.abs(best)
    score = tied if priority is None else jnp.where(tied, priority, -math.inf)
    return lax.argmax(score, q.ndim - 1, jnp.int32)
