"""The optimal gain of an environment that gives its model and its smoothness, with a proof."""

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
from uccrl_jax.envs.gains import quadrature
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.planning.certificate import Certificate, certify


@modes.without_debugging()
def certified_gain(env: Env, cells: int | Sequence[int] | None = None) -> GainBound:
    """Compute an environment's optimal gain, with a proved bound on its error.

    The bound falls as a cell's diameter to the power α, and the real error falls much faster. A bad
    model raises a `ValueError`, or under `jit` gives NaN.

    Args:
        env: an environment with `masses`, `mean_reward`, `smoothness`, finite actions and no
            horizon.
        cells: the grid's cells along each continuous axis: one count, or one for each axis. By
            default there are about 2,048 in all. The table of masses may take up to 1 GiB.

    Returns:
        A named tuple `(gain, error)` in the environment's units. `make_env` takes the two as
            `optimal_gain` and `gain_error`.
    """
    checks.instance("env", env, Env, "envs.CosineTilt() or make_env(...)")
    reread_user_code()
    env = env.solved()
    spec = env.spec
    if spec.horizon is not None:
        raise ValueError(
            "a certified gain is for continuing problems, but env has a horizon: use estimated_gain"
        )
    if not exact_model.has_model(env) or spec.smoothness is None:
        raise ValueError(
            "a certified gain needs the environment's masses, mean_reward and smoothness"
        )
    grid = spec.grid(exact_model.default_cells(spec) if cells is None else cells)
    exact_model.check_size(spec, grid, is_default=cells is None)
    soundness, gain, error = _solve(env, grid)
    return GainBound.from_scaled(gain, error, spec.rewards, soundness.require(spec, grid))


@compiled("grid")
def _solve(env: Env, grid: Grid) -> tuple[Soundness, jax.Array, jax.Array]:
    """The model's soundness, and the scaled gain and error."""
    spec = env.spec
    assert spec.smoothness is not None
    masses, rewards = exact_model.model_at(env, spec, grid, [0.5] * spec.dim)
    found = certify(masses, rewards)
    low, high = found.bracket(spec.smoothness, grid.diameter)
    gain = (low + high) / 2
    if not spec.num_states:
        better = _estimate(env, grid, found)
        gain = jnp.where(jnp.isfinite(better), jnp.clip(better, low, high), gain)
    return Soundness.of(masses, rewards), gain, jnp.maximum(high - gain, gain - low)


def _estimate(env: Env, grid: Grid, found: Certificate) -> jax.Array:
    """The scaled gain, more closely than the bracket's midpoint gives it."""
    # The states of a cell may be far from its centre, as when they are clipped to an edge.
    means = quadrature.stationary_offsets(env, grid, found, [0.5] * grid.dim).mean(axis=0)
    found = certify(*exact_model.model_at(env, env.spec, grid, means))
    offsets = quadrature.stationary_offsets(env, grid, found, means)
    return quadrature.average_change(env, grid, found, offsets)
