"""The optimal gain and the gaps of a problem whose every axis is discrete, in float64."""

import collections
import functools
import math
from collections.abc import Iterator

import jax
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.envs import exact_model, gaps
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.envs.box import Interval
from uccrl_jax.envs.exact_model import Soundness
from uccrl_jax.envs.gain import Gain, Solved
from uccrl_jax.envs.gains import starts
from uccrl_jax.envs.gains.starts import Starts
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.planning import policy_iteration

MAX_ENTRIES = 2**26
"""The most entries of the table of masses. If none is 0, planning takes some 70 bytes for each."""


def exact_gain(env: Env) -> Solved:
    """ρ* from the start, or V*/H. If that differs between random starts, it is their mean."""
    spec = env.spec
    grid = spec.grid(1)
    if (entries := grid.size**2 * spec.num_actions) > MAX_ENTRIES:
        raise ValueError(
            f"the optimal gain of {grid.size:,} states and {spec.num_actions:,} actions needs a "
            f"table of {entries:,} masses, over the limit of {MAX_ENTRIES:,}: {exact_model.REMEDY}"
        )
    exact_model.check_size(spec, grid, is_default=True)
    model = _model(env, grid)
    solve = functools.partial(_solve, spec.horizon, spec.rewards)
    if not checks.is_traced(model):
        gain, error, is_sampled = solve(*model)
        return Solved(gain, error, bool(is_sampled))
    blank = Gain.of(0.0, spec.rewards), np.float32(0), np.False_
    gain, error, _ = jax.pure_callback(solve, blank, *model, vmap_method="sequential")
    return Solved(gain, error, starts.is_random(env))  # that flag is static


def exact_gaps(env: Env) -> gaps.FiniteGaps | None:
    """The gaps at every stage, state and action, or None if the problem is too large."""
    spec = spec_outline(env)
    grid = spec.grid(1)
    shape = spec.horizon or 1, grid.size, spec.num_actions
    if grid.size**2 * spec.num_actions > MAX_ENTRIES or math.prod(shape) > gaps.MAX_ENTRIES:
        return None
    return gaps.FiniteGaps.solved(functools.partial(_gaps, spec.horizon), shape, *_model(env, grid))


def _model(env: Env, grid: Grid) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Masses, rewards, and the counts of the starts. A bad model that is traced has NaN rewards."""
    masses, rewards, soundness, drawn = tabulate(env, grid)
    is_valid = soundness.require(spec_outline(env), grid) & drawn.require()
    return masses, checks.nan_unless(is_valid, rewards), drawn.counts


@compiled("grid")
def tabulate(env: Env, grid: Grid) -> tuple[jax.Array, jax.Array, Soundness, Starts]:
    states = exact_model.points(env.spec, grid, [0.5] * grid.dim)
    masses, rewards = exact_model.tables_at(env, env.spec, grid, states)
    return masses, rewards, Soundness.of(masses, rewards), starts.draw(env, grid)


def _solve(
    horizon: int | None, bounds: Interval, masses: jax.Array, rewards: jax.Array, counts: jax.Array
) -> tuple[Gain, np.float32, np.bool_]:
    """The gain, its error, and whether part of that comes from sampling the starts."""
    if np.isnan(means := np.asarray(rewards, np.float64)).any():
        return Gain.of(np.nan, bounds), np.float32(np.nan), np.False_
    transitions, draws = np.maximum(np.asarray(masses), 0), np.sum(np.asarray(counts))
    law = np.asarray(counts) / draws
    if horizon is None:
        gain, error, _, deviation, _ = policy_iteration.solve(transitions, means, law)
    else:
        (gain, deviation), error = _episodic(transitions, means, law, horizon), np.zeros(())
    sampling = starts.STANDARD_ERRORS * deviation / np.sqrt(draws)
    return Gain.of(gain, bounds), np.float32(error + sampling), sampling > 0


def _gaps(
    horizon: int | None, masses: np.ndarray, rewards: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    transitions, means = np.maximum(masses, 0), rewards.astype(np.float64)
    if np.isnan(means).any():
        return np.array(np.nan)
    if horizon is None:
        return policy_iteration.solve(transitions, means, counts / counts.sum()).gaps
    stages = _backward(transitions, means - means.min(), horizon)
    return np.array([q.max(axis=1, keepdims=True) - q for q in stages][::-1])


def _backward(transitions: np.ndarray, rewards: np.ndarray, horizon: int) -> Iterator[np.ndarray]:
    """Q* [S, A] at each stage, from the last to the first."""
    from scipy import sparse

    rows = sparse.csr_array(transitions.reshape(rewards.size, -1), dtype=np.float64)
    rows = sparse.diags_array(1 / rows.sum(axis=1)) @ rows
    values = np.zeros(len(rewards))
    for _ in range(horizon):
        q = rewards + (rows @ values).reshape(rewards.shape)
        values = q.max(axis=1)
        yield q


def _episodic(
    transitions: np.ndarray, rewards: np.ndarray, start: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of V*/H over the starts, by backward induction."""
    level = rewards.min()
    [first] = collections.deque(_backward(transitions, rewards - level, horizon), maxlen=1)
    gains = first.max(axis=1) / horizon
    mean = start @ gains
    is_same = np.ptp(gains[start > 0]) <= 1e-12 * np.ptp(rewards)
    return level + mean, np.where(is_same, 0, np.sqrt(start @ (gains - mean) ** 2))
