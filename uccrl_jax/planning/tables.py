"""A finite model given as tables: checking it, and solving it precisely."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.planning.value_iteration import Backup, value_iteration

MAX_SWEEPS = 200_000
_ROUNDS = 8
_PRECISION = 2.0**-26
_MASS_TOLERANCE = 1e-4


def check_shapes(transitions: ArrayLike, rewards: ArrayLike) -> tuple[Any, Any]:
    """Both tables in float32, with shapes [S, A, S] and [S, A]."""
    p, r = checks.array("transitions", transitions), checks.array("rewards", rewards)
    if r.ndim != 2 or r.size == 0:
        raise ValueError(f"rewards must have shape [states, actions], got {r.shape}")
    if p.shape != (*r.shape, len(r)):
        raise ValueError(
            f"transitions must have shape [states, actions, states] = {(*r.shape, len(r))} "
            f"to match rewards, got {p.shape}"
        )
    return p, r


def is_distribution(transitions: Any, slack: float = 0.0) -> Any:
    """[S, A]: whether each row sums to 1 and has no entry below −`slack`."""
    return (transitions >= -slack).all(axis=-1) & (
        abs(transitions.sum(axis=-1) - 1) <= _MASS_TOLERANCE
    )


def check_values(transitions: np.ndarray, rewards: np.ndarray, unknown: Any = False) -> None:
    """Refuse tables that are no model. Rows marked `unknown` may be all zeros."""
    if not np.isfinite(rewards).all():
        raise ValueError("rewards must be finite")
    valid = is_distribution(transitions) | (unknown & (transitions == 0).all(axis=-1))
    if not valid.all():
        s, a = np.argwhere(~valid)[0]
        raise ValueError(
            f"transitions[{s}, {a}] must be non-negative and sum to 1; its least entry is "
            f"{transitions[s, a].min():g} and its sum {transitions[s, a].sum():g}"
        )


def backup(transitions: jax.Array, rewards: jax.Array) -> Backup:
    return lambda values: rewards + jnp.matmul(transitions, values, precision="highest")


def advantages(transitions: jax.Array, rewards: jax.Array, values: jax.Array) -> jax.Array:
    """[S, A]: Q − v, from differences of values, which lose less to rounding."""
    return rewards + (transitions * (values[None, None, :] - values[:, None, None])).sum(axis=-1)


@jax.jit
def solve(transitions: jax.Array, rewards: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The optimal gain, within 10^-7 of the largest reward, and the span. Or else NaN.

    Value iteration resolves the gain only to an ulp of the bias. So it runs again on the
    advantages that it leaves: a problem with the same policy, and a gain and bias nearer 0.
    """
    tol, start = _PRECISION * jnp.abs(rewards).max(), jnp.zeros_like(rewards[:, 0])

    def unsolved(left: jax.Array) -> jax.Array:
        return jnp.abs(left.max(axis=1)).max() > tol

    def refine(carry: Any) -> Any:
        rounds, left, gain, bias = carry
        plan = value_iteration(backup(transitions, left), start, tol=tol, max_iter=MAX_SWEEPS)
        left = advantages(transitions, left - plan.gain, plan.bias)
        rounds = jnp.where(plan.converged, rounds + 1, _ROUNDS)
        return rounds, left, gain + plan.gain, bias + plan.bias

    first = jnp.int32(0), rewards, jnp.float32(0), start
    _, left, gain, bias = lax.while_loop(lambda c: (c[0] < _ROUNDS) & unsolved(c[1]), refine, first)
    return jnp.where(unsolved(left), math.nan, gain), jnp.where(
        unsolved(left), math.nan, jnp.ptp(bias)
    )
