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

ROUND = 8
"""The sweeps after a leap, in which what mixes quickly settles again."""


class Plan(NamedTuple):
    """The solution of an average-reward problem, as `extended_value_iteration` returns it.

    Attributes:
        gain: the reward per step, a float32.
        bias: the relative value of each state, `[S]`, with a minimum of 0.
        policy: the best action in each state, `[S]` int32.
        converged: whether the iteration reached its tolerance, a bool.
        iterations: the number of iterations that it took, an int32.
    """

    gain: jax.Array
    bias: jax.Array
    policy: jax.Array
    converged: jax.Array
    iterations: jax.Array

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
    leaps: bool = False,
) -> Plan:
    """Iterate T_H v = min(Tv, min Tv + H) (Fruit et al., 2018) until span(T_H v − v) ≤ tol.

    With `anchor` [S], a distribution over states, H counts from the mean of Tv and not its least.
    Among tied actions the policy takes the one of highest `priority` [S, A], or the first.
    With `by_state`, each value is resolved by its own size, so that one state far below the rest
    does not use up their digits. That costs a sort in each sweep, and the bias has maximum 0.
    With `leaps`, it extrapolates where values move slowly. The test for stopping is the same.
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

    def sweep(state: _Iteration, until: Scalar) -> _Iteration:
        return lax.while_loop(lambda s: _continues(s, until), iterate, state)

    q = jnp.zeros_like(jax.eval_shape(backup, start))
    first = _Iteration(jnp.int32(0), start, q, jnp.zeros_like(start), jnp.float32(math.inf))
    last = _leap(sweep, first, max_iter) if leaps else sweep(first, max_iter)
    if by_state:
        low, high = bracket(last.change, last.values + last.change)
        gain = (low + high) / 2
    else:
        gain = (last.change.max() + last.change.min()) / 2
    return Plan(
        gain=gain,
        bias=last.values,
        policy=greedy(last.q, priority),
        converged=last.error <= 0,
        iterations=last.number,
    )


def _continues(state: _Iteration, until: Scalar) -> jax.Array:
    return (state.error > 0) & (state.number < until)


def _leap(
    sweep: Callable[[_Iteration, Scalar], _Iteration], first: _Iteration, max_iter: Scalar
) -> _Iteration:
    """Sweep in rounds, each of which starts ahead by twice the move of the round before.

    Where two sets of states barely communicate, a sweep moves them apart by only the difference
    of their gains. Leaps double that pace at each round. A round whose leap raised the error is
    undone, so that the next one has none.
    """

    def one_round(carry: tuple[_Iteration, jax.Array]) -> tuple[_Iteration, jax.Array]:
        old, move = carry
        until = jnp.minimum(old.number + ROUND, max_iter)
        new = sweep(old._replace(values=old.values + 2 * move), until)
        # In a steady drift the error stays level, but for rounding.
        is_worse = new.error > old.error + RESOLUTION * jnp.abs(old.values).max()
        undone = old._replace(number=new.number)
        new = jax.tree.map(lambda a, b: jnp.where(is_worse & move.any(), a, b), undone, new)
        # The first round's move is mostly what settles at once.
        return new, jnp.where(old.number > 0, new.values - old.values, 0)

    carry = first, jnp.zeros_like(first.values)
    return lax.while_loop(lambda c: _continues(c[0], max_iter), one_round, carry)[0]


def greedy(q: jax.Array, priority: jax.Array | None = None) -> jax.Array:
    """The best action in each row, where values within rounding of the best count as tied."""
    best = q.max(axis=-1, keepdims=True)
    tied = q >= best - RESOLUTION * jnp.abs(best)
    score = tied if priority is None else jnp.where(tied, priority, -math.inf)
    return lax.argmax(score, q.ndim - 1, jnp.int32)
