"""An environment's own model, as tables on a grid."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from uccrl_jax.core import checks
from uccrl_jax.core.random import fixed_key
from uccrl_jax.core.types import Array, Truth
from uccrl_jax.envs.actions import ActionGrid
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import Grid, describe_cells
from uccrl_jax.planning import tables

REMEDY = "give make_env the optimal_gain, or optimal_gain=math.nan to leave it unknown"

_DEFAULT_CELLS = 2048
_MAX_ENTRIES = 2**28
_DEFAULT_WORK, _MAX_WORK = 2**30, 2**36
"""Limits on the work of backward induction: the entries of the table, times the stages."""


def has_model(env: Env) -> bool:
    """Whether the environment gives both its masses and its mean rewards."""

    def ask(env: Env) -> jax.Array | None:
        spec = env.spec
        obs, action = jnp.zeros(spec.dim, jnp.float32), spec.actions.blank()
        masses = env.masses(obs, action, *edges(spec, spec.cells(1)))
        return None if masses is None else mean_reward_at(env, obs, action)

    return jax.eval_shape(ask, env) is not None


def default_cells(spec: Spec) -> int:
    """The cells along each continuous axis for about 2,048 in all, or fewer to save work."""
    entries = min(_MAX_ENTRIES // 4, _DEFAULT_WORK // (spec.horizon or 1))
    size = min(_DEFAULT_CELLS, math.isqrt(entries // spec.num_actions))
    continuous = spec.dim - sum(spec.discrete)
    return max(1, int((size / spec.grid(1).size) ** (1 / max(1, continuous)) + 1e-9))


def check_size(spec: Spec, grid: Grid, is_default: bool) -> None:
    """Refuse a grid whose model is too large to solve. The user chose it, unless `is_default`."""
    what = f"the optimal gain on {describe_cells(grid.cells)}"
    remedy = REMEDY if is_default else "lower cells"
    entries = grid.size**2 * spec.num_actions
    checks.memory(4 * entries, what, remedy, 4 * _MAX_ENTRIES)
    if spec.horizon and entries * spec.horizon > _MAX_WORK:
        raise ValueError(
            f"{what} needs {entries * spec.horizon:.1e} products for {spec.horizon:,} stages, "
            f"over the limit of {_MAX_WORK:.1e}: {remedy}"
        )


def edges(spec: Spec, cells: Sequence[int]) -> list[jax.Array]:
    """The edges of equal cells along each axis, in the environment's units."""
    bounds = zip(spec.states.low, spec.states.high, cells, strict=True)
    return [jnp.asarray(np.linspace(low, high, m + 1), jnp.float32) for low, high, m in bounds]


def points(spec: Spec, grid: Grid, offset: jax.Array | Sequence[float]) -> jax.Array:
    """[S, d]: a state in each cell, a share `offset` [d] or [S, d] of the way across it.

    Along a discrete axis the only state is the centre, which is exactly whole.
    """
    shares, indices = jnp.asarray(offset, jnp.float32), np.indices(grid.cells).reshape(grid.dim, -1)
    if spec.discrete:
        shares = jnp.where(np.broadcast_to(spec.discrete, shares.shape), 0.5, shares)
    axes = zip(edges(spec, grid.cells), indices, shares.T, strict=True)
    return jnp.stack([cut[i] + share * jnp.diff(cut)[i] for cut, i, share in axes], axis=-1)


def as_state(obs: jax.Array, dtype: DTypeLike) -> jax.Array:
    """A point of the box as a state. Integer states stay integers, so they can index tables."""
    return obs if jnp.issubdtype(dtype, jnp.inexact) else jnp.round(obs).astype(dtype)


def masses_at(
    env: Env, spec: Spec, grid: Grid, obs: jax.Array, action: jax.Array
) -> jax.Array | None:
    """[S]: the next state's probability of each cell, or None if that is unknown."""
    masses = env.masses(obs, action, *edges(spec, grid.cells))
    if masses is None:
        return None
    rule = f"masses must return one number for each cell, shape {grid.cells}"
    if not spec.discrete:
        rule += " (for one number a state, declare discrete=True)"
    with checks.returned(rule, masses):
        chex.assert_shape(masses, (grid.size,) if jnp.ndim(masses) == 1 else grid.cells)
    return masses.ravel()


def tables_at(env: Env, spec: Spec, grid: Grid, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Masses [N, A, S] and mean rewards [N, A] in their own units, from the states `obs` [N, d]."""

    def one(obs: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, masses = mean_reward_at(env, obs, action), masses_at(env, spec, grid, obs, action)
        if mean is None or masses is None:
            raise ValueError("this needs the environment's masses and mean_reward")
        return masses, mean

    actions = jnp.arange(spec.num_actions, dtype=jnp.int32)
    if isinstance(spec.actions, ActionGrid):
        actions = jax.vmap(spec.actions.value)(actions)
    return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(obs, actions)


def model_at(
    env: Env, spec: Spec, grid: Grid, offset: jax.Array | Sequence[float]
) -> tuple[jax.Array, jax.Array]:
    """Masses [S, A, S] and scaled mean rewards [S, A], at the `points` with that offset."""
    masses, rewards = tables_at(env, spec, grid, points(spec, grid, offset))
    return masses, spec.rewards.rescale(rewards)


class Soundness(NamedTuple):
    """Whether tables are a model. It leaves compiled code, so that a fault can be named."""

    is_sound: Array  # [S, A]
    totals: jax.Array  # [S, A], of the masses
    rewards: jax.Array  # [S, A]

    @classmethod
    def of(cls, masses: jax.Array, rewards: jax.Array) -> "Soundness":
        is_sound = tables.is_distribution(masses, slack=1e-6) & jnp.isfinite(rewards)
        return cls(is_sound, masses.sum(axis=-1), rewards)

    def require(self, spec: Spec, grid: Grid) -> Truth:
        """Raise an error for the first fault. Traced tables give whether they have none."""

        def message(cell: int, action: int) -> str:
            state = points(spec, grid, [0.5] * spec.dim)[cell]
            place = f"at state {state} under action {spec.actions.value(jnp.int32(action))}"
            if not np.isfinite(self.rewards[cell, action]):
                return f"mean_reward must be finite, but is {self.rewards[cell, action]} {place}"
            return (
                f"masses must be non-negative and sum to 1, but sum to "
                f"{self.totals[cell, action]:g} {place}. If states are clipped, the mass beyond "
                "an edge belongs to the outermost cell"
            )

        return checks.require(self.is_sound, message)


def mean_reward_at(env: Env, obs: jax.Array, action: jax.Array) -> jax.Array | None:
    dtype = jax.eval_shape(lambda: env.reset(fixed_key())).dtype
    return env.mean_reward(as_state(obs, dtype), action)
