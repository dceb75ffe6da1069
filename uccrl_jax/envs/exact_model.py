"""An environment's own model, as tables on a grid."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.envs.base import Env
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import Grid


def has_model(env: Env) -> bool:
    """Whether the environment gives both its masses and its mean rewards."""

    def ask(env: Env) -> Any:
        spec = env.spec
        obs, action = jnp.zeros(spec.dim, jnp.float32), spec.actions.blank()
        masses = env.masses(obs, action, *edges(spec, spec.cells(1)))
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


def points(spec: Spec, grid: Grid, offset: Any) -> jax.Array:
    """[S, d]: a point in each cell, a share `offset` [d] or [S, d] of the way across it."""
    shares, indices = jnp.asarray(offset, jnp.float32), np.indices(grid.cells).reshape(grid.dim, -1)
    axes = zip(edges(spec, grid.cells), indices, shares.T, strict=True)
    return jnp.stack([cut[i] + share * jnp.diff(cut)[i] for cut, i, share in axes], axis=-1)


def model_at(env: Env, spec: Spec, grid: Grid, offset: Any) -> tuple[jax.Array, jax.Array]:
    """Masses [S, A, S] and scaled mean rewards [S, A], at the `points` with that offset."""

    def one(obs: jax.Array, action: jax.Array) -> tuple[Any, jax.Array]:
        mean: Any = env.mean_reward(obs, action)
        return masses_at(env, spec, grid, obs, action), spec.rewards.rescale(mean)

    actions = jnp.arange(spec.num_actions, dtype=jnp.int32)
    return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(points(spec, grid, offset), actions)
