"""LocalUCRL's model: a finite MDP on representative states, by local regression on the samples."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.agents.control.samples import Samples
from uccrl_jax.core.compiler.chunks import map_chunks
from uccrl_jax.estimation import interpolation
from uccrl_jax.estimation.local_regression import Fit, Sums, fit
from uccrl_jax.estimation.neighbours import CHUNK, Neighbours, Representatives

_WIDE, _NARROW = 0.4, 0.08  # the kernels' squared widths, as shares of a squared distance
_NEARBY = 0.25  # in deviations of the states
_NEXT_ACTION = 0.3  # the weight of a neighbour on a grid of actions
_TINY = 1e-20


class Pairs(NamedTuple):
    """Estimates [M, A] for each representative and action."""

    reward: jax.Array  # the mean, of the steps that do not terminate
    reward_variance: jax.Array
    ends: jax.Array  # the probability of a termination
    last_reward: jax.Array  # the mean, of the steps that terminate
    target: jax.Array  # [M, A, d], the mean next point
    noise: jax.Array  # its variance, over all axes; NaN without samples
    unexplained: jax.Array  # the chance that the next point is a sample's, and not the target
    lent: jax.Array  # [M, A, K], the weight then of one sample in each neighbour's cell
    value_variance: jax.Array  # of the last plan's values, at those samples' next states
    visits: jax.Array  # how many samples its own cell has
    pooled: jax.Array  # how many the regression has
    close: jax.Array  # how many `ends` has
    nearby: jax.Array  # how many lie within a fixed distance


class Model(NamedTuple):
    """A finite MDP on the representatives. A sample lies in the cell of its nearest one."""

    reps: Representatives
    near: Neighbours  # of the representatives themselves
    pairs: Pairs
    successors: jax.Array  # [K, M, A] int32, the representatives around each target
    weights: jax.Array  # [K, M, A]
    sources: jax.Array  # [N] int32, each sample's cell·A + action; −1 if it leads nowhere
    next_cells: jax.Array  # [N] int32, the cell of its next state
    crowding: jax.Array  # [N], how many samples have its cell and action

    @property
    def may_end(self) -> jax.Array:
        return (self.pairs.ends > 0).any()

    def expected(self, values: jax.Array) -> jax.Array:
        """[M, A]: the mean of values [M] over the next states, if the task does not terminate."""
        pairs = self.pairs
        predicted = (self.weights * _read(values, self.successors)).sum(0)
        totals = jax.ops.segment_sum(_read(values, self.next_cells), self.sources, predicted.size)
        around = _read(totals.reshape(predicted.shape), self.near.indices.T)
        drawn = (pairs.lent.transpose(2, 0, 1) * around).sum(0)
        return predicted + pairs.unexplained * (drawn - predicted)

    def median(self, x: jax.Array) -> jax.Array:
        """The median of those of x [M, A] that are in use and not NaN, or 0."""
        return jnp.nan_to_num(jnp.nanmedian(jnp.where(self.reps.in_use[:, None], x, jnp.nan)))


class _Cells(NamedTuple):
    """Sums [M, A] over the samples of each cell and action.

    The regression's inputs are the point, from its representative, and any action from a box. Its
    outputs are the move [d], the reward, and the next state's value.
    """

    continuing: Sums
    endings: jax.Array
    last_rewards: jax.Array

    @property
    def visits(self) -> jax.Array:
        return self.continuing.weight + self.endings


def estimate(
    samples: Samples, reps: Representatives, values: jax.Array, unit_actions: np.ndarray
) -> Model:
    """Fit the model. `values` [M] are a guess at V, and `unit_actions` [A, k] the regressors."""
    steps, (room, dim), actions = samples.steps, reps.points.shape, len(unit_actions)
    here, there = reps.place(steps.obs), reps.place(steps.next_obs)
    cell, next_cells = lax.map(lambda x: reps.nearest(x, samples.size), jnp.stack([here, there]))
    pair = cell * actions + steps.action
    continues, ends = samples.in_use & ~steps.terminated, samples.in_use & steps.terminated

    def add_up(where: jax.Array, x: jax.Array) -> jax.Array:
        total = jax.ops.segment_sum(x, jnp.where(where, pair, -1), room * actions)
        return total.reshape(room, actions, *x.shape[1:])

    # Rewards are centred, or their variance would drown in the rounding of their squares.
    usual = jnp.where(continues, steps.reward, 0).sum() / continues.sum(dtype=jnp.float32).clip(1)
    terms = jax.vmap(Sums.of)(
        jnp.hstack([here - reps.points[cell], steps.push]),
        jnp.column_stack([there - here, steps.reward - usual, values[next_cells]]),
    )
    own = _Cells(
        jax.tree.map(functools.partial(add_up, continues), terms),
        add_up(ends, terms.weight),
        add_up(ends, steps.reward),
    )
    cells = _shared_among_actions(own, unit_actions) if unit_actions.size else own
    priors = jax.vmap(_overall, (1, None))(cells.continuing, _padded(reps.points, unit_actions))
    wanted = 10 * samples.size.astype(jnp.float32) ** (1 / (dim + 2))
    low, high = reps.place(jnp.array([[0] * dim, [1] * dim], jnp.float32))[:, None, None]

    def rows(points: jax.Array) -> tuple[Neighbours, Pairs, jax.Array, jax.Array]:
        near = reps.around(points)
        around = jax.tree.map(lambda x: _read(x, near.indices), cells)
        counts = _read(own.continuing.weight, near.indices)
        each = jax.vmap(jax.vmap(_pair, (None, None, 1, 1, 0, 0, None)), (0,) * 4 + (None,) * 3)
        pairs = each(points, near, around, counts, priors, jnp.asarray(unit_actions), wanted)
        pairs = pairs._replace(target=pairs.target.clip(low, high), reward=pairs.reward + usual)
        ahead = reps.around(pairs.target.reshape(-1, dim))
        shape = len(points), actions, -1
        weights = interpolation.mean_preserving(ahead)
        return near, pairs, ahead.indices.reshape(shape), weights.reshape(shape)

    near, pairs, *ahead = map_chunks(rows, reps.size, CHUNK, reps.points)
    successors, weights = (x.transpose(2, 0, 1) for x in ahead)
    sources, crowding = jnp.where(continues, pair, -1), own.visits.ravel()[pair]
    return Model(reps, near, pairs, successors, weights, sources, next_cells, crowding)


def _overall(sums: Sums, points: jax.Array) -> Fit:
    """One linear model for all of an action's cells, which is the prior of the local ones."""
    total = sums.pooled(jnp.ones_like(sums.weight), points)
    return fit(total, jnp.full_like(total.u, 1e-3 * (total.weight + 1)), jnp.zeros_like(total.uy))


