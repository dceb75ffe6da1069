"""A finite model given as tables: checking it, and its Bellman backup."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import namespace
from uccrl_jax.core.types import Array, Truth
from uccrl_jax.planning.value_iteration import Backup

_MASS_TOLERANCE = 1e-4


def check_shapes(transitions: ArrayLike, rewards: ArrayLike) -> tuple[Array, Array]:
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


def is_distribution(transitions: Array, slack: float = 0.0) -> Array:
    """[S, A]: whether each row sums to 1 and has no entry below −`slack`."""
    return (transitions >= -slack).all(axis=-1) & (
        abs(transitions.sum(axis=-1) - 1) <= _MASS_TOLERANCE
    )


def check_values(transitions: Array, rewards: Array, unknown: Array | bool = False) -> Truth:
    """Refuse tables that are no model. Rows marked `unknown` may be all zeros.

    Traced tables cannot be refused, so it returns whether they are a model.
    """
    size = namespace(rewards).abs(rewards)
    is_finite = checks.require(size < np.inf, lambda *_: "rewards must be finite")
    valid = is_distribution(transitions) | (unknown & (transitions == 0).all(axis=-1))

    def message(s: int, a: int) -> str:
        return (
            f"transitions[{s}, {a}] must be non-negative and sum to 1; its least entry is "
            f"{transitions[s, a].min():g} and its sum {transitions[s, a].sum():g}"
        )

    return is_finite & checks.require(valid, message)


def backup(transitions: jax.Array, rewards: jax.Array) -> Backup:
    return lambda values: rewards + jnp.matmul(transitions, values, precision="highest")


def advantages(transitions: jax.Array, rewards: jax.Array, values: jax.Array) -> jax.Array:
    """[S, A]: Q − v, from differences of values, which lose less to rounding."""
    return rewards + (transitions * (values[None, None, :] - values[:, None, None])).sum(axis=-1)
