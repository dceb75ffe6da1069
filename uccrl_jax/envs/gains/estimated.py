"""The optimal gain of an environment that gives its model, without smoothness constants."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.exact_model import Soundness
from uccrl_jax.envs.gain import GainBound
from uccrl_jax.envs.gains import quadrature, starts
from uccrl_jax.envs.gains.discrete import exact_gain
from uccrl_jax.envs.gains.episodic import episodic_gain
from uccrl_jax.envs.gains.starts import Starts
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.planning.certificate import Certificate, certify

_FEWEST_CELLS = 4
_MOST_CELLS = 1024
"""The default's limit along one axis. With more, rounding outweighs what a smooth problem gains."""

_COARSER = 0.81, 0.62
"""The other grids' shares of the cells. Nested grids could agree on one mistake, as at a jump."""

_SAFETY = 3
"""If the error is proportional to a cell's width, it is 1.6 times the change from the coarsest."""


@modes.without_debugging()
def estimated_gain(env: Env, cells: int | Sequence[int] | None = None) -> GainBound:
    """Compute an environment's optimal gain, with an estimate of its error.

    It needs no smoothness constants. With a horizon H the gain is V*/H. The error comes from
    comparing three grids, so it is no proof: all three can miss a feature that is far narrower than
    a cell. If every axis is discrete, the problem is solved exactly. A bad model raises a
    `ValueError`, or under `jit` gives NaN.

    Args:
        env: an environment with `masses`, `mean_reward` and finite actions.
        cells: the finest grid's cells along each continuous axis, 4 or more: one count, or one for
            each axis. By default there are about 2,048 in all, and at most 1,024 along an axis. The
            table of masses may take up to 1 GiB.

    Returns:
        A named tuple `(gain, error)` in the environment's units. `make_env` takes the two as
            `optimal_gain` and `gain_error`, with `is_error_estimated=True`.
    """
    checks.instance("env", env, Env, "envs.CosineTilt() or make_env(...)")
    reread_user_code()
    env = env.solved()
    spec = env.spec
    if not exact_model.has_model(env):
        raise ValueError("an estimated gain needs the environment's masses and mean_reward")
    if spec.num_states:
        exact = exact_gain(env)
        return GainBound(exact.gain.total, exact.error)

    grids = compared_grids(spec, cells)
    soundness, drawn, gain, error = _solve(env, grids)
    is_valid = soundness.require(spec, grids[0]) & drawn.require()
    is_valid &= checks.require(
        jnp.isfinite(gain + error),
        lambda: "masses or mean_reward is not finite at some state, though it is at cells' centres",
    )
    return GainBound.from_scaled(gain, error, spec.rewards, is_valid)


def compared_grids(spec: Spec, cells: int | Sequence[int] | None) -> tuple[Grid, ...]:
    """The finest grid, and the coarser ones to compare it with."""
    default = min(max(exact_model.default_cells(spec), _FEWEST_CELLS), _MOST_CELLS)
    finest = spec.grid(default if cells is None else cells)
    if any(finest.cells[axis] < _FEWEST_CELLS for axis in finest.continuous):
        raise ValueError(
            f"cells must be {_FEWEST_CELLS} or more along each continuous axis, so that there "
            f"are coarser grids to compare with, got {cells}"
        )
    exact_model.check_size(spec, finest, is_default=cells is None)
    return finest, *(spec.grid([round(share * m) for m in finest.cells]) for share in _COARSER)


@compiled("grids")
def _solve(env: Env, grids: tuple[Grid, ...]) -> tuple[Soundness, Starts, jax.Array, jax.Array]:
    """The model's soundness and its starts, and the scaled gain and error."""
    spec = env.spec
    on_grid = _continuing_gain if spec.horizon is None else episodic_gain
    drawn = [starts.draw(env, grid) for grid in grids]
    (gain, error), *coarser = (on_grid(env, *pair) for pair in zip(grids, drawn, strict=True))
    change = jnp.stack([jnp.abs(other - gain) for other, _ in coarser]).max()
    soundness = Soundness.of(*exact_model.model_at(env, spec, grids[0], [0.5] * spec.dim))
    gain = jnp.clip(gain, 0, 1)
    error = jnp.minimum(error + _SAFETY * change, jnp.maximum(gain, 1 - gain))
    return soundness, drawn[0], gain, jnp.where(jnp.isfinite(change), error, jnp.nan)


def _continuing_gain(env: Env, grid: Grid, drawn: Starts) -> tuple[jax.Array, jax.Array]:
    """ρ* with scaled rewards, and the error of planning and of rounding."""

    def solve(offset: jax.Array) -> tuple[Certificate, jax.Array]:
        found = certify(*exact_model.model_at(env, env.spec, grid, offset), drawn.law)
        return found, quadrature.stationary_offsets(env, grid, found, offset)

    found, offsets = quadrature.twice(solve, grid)
    # Values that have not settled are far apart, and only the points that they came from fit them.
    gain = jnp.where(
        found.converged,
        quadrature.average_change(env, grid, found, offsets),
        (found.occupancy * found.change).sum(),
    )
    # No policy earns more than the greatest Tv − v, even if the iteration has not settled.
    shortfall = (found.occupancy * (found.change.max() - found.change)).sum()
    return gain, shortfall + found.rounding
