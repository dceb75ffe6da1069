"""A finite model given as tables: checking it, and solving it precisely."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.planning.value_iteration import Plan, value_iteration

MAX_SWEEPS = 200_000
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


def is_distribution(transitions: Any) -> Any:
    """[S, A]: whether each row is non-negative and sums to 1."""
    return (transitions >= 0).all(axis=-1) & (abs(transitions.sum(axis=-1) - 1) <= _MASS_TOLERANCE)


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


@jax.jit
def solve(transitions: jax.Array, rewards: jax.Array) -> Plan:
    """The optimal gain, to float32's precision however large the span.

    Value iteration resolves the gain only to an ulp of the bias. So it runs again on the
    advantages that it leaves, a problem with the same policy and a gain and bias near 0.
    """

    def iterate(r: jax.Array) -> Plan:
        def backup(values: jax.Array) -> jax.Array:
            return r + jnp.matmul(transitions, values, precision="highest")

        tol = 2.0**-27 * jnp.abs(rewards).max()
        return value_iteration(backup, jnp.zeros_like(r[:, 0]), tol=tol, max_iter=MAX_SWEEPS)

    rough = iterate(rewards)
    rise = rough.bias[None, None, :] - rough.bias[:, None, None]
    fine = iterate(rewards - rough.gain + (transitions * rise).sum(axis=-1))
    bias = rough.bias + fine.bias
    return fine._replace(
        gain=jnp.where(fine.converged, rough.gain + fine.gain, math.nan),
        bias=jnp.where(fine.converged, bias - bias.min(), math.nan),
        iterations=rough.iterations + fine.iterations,
    )
