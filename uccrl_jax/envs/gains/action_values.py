"""Q* of a problem with a continuous axis, from its solution on a grid.

Q*(s, a) = r(s, a) + E v(s'). Only the second term, which the transition has smoothed, is tabulated
and interpolated. So a kink or a jump of the reward stays where it is.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.core import checks
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.core.pytree import static
from uccrl_jax.core.types import Array
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.envs.exact_model import Soundness
from uccrl_jax.envs.gains import estimated, quadrature
from uccrl_jax.envs.gaps import MAX_ENTRIES, Gaps, interpolated, shortfall
from uccrl_jax.envs.spec import Spec, extreme_states
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.planning import tables
from uccrl_jax.planning.dynamic_programming import backward_induction
from uccrl_jax.planning.value_iteration import value_iteration

_MAX_ITERATIONS = 10_000
_SETTLED = 1e-4
"""The most by which Tv − v may still differ between cells, with rewards in [0, 1]."""

_NODES_AT_ONCE = 64


class GridGaps(Gaps):
    """E v(s') at equally spaced nodes, with rewards in [0, 1]."""

    ahead: Array  # [stages, *nodes, A], with the discrete axes first; one stage if it never ends
    cells: int = static()  # the fewest along a continuous axis, of the grid that gave v

    def at(self, env: Env, obs: jax.Array, action: jax.Array, t: jax.Array) -> jax.Array:
        spec, (stages, *nodes, _) = env.spec, self.ahead.shape
        unit, exact, places = spec.states.rescale(obs), [t % stages], []
        for axis, count in zip(_axes(spec), nodes, strict=True):
            if spec.discrete and spec.discrete[axis]:
                exact.append((unit[axis] * count).astype(jnp.int32))
            else:
                places.append(unit[axis] * (count - 1))
        actions = jnp.arange(spec.num_actions, dtype=jnp.int32)
        rewards = jax.vmap(lambda a: exact_model.mean_reward_at(env, obs, a))(actions)
        assert rewards is not None
        q = spec.rewards.rescale(rewards) + interpolated(self.ahead, exact, places)
        return shortfall(q, action) * (spec.rewards.high - spec.rewards.low)


def grid_gaps(env: Env) -> GridGaps | None:
    """The gaps on `estimated_gain`'s grid: None if that is too large, and NaN if unsettled."""
    spec = spec_outline(env)
    try:
        grid = estimated.compared_grids(spec, None)[0]
    except ValueError:
        return None
    # Nodes are cheaper than cells, so along a few axes there are two to a cell.
    each = 2 if len(grid.continuous) <= 3 else 1
    nodes = tuple(each * m + 1 if i in grid.continuous else m for i, m in enumerate(grid.cells))
    if (spec.horizon or 1) * math.prod(nodes) * spec.num_actions > MAX_ENTRIES:
        return None
    soundness, ahead = _solve(env, grid, nodes)
    cells = min(grid.cells[axis] for axis in grid.continuous)
    return GridGaps(checks.nan_unless(soundness.require(spec, grid), ahead), cells)


@compiled("grid", "nodes")
def _solve(env: Env, grid: Grid, nodes: tuple[int, ...]) -> tuple[Soundness, jax.Array]:
    spec = env.spec
    masses, rewards = exact_model.model_at(env, spec, grid, _mean_offsets(env, grid))
    values = (
        _bias(masses, rewards) if spec.horizon is None else _later(masses, rewards, spec.horizon)
    )

    def ahead(obs: jax.Array) -> jax.Array:
        found = exact_model.tables_at(env, spec, grid, obs[None])[0][0]
        means = jnp.matmul(values, found.T, precision="highest") / found.sum(axis=1)[None]
        return means - means.max(axis=1, keepdims=True)  # which keeps float32's digits

    states = _states(spec, nodes)
    table = lax.map(ahead, states.reshape(-1, spec.dim), batch_size=_NODES_AT_ONCE).swapaxes(0, 1)
    return Soundness.of(masses, rewards), table.reshape(len(values), *states.shape[:-1], -1)


def _mean_offsets(env: Env, grid: Grid) -> jax.Array:
    """[S, d]: where in each cell steps arrive, which after a clip is far from its centre.

    Every state and action counts alike, since a learner goes where the optimal policy does not.
    """
    spec, count = env.spec, env.spec.num_actions
    obs = jnp.repeat(exact_model.points(spec, grid, [0.5] * grid.dim), count, axis=0)
    actions = jnp.tile(jnp.arange(count, dtype=jnp.int32), grid.size)
    sources = quadrature.Sources(obs, actions, jnp.full(len(obs), 1 / len(obs), jnp.float32))

    def along(axis: int) -> jax.Array:
        # From this axis's own law, which takes far fewer masses than the joint one.
        slabs = spec.grid([m if i == axis else 1 for i, m in enumerate(grid.cells)])
        offsets = quadrature.offsets_after(env, slabs, sources)[..., axis].mean(axis=0)
        return jnp.broadcast_to(offsets.reshape(slabs.cells), grid.cells).ravel()

    centres = jnp.full(grid.size, 0.5, jnp.float32)
    return jnp.stack([along(i) if i in grid.continuous else centres for i in range(grid.dim)], -1)


def _bias(masses: jax.Array, rewards: jax.Array) -> jax.Array:
    """[1, S]: the optimal bias, or NaN if value iteration does not settle."""
    start = jnp.zeros(len(rewards), jnp.float32)
    plan = value_iteration(
        tables.backup(masses, rewards), start, tol=1e-6, max_iter=_MAX_ITERATIONS
    )
    change = tables.advantages(masses, rewards, plan.bias).max(axis=1)
    return jnp.where(plan.converged | (jnp.ptp(change) < _SETTLED), plan.bias, math.nan)[None]


def _later(masses: jax.Array, rewards: jax.Array, horizon: int) -> jax.Array:
    """[H, S]: for each stage, the values of the next, with minimum 0."""

    def backward(later: jax.Array, _: jax.Array) -> tuple[jax.Array, jax.Array]:
        values = tables.backup(masses, rewards)(later).max(axis=1)
        return values - values.min(), later

    return backward_induction(backward, jnp.zeros(len(rewards), jnp.float32), horizon)


def _axes(spec: Spec) -> list[int]:
    """The indices of the axes, with the discrete ones first."""
    return sorted(range(spec.dim), key=lambda axis: not (spec.discrete and spec.discrete[axis]))


def _states(spec: Spec, nodes: tuple[int, ...]) -> jax.Array:
    """[*nodes, d], with the nodes' axes in the order of `_axes`. They reach the box's edges."""
    along = map(np.linspace, *extreme_states(spec), nodes)
    states = np.stack(np.meshgrid(*along, indexing="ij"), axis=-1)
    return jnp.asarray(states.transpose(*_axes(spec), spec.dim), jnp.float32)
