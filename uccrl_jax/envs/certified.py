"""The optimal gain of an environment that gives its model: an estimate, and a proved bound."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.gain import Gain, rounding_error
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.planning import tables
from uccrl_jax.planning.certificate import Certificate, certify

DEFAULT_CELLS = 2048
MAX_ENTRIES = 2**28


class GainBound(NamedTuple):
    """ρ* lies within `error` of `gain`."""

    gain: Scalar
    error: Scalar


@modes.without_debugging()
def certified_gain(env: Env, cells: int | Sequence[int] | None = None) -> GainBound:
    """The optimal gain, with a bound on its error, both in the environment's units.

    The environment must give `masses`, `mean_reward` and `smoothness`. The bound falls as a
    cell's diameter to the power α, and the real error much faster. By default there are about
    2,048 cells in all. A bad model is an error, or under `jit` gives NaN.
    """
    checks.instance("env", env, Env, "envs.CosineTilt() or make_env(...)")
    reread_user_code()
    env = env.solved()
    spec = env.spec
    if spec.horizon is not None:
        raise ValueError("a certified gain is for continuing problems, but env has a horizon")
    if not exact_model.has_model(env) or spec.smoothness is None:
        raise ValueError(
            "a certified gain needs the environment's masses, mean_reward and smoothness"
        )
    if cells is None:
        size = min(DEFAULT_CELLS, math.isqrt(MAX_ENTRIES // 4 // spec.num_actions))
        cells = max(1, int(size ** (1 / spec.dim) + 1e-9))
    grid = spec.grid(cells)
    shape = grid.cells
    size = 4 * grid.size**2 * spec.num_actions
    checks.memory(size, f"a certified gain on cells={shape}", "lower cells", 4 * MAX_ENTRIES)

    valid, totals, *scaled = _solve(env, grid)
    valid = checks.require(
        valid,
        lambda cell, action: (
            f"masses must be non-negative and sum to 1, and mean_reward be finite; in cell {cell} "
            f"under action {action} they sum to {totals[cell, action]:g}. If states are "
            "clipped, the mass beyond an edge belongs to the outermost cell"
        ),
    )
    gain, error = (
        checks.nan_unless(valid, x) if checks.is_traced(x) else np.float64(x) for x in scaled
    )
    low, height = spec.rewards.low, spec.rewards.high - spec.rewards.low
    error = height * error + 2 * rounding_error(spec.rewards)
    return GainBound(Gain.of(low + height * gain, spec.rewards).total, error.astype(np.float32))


@compiled("grid")
def _solve(env: Env, grid: Grid) -> tuple[jax.Array, ...]:
    """Whether each pair's model is sound, its total mass, and the scaled gain and error."""
    spec: Any = env.spec
    masses, rewards = exact_model.model_at(env, spec, grid, [0.5] * spec.dim)
    valid = tables.is_distribution(masses, slack=1e-6) & jnp.isfinite(rewards)
    found = certify(masses, rewards, spec.smoothness, grid.diameter)
    gain = (found.low + found.high) / 2
    if not spec.num_states:
        better = _average_change(env, grid, found)
        gain = jnp.where(jnp.isfinite(better), jnp.clip(better, found.low, found.high), gain)
    return valid, masses.sum(axis=-1), gain, jnp.maximum(found.high - gain, gain - found.low)


def _average_change(env: Env, grid: Grid, found: Certificate) -> jax.Array:
    """The mean of Tv − v under the stationary law, from many points in each cell.

    For any v that is the gain of v's greedy policy. So the grid's error, which comes from taking
    a cell for its centre, is left only in the policy and the law, where it is of a higher order.
    """
    from scipy.stats import qmc

    spec: Any = env.spec
    work = grid.size**2 * (spec.num_actions + grid.dim)
    count = 8 if max(grid.cells) > 256 or work > 2**26 else 16 if work > 2**24 else 32
    quantiles = qmc.Sobol(grid.dim, scramble=False).random(count).astype(np.float32) + 0.5 / count

    def spread(found: Certificate, sources: Any) -> jax.Array:
        """[K, S, d]: points in each cell, spread as the states there are."""
        axes = enumerate(quantiles.T)
        return jnp.stack([_within_cells(env, grid, found, sources, *axis) for axis in axes], -1)

    # The states of a cell may be far from its centre, as when they are clipped to an edge.
    means = spread(found, [0.5] * grid.dim).mean(axis=0)
    found = certify(*exact_model.model_at(env, spec, grid, means), spec.smoothness, grid.diameter)

    def change(offset: jax.Array) -> jax.Array:
        masses, rewards = exact_model.model_at(env, spec, grid, offset)
        return (found.occupancy * tables.advantages(masses, rewards, found.bias).max(axis=1)).sum()

    return lax.map(change, spread(found, means)).mean()


def _within_cells(
    env: Env, grid: Grid, found: Certificate, offset: Any, axis: int, quantiles: np.ndarray
) -> jax.Array:
    """[K, S]: K quantiles of where in each cell the state is along one axis, as shares of it.

    That is after one step from the stationary law, with each cell's weight at its `offset`.
    """
    spec, count = env.spec, len(quantiles)
    cells = tuple(m * count if i == axis else m for i, m in enumerate(grid.cells))
    fine = Grid(cells, cells)

    def add(total: jax.Array, source: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        obs, action, weight = source
        masses: Any = exact_model.masses_at(env, spec, fine, obs, action)
        return total + weight * jnp.maximum(masses, 0), None

    sources = exact_model.points(spec, grid, offset), found.policy, found.occupancy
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
