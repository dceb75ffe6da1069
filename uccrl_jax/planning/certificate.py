"""Bounds on the optimal gain of a continuous model, from its values at the centres of cells."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.planning import tables
from uccrl_jax.planning.value_iteration import DAMPING, RESOLUTION, value_iteration

_MAX_ITERATIONS = 10_000


class Certificate(NamedTuple):
    """ρ* lies between `low` and `high`. The rest is the solution on the cells."""

    low: jax.Array
    high: jax.Array
    bias: jax.Array  # [S]
    policy: jax.Array  # [S] int32
    occupancy: jax.Array  # [S], the policy's stationary law


def certify(
    transitions: jax.Array, rewards: jax.Array, smoothness: Smoothness, diameter: float
) -> Certificate:
    """From masses [S, A, S] and mean rewards [S, A] in [0, 1], at the centres of the cells.

    For any v that is constant on cells, ρ* lies between the least and the greatest Tv − v over
    all states. That differs from its value at the cell's centre by at most
    (L_r + L_s·span(v)/2)·(diameter/2)^α. So the bound holds even if the iteration stops early.
    """
    defect = jnp.abs(transitions.sum(axis=-1) - 1).max()
    start = jnp.zeros_like(rewards[:, 0])
    plan = value_iteration(
        tables.backup(transitions, rewards), start, tol=1e-6, max_iter=_MAX_ITERATIONS
    )
    bias = plan.bias
    change = tables.advantages(transitions, rewards, bias).max(axis=1)
    span = bias.max()
    within_cell = (smoothness.reward + smoothness.transition * span / 2) * (
        diameter / 2
    ) ** smoothness.alpha
    rounding = (RESOLUTION + defect) * (1 + span)
    slack = within_cell + rounding
    occupancy = _stationary(transitions[jnp.arange(len(bias)), plan.policy])
    return Certificate(change.min() - slack, change.max() + slack, bias, plan.policy, occupancy)


def _stationary(chain: jax.Array) -> jax.Array:
    def step(carry: Any) -> Any:
        count, law, _ = carry
        moved = law + DAMPING * (jnp.matmul(law, chain, precision="highest") - law)
        moved /= moved.sum()
        return count + 1, moved, jnp.abs(moved - law).sum()

    first = jnp.int32(0), jnp.full(len(chain), 1 / len(chain), jnp.float32), jnp.float32(1)
    return lax.while_loop(lambda c: (c[0] < _MAX_ITERATIONS) & (c[2] > RESOLUTION), step, first)[1]
