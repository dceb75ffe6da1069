"""What follows from an environment's own model: its tables on a grid, and its optimal gain."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.envs.protocol import Env
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.grid import Grid
from uccrl_jax.planning import tables
from uccrl_jax.planning.certificate import GainBound, bound_gain

DEFAULT_CELLS = 2048
MAX_ENTRIES = 2**28


def has_model(env: Env) -> bool:
    """Whether the environment gives both its masses and its mean rewards."""

    def ask(env: Env) -> Any:
        spec = env.spec
        obs, action = jnp.zeros(spec.dim, jnp.float32), jnp.int32(0)
        masses = env.masses(obs, action, *edges(spec, (spec.num_states or 1,) * spec.dim))
        return None if masses is None else env.mean_reward(obs, action)

    return jax.eval_shape(ask, env) is not None


def edges(spec: Spec, cells: Sequence[int]) -> list[jax.Array]:
    """The edges of equal cells along each axis, in the environment's units."""
    bounds = zip(spec.states.low, spec.states.high, cells, strict=True)
    return [jnp.asarray(np.linspace(low, high, m + 1), jnp.float32) for low, high, m in bounds]


def masses_at(
    env: Env, spec: Spec, grid: Grid, obs: jax.Array, action: jax.Array
) -> jax.Array | None:
    """[S]: the next state's probability of each cell, or None if that is unknown."""
    masses = env.masses(obs, action, *edges(spec, grid.cells))
    if masses is not None and masses.shape not in (grid.cells, (grid.size,)):
        raise ValueError(
            f"masses must return one number for each cell, shape {grid.cells}, got {masses.shape}"
        )
    return None if masses is None else masses.ravel()


def model_at(env: Env, spec: Spec, grid: Grid, offset: Any) -> tuple[jax.Array, jax.Array]:
    """Masses [S, A, S] and scaled mean rewards [S, A], a share `offset` [d] across each cell."""
    cuts = edges(spec, grid.cells)
    axes = [cut[:-1] + offset[i] * jnp.diff(cut) for i, cut in enumerate(cuts)]
    points = jnp.stack(jnp.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, grid.dim)

    def one(obs: jax.Array, action: jax.Array) -> tuple[Any, jax.Array]:
        mean: Any = env.mean_reward(obs, action)
        return masses_at(env, spec, grid, obs, action), spec.rewards.rescale(mean)

    actions = jnp.arange(spec.num_actions, dtype=jnp.int32)
    return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(points, actions)


def certified_gain(env: Env, cells: int | Sequence[int] | None = None) -> GainBound:
    """The optimal gain, with a bound on its error, both in the environment's units.

    The environment must give `masses`, `mean_reward` and `smoothness`. The error falls as a
    cell's diameter to the power α. By default there are about 2,048 cells in all.
    """
    checks.instance("env", env, Env, "envs.CosineTilt() or make_env(...)")
    spec = env.spec
    if spec.horizon is not None:
        raise ValueError("a certified gain is for continuing problems, but env has a horizon")
    if not has_model(env) or spec.smoothness is None:
        raise ValueError(
            "a certified gain needs the environment's masses, mean_reward and smoothness"
        )
    if cells is None:
        size = min(DEFAULT_CELLS, math.isqrt(MAX_ENTRIES // 4 // spec.num_actions))
        cells = max(1, int(size ** (1 / spec.dim) + 1e-9))
    shape = checks.for_each_axis(
        "cells", spec.num_states or checks.per_axis("cells", cells), spec.dim
    )
    grid = Grid(shape, shape)
    size = 4 * grid.size**2 * spec.num_actions
    checks.memory(size, f"a certified gain on cells={shape}", "lower cells", 4 * MAX_ENTRIES)
    centres = [0.5] * spec.dim
    masses, rewards = jax.jit(lambda env: model_at(env, spec, grid, centres))(env)
    valid = tables.is_distribution(masses, slack=1e-6) & jnp.isfinite(rewards)
    if not checks.is_traced(valid) and not valid.all():
        cell, action = np.argwhere(~valid)[0]
        raise ValueError(
            f"masses must be non-negative and sum to 1, and mean_reward be finite; in cell {cell} "
            f"under action {action} they sum to {masses[cell, action].sum():g}. If states are "
            "clipped, the mass beyond an edge belongs to the outermost cell"
        )
    bound = bound_gain(masses, rewards, spec.smoothness, grid.diameter)
    height = spec.rewards.high - spec.rewards.low
    gain = jnp.where(valid.all(), spec.rewards.low + height * bound.gain, math.nan)
    return GainBound(gain, height * bound.error)
