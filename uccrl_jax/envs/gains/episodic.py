"""V*/H of an episodic problem with a continuous axis, on one grid.

For any values v_h with v_H = 0, the return of their greedy policy is Tv_1 at the start, plus the
mean of Tv_{h+1} − v_h at each later stage. As in a continuing problem, those means are taken over
many points in each cell, which leaves the grid's error only in the policy and the laws.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.envs import exact_model
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.gains import quadrature, starts
from uccrl_jax.envs.gains.starts import Starts
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.planning import tables
from uccrl_jax.planning.certificate import rounding_allowance
from uccrl_jax.planning.dynamic_programming import backward_induction


class _Stages(NamedTuple):
    """Backward induction on the cells. Each v_h has minimum 0, which keeps float32's digits."""

    values: jax.Array  # [H + 1, S]
    first: jax.Array  # [N], Tv_1 at each drawn start
    occupancy: jax.Array  # [H − 1, S], the law of the cell at stages 1 to H − 1
    rounding: jax.Array  # [], what each stage can lose to float32


def episodic_gain(env: Env, grid: Grid, drawn: Starts) -> tuple[jax.Array, jax.Array]:
    """V*/H with scaled rewards, and the error of sampling the starts and of rounding."""
    spec = env.spec
    stages, offsets = quadrature.twice(functools.partial(_plan, env, grid, drawn), grid)
    now, ahead = stages.values[1:-1], stages.values[2:]

    def later_stages(offset: jax.Array) -> jax.Array:
        masses, rewards = exact_model.model_at(env, spec, grid, offset)
        q = rewards[..., None] + jnp.matmul(masses, ahead.T, precision="highest")
        return (stages.occupancy * (q.max(axis=1).T - now)).sum(axis=1).sum()

    later = lax.map(later_stages, offsets).mean()
    first, standard_error = _mean_at_start(env, grid, drawn, stages)
    horizon = len(stages.values) - 1
    sampling = starts.STANDARD_ERRORS * standard_error / horizon
    return (first + later) / horizon, sampling + stages.rounding


def _plan(env: Env, grid: Grid, drawn: Starts, offset: jax.Array) -> tuple[_Stages, jax.Array]:
    """Solve the model in which each cell is its point at `offset`, except at the start.

    It also returns offsets [K, S, d], spread as the states of all later stages are.
    """
    spec, cells = env.spec, jnp.arange(grid.size)
    assert spec.horizon is not None
    masses, rewards = exact_model.model_at(env, spec, grid, offset)

    def backward(ahead: jax.Array, _: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        q = tables.backup(masses, rewards)(ahead)
        values = q.max(axis=1) - q.max(axis=1).min()
        return values, (values, lax.argmax(q, 1, jnp.int32))

    end = jnp.zeros(grid.size, jnp.float32)
    values, policies = backward_induction(backward, end, spec.horizon)
    values = jnp.concatenate([values, end[None]])

    first_masses, first_rewards = exact_model.tables_at(env, spec, grid, drawn.obs)
    q = tables.backup(first_masses, spec.rewards.rescale(first_rewards))(values[1])
    first_actions = lax.argmax(q, 1, jnp.int32)

    def forward(law: jax.Array, policy: jax.Array) -> tuple[jax.Array, jax.Array]:
        following = jnp.matmul(law, masses[cells, policy], precision="highest")
        return following / following.sum(), law

    second = first_masses[jnp.arange(len(q)), first_actions].mean(axis=0)
    _, occupancy = lax.scan(forward, second / second.sum(), policies[1:])

    visits = jnp.zeros_like(rewards).at[cells[None], policies[1:-1]].add(occupancy[:-1])
    states = jnp.repeat(exact_model.points(spec, grid, offset), spec.num_actions, axis=0)
    actions = jnp.tile(jnp.arange(spec.num_actions, dtype=jnp.int32), grid.size)
    sources = quadrature.Sources(
        obs=jnp.concatenate([drawn.obs, states]),
        action=jnp.concatenate([first_actions, actions]),
        weight=jnp.concatenate([jnp.full(len(q), 1 / len(q), jnp.float32), visits.ravel()]),
    )
    stages = _Stages(values, q.max(axis=1), occupancy, rounding_allowance(masses, values.max()))
    return stages, quadrature.offsets_after(env, grid, sources)


def _mean_at_start(
    env: Env, grid: Grid, drawn: Starts, stages: _Stages
) -> tuple[jax.Array, jax.Array]:
    """The mean of Tv_1 over the starts, and its standard error.

    Tv_1 is known at few of the draws. v_0 of the cell is known at all, and is a control variate.
    """
    values = stages.values[0]
    mean = (drawn.law * values).sum()
    rest = stages.first - values[starts.cells_of(env, grid, drawn.obs)]
    variance = (drawn.law * (values - mean) ** 2).sum() / starts.DRAWS + rest.var() / len(rest)
    return mean + rest.mean(), jnp.sqrt(variance)
