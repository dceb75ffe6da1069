"""Means over the states inside cells, which a grid's centres stand for poorly."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.core.pytree import Tree
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.base import Env
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.planning import tables
from uccrl_jax.planning.certificate import Certificate


class Sources(NamedTuple):
    """A law of states and actions, as weighted points."""

    obs: jax.Array  # [N, d], in the environment's units
    action: jax.Array  # [N] int32
    weight: jax.Array  # [N]


def twice(
    solve: Callable[[jax.Array], tuple[Tree, jax.Array]], grid: Grid
) -> tuple[Tree, jax.Array]:
    """Solve a model at the cells' centres, and again at the means of the states in them.

    Those may be far apart, as when states are clipped to an edge. `solve(offset)` returns a
    solution, and the offsets [K, S, d] that it spreads. A loop compiles it only once.
    """

    def again(offset: jax.Array, _: None) -> tuple[jax.Array, tuple[Tree, jax.Array]]:
        solution, offsets = solve(offset)
        return offsets.mean(axis=0), (solution, offsets)

    _, both = lax.scan(again, jnp.full((grid.size, grid.dim), 0.5, jnp.float32), length=2)
    return jax.tree.map(lambda x: x[1], both)


def stationary_offsets(
    env: Env, grid: Grid, found: Certificate, offset: jax.Array | Sequence[float]
) -> jax.Array:
    """[K, S, d]: offsets spread by the stationary law of the model that was solved at `offset`."""
    obs = exact_model.points(env.spec, grid, offset)
    return offsets_after(env, grid, Sources(obs, found.policy, found.occupancy))


def average_change(env: Env, grid: Grid, found: Certificate, offsets: jax.Array) -> jax.Array:
    """The mean of Tv − v under the stationary law, from the K points of `offsets` in each cell.

    For any v that is the gain of v's greedy policy. So the grid's error, which comes from taking
    a cell for its centre, is left only in the policy and the law, where it is of a higher order.
    """

    def change(offset: jax.Array) -> jax.Array:
        masses, rewards = exact_model.model_at(env, env.spec, grid, offset)
        return (found.occupancy * tables.advantages(masses, rewards, found.bias).max(axis=1)).sum()

    return lax.map(change, offsets).mean()


def offsets_after(env: Env, grid: Grid, sources: Sources) -> jax.Array:
    """[K, S, d]: K offsets in each cell, spread as the states are one step after `sources`."""
    from scipy.stats import qmc

    work = grid.size**2 * (env.spec.num_actions + grid.dim)
    count = 8 if max(grid.cells) > 256 or work > 2**26 else 16 if work > 2**24 else 32
    quantiles = qmc.Sobol(grid.dim, scramble=False).random(count).astype(np.float32) + 0.5 / count

    def along(axis: int) -> jax.Array:
        if axis in grid.continuous:
            return _quantiles(env, grid, sources, axis, quantiles[:, axis])
        return jnp.full((count, grid.size), 0.5, jnp.float32)

    return jnp.stack([along(axis) for axis in range(grid.dim)], axis=-1)


def _quantiles(
    env: Env, grid: Grid, sources: Sources, axis: int, quantiles: np.ndarray
) -> jax.Array:
    """[K, S]: K quantiles of where in each cell the next state is along one axis, as shares."""
    spec, count = env.spec, len(quantiles)
    cells = tuple(m * count if i == axis else m for i, m in enumerate(grid.cells))
    fine = Grid(cells, cells)

    def add(total: jax.Array, source: Sources) -> tuple[jax.Array, None]:
        masses = exact_model.masses_at(env, spec, fine, source.obs, source.action)
        assert masses is not None
        return total + source.weight * jnp.maximum(masses, 0), None

    law, _ = lax.scan(add, jnp.zeros(fine.size, jnp.float32), sources)
    law = law.reshape(*grid.cells[: axis + 1], count, -1).swapaxes(-1, -2).reshape(-1, count)
    # What the first or last slice has over its neighbour lies on the box's edge, as after a clip.
    index = np.indices(grid.cells)[axis].ravel()
    first = jnp.where(index == 0, jnp.maximum(law[:, 0] - law[:, 1], 0), 0)
    last = jnp.where(index == grid.cells[axis] - 1, jnp.maximum(law[:, -1] - law[:, -2], 0), 0)
    inside = law.at[:, 0].add(-first).at[:, -1].add(-last) + 1e-20
    below = jnp.column_stack([0 * first, first, inside, last]).cumsum(axis=1)
    shares = jnp.pad(jnp.linspace(0, 1, count + 1, dtype=jnp.float32), 1, mode="edge")
    return jax.vmap(lambda x: jnp.interp(quantiles, x / x[-1], shares), out_axes=1)(below)
