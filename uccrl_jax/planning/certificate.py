"""Bounds on the optimal gain of a continuous model, from its values at the centres of cells."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.planning import tables
from uccrl_jax.planning.value_iteration import DAMPING, RESOLUTION, value_iteration

_MAX_ITERATIONS = 10_000


class Certificate(NamedTuple):
    """The solution of a finite model, with what it takes to bound the optimal gain."""

    bias: jax.Array  # [S], v, with minimum 0
    policy: jax.Array  # [S] int32, greedy for v
    occupancy: jax.Array  # [S], the policy's stationary law
    change: jax.Array  # [S], Tv − v
    rounding: jax.Array  # [], the most that float32 and the masses' defects can move `change`
    converged: jax.Array  # [], bool; False if the gain differs between states

    def bracket(self, smoothness: Smoothness, diameter: float) -> tuple[jax.Array, jax.Array]:
        """Bounds on ρ* of the continuous model, if the tables hold it at the cells' centres.

        For any v that is constant on cells, ρ* lies between the least and the greatest Tv − v over
        all states. That differs from its value at the cell's centre by at most
        (L_r + L_s·span(v)/2)·(diameter/2)^α. So the bounds hold even if the iteration stops early.
        """
        slope = smoothness.reward + smoothness.transition * self.bias.max() / 2
        slack = slope * (diameter / 2) ** smoothness.alpha + self.rounding
        return self.change.min() - slack, self.change.max() + slack


def certify(
    transitions: jax.Array, rewards: jax.Array, start: jax.Array | None = None
) -> Certificate:
    """Solve a model by value iteration.

    Args:
        transitions: [S, A, S] masses.
        rewards: [S, A] mean rewards, in [0, 1].
        start: [S], the law from which the stationary one is reached. By default it is uniform.
    """
    size = len(rewards)
    plan = value_iteration(
        tables.backup(transitions, rewards),
        jnp.zeros(size, jnp.float32),
        tol=1e-6,
        max_iter=_MAX_ITERATIONS,
    )
    occupancy = _stationary(
        transitions[jnp.arange(size), plan.policy],
        jnp.full(size, 1 / size, jnp.float32) if start is None else start,
    )
    change = tables.advantages(transitions, rewards, plan.bias).max(axis=1)
    rounding = rounding_allowance(transitions, plan.bias.max())
    return Certificate(plan.bias, plan.policy, occupancy, change, rounding, plan.converged)


def rounding_allowance(transitions: jax.Array, span: jax.Array) -> jax.Array:
    """The most that a backup of this span can lose to float32, and to rows that miss 1."""
    defect = jnp.abs(transitions.sum(axis=-1) - 1).max()
    return (RESOLUTION + defect) * (1 + span)


class _Iterate(NamedTuple):
    number: jax.Array
    law: jax.Array  # [S]
    moved: jax.Array  # how far the last iteration moved the law, in L1


def _stationary(chain: jax.Array, start: jax.Array) -> jax.Array:
    def iterate(last: _Iterate) -> _Iterate:
        law = last.law + DAMPING * (jnp.matmul(last.law, chain, precision="highest") - last.law)
        law /= law.sum()
        return _Iterate(last.number + 1, law, jnp.abs(law - last.law).sum())

    def is_moving(last: _Iterate) -> jax.Array:
        return (last.number < _MAX_ITERATIONS) & (last.moved > RESOLUTION)

    return lax.while_loop(is_moving, iterate, _Iterate(jnp.int32(0), start, jnp.float32(1))).law