def _pair(
    point: jax.Array,
    near: Neighbours,
    cells: _Cells,
    own_samples: jax.Array,
    prior: Fit,
    action: jax.Array,
    wanted: jax.Array,
) -> Pairs:
    """The estimates for one representative and action, from the cells [K] around it."""
    dim, squares, reach, sums = len(point), near.squares, near.reach, cells.continuing
    visits = jnp.where(near.exists, cells.visits, 0)
    # The kernel narrows to the cells that hold the `wanted` samples.
    width = _WIDE * jnp.where(visits.cumsum() >= wanted, squares + 1e-12, reach).min()
    share = jnp.where(near.exists, _lent(visits[0], visits), 0)
    wide = share * jnp.exp(-squares / width)
    narrow = share * jnp.exp(-squares / jnp.minimum(width, _NARROW * reach))

    pooled = sums.pooled(wide, _padded(near.offset, action))
    ridge = jnp.append(jnp.full(dim, 0.1 * reach + 1e-9), jnp.full_like(action, 0.01))
    local = fit(pooled, ridge, prior.slope.at[:, dim:].set(0))
    has_samples = pooled.weight > 1e-12
    guess = prior.at(jnp.append(point, action)).at[dim].set(0)
    mean = jnp.where(has_samples, local.at(jnp.append(0 * point, action)), guess)
    # A slope may not carry the reward past what the cells around have paid.
    means, seen = sums.y[:, dim] / (sums.weight + _TINY), near.exists & (sums.weight > 0)
    reward = mean[dim].clip(means.min(where=seen, initial=1), means.max(where=seen, initial=-1))

    drawn, close, ended = (wide * own_samples).sum(), narrow * visits, narrow * cells.endings
    return Pairs(
        reward=jnp.where(has_samples, reward, 0),
        reward_variance=local.residual[dim],
        ends=ended.sum() / (close.sum() + _TINY),
        last_reward=(narrow * cells.last_rewards).sum() / (ended.sum() + _TINY),
        target=point + mean[:dim],
        noise=jnp.where(has_samples, local.residual[:dim].sum(), jnp.nan),
        unexplained=jnp.where(drawn > 1e-12, _unexplained(local, dim), 0),
        lent=wide / (drawn + _TINY),
        value_variance=local.variance[dim + 1],
        visits=visits[0],
        pooled=(wide * visits).sum(),
        close=close.sum(),
        nearby=(visits * jnp.maximum(1 - squares / _NEARBY**2, 0)).sum(),
    )


def _unexplained(local: Fit, dim: int) -> jax.Array:
    """About 1 − R². Drawing a sample that often gives the next point its true variance."""
    noise, spread = local.residual[:dim].sum(), local.covariance[:dim, :dim]
    slope = local.slope[:dim, :dim] + jnp.eye(dim, dtype=jnp.float32)
    # A steep line seems to explain a jump, as where an angle wraps, but predicts its middle.
    explained = (spread[..., None] * slope[None] * slope[:, None]).sum().clip(0, 2 * spread.trace())
    # Interpolation blurs a little in any case.
    return (1.3 * (noise / (noise + abs(explained) + _TINY) - 0.1)).clip(0, 1)


def _lent(borrower: jax.Array, lender: jax.Array) -> jax.Array:
    """The share of its samples that a pair lends, so that no busy one decides for all others."""
    return jnp.minimum((borrower + 2) / (lender + _TINY), 1)


def _shared_among_actions(cells: _Cells, unit_actions: np.ndarray) -> _Cells:
    """Each cell's sums, with a part of those of the neighbouring actions of a grid."""
    gaps = np.array([np.diff(np.unique(axis)).min(initial=1) for axis in unit_actions.T])
    kernel = _NEXT_ACTION ** (((unit_actions[:, None] - unit_actions) / gaps) ** 2).sum(-1)
    weights = kernel.astype("f4")[None] * _lent(cells.visits[..., None], cells.visits[:, None])
    share = functools.partial(jnp.einsum, "mab,mb...->ma...", weights, precision="highest")
    return jax.tree.map(share, cells)


def _padded(shifts: jax.Array, unit_actions: jax.Array | np.ndarray) -> jax.Array:
    """Shifts [K, d] of the state, as shifts of the state and the action."""
    return jnp.pad(shifts, [(0, 0), (0, unit_actions.shape[-1])])


def _read(table: jax.Array, index: jax.Array) -> jax.Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
