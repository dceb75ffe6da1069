"""KernelUCRL, this project's own learner. docs/explanation/kernel-ucrl.md has the formulas."""

import functools
from collections.abc import Callable
from typing import Self, TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.average_reward.base import CellAgent
from uccrl_jax.agents.base import scale_note
from uccrl_jax.agents.cells import continuous_axes, default_cells, steps_per_state
from uccrl_jax.agents.grid_agent import check_unset_without_box
from uccrl_jax.agents.planning_agent import ConfidenceSet
from uccrl_jax.core import checks, fields, theory
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.actions import ActionGrid
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation import kernels
from uccrl_jax.estimation.action_pooling import ActionPool
from uccrl_jax.estimation.counts import Stats
from uccrl_jax.estimation.partitions import Grid, describe_cells
from uccrl_jax.estimation.smoothing import smooth
from uccrl_jax.estimation.smoothing_matrices import smoother
from uccrl_jax.planning.value_iteration import RESOLUTION, Backup

BONUSES = ("bernstein", "hoeffding")
_product = functools.partial(jnp.matmul, precision="highest")
_Average: TypeAlias = Callable[[jax.Array], jax.Array]
"""From the pairs' own means [K, S, A] to pooled ones."""


class KernelUCRL(CellAgent[None], kw_only=True):
    """Optimism with variance-aware bonuses, on counts that nearby cells share.

    This is the project's own learner for problems without a horizon. It uses no constant that the
    environment declares, and has no regret bound. Nothing is pooled or smoothed along a discrete
    axis. Below, a run has T steps, states have d continuous axes, and a box of actions has k axes.
    T is first divided by the number of discrete states.

    Attributes:
        cells: the number of cells along each axis, as in `CellAgent`. Default T^(1/(2d+2)). Static.
        scale: multiplies the bonuses. Default 1. Traced.
        bandwidth: with n cells in all, a cell and action with N visits borrows samples from the
            cells within `bandwidth`·(nN)^(-1/(d+2)) of it, in the unit box. 0 turns that pooling
            off. Default 2. Traced.
        smoothing: whether to smooth over next states too. A share 2/(2 + N) of a pair's masses then
            comes from a kernel estimate that reaches 1.5 cells to each side. Default False. Static.
        bonus: `"bernstein"`, the default, uses the variance that was seen. `"hoeffding"` uses its
            bound, (1 + span²)/4 for the span of the last plan's bias. Static.
        max_span: how far values may rise above their mean over past visits, with rewards scaled to
            [0, 1]. Default 2·ln(t + 2) after t steps. Traced.
        max_sweeps: the most iterations of the planner in one plan. Default 2,000. Static.
        action_cells: the points along each axis of a box of actions, as in `GridAgent`. Default
            T^(1/(d+2k+1)), made odd. Static.
        action_bandwidth: with a box of actions, scaled to the unit box, a pair also borrows from
            the actions within `action_bandwidth`/√max(C, 64) of its own, where C is the weighted
            number of their visits. 0 turns that pooling off. The setting is rejected if the actions
            are a list. Default 1. Traced.
    """

    revision = 2
    _leaps = True

    scale: Scalar = fields.number(default=1.0, within="[0, inf)")
    bandwidth: Scalar = fields.number(default=2.0, within="[0, inf)")
    action_bandwidth: Scalar | None = fields.for_boxes(
        fields.number(default=None, within="[0, inf)")
    )
    smoothing: bool = fields.flag()
    bonus: str = fields.choice(default="bernstein", among=BONUSES)

    @property
    def needs_squares(self) -> bool:
        return True

    def cells_for(self, spec: Spec, steps: int, dim: int) -> int:
        return theory.uccrl_cells(steps, alpha=1.0, dim=dim)

    def action_cells_for(self, spec: Spec, steps: int, axes: int) -> int:
        """Return more points than other learners use, since pooling makes an action cheap."""
        dim = continuous_axes(spec) + 2 * axes
        return max(3, round(steps_per_state(spec, steps) ** (1 / (dim + 1))) | 1)

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        agent = self._with_cells(spec, default_cells(self.cells_for, spec, total_steps))
        check_unset_without_box("action_bandwidth", self.action_bandwidth, spec)
        if isinstance(spec.actions, ActionGrid):
            size = agent.partition(spec).size * spec.num_actions**2
            what = f"pooling across {spec.num_actions:,} actions in cells={agent.cells}"
            checks.memory(4 * 3 * size, what, "lower action_cells or cells")
            if self.action_bandwidth is None:
                agent = agent._replace(action_bandwidth=np.float32(1))
        if spec.num_states:  # numbered states have no neighbours
            return agent._replace(bandwidth=0 * self.bandwidth, smoothing=False)
        return agent

    def notes(self) -> list[str]:
        found = ["no pooling"] * bool(self.bandwidth == 0) + ["smoothed"] * self.smoothing
        found += ["no pooling across actions"] * bool(self.action_bandwidth == 0)
        found += ["Hoeffding bonus"] * (self.bonus == "hoeffding")
        return [*found, *scale_note("bonus", self.scale), describe_cells(self.cells)]

    def backup(self, spec: Spec, stats: Stats[None], t: jax.Array, key: chex.PRNGKey) -> Backup:
        """The bonuses use the last plan's bias, so the backup is monotone, and a contraction.

        A variance taken anew at each sweep would also bring rounding above the planner's tolerance.
        Large matrices stand on the right of their products, where a CPU multiplies them fastest.
        """
        grid = self.partition(spec)
        by_next_state = self._masses(grid, stats).reshape(-1, grid.size).T
        across, visits, samples = self._across_actions(spec, stats)
        pool, pooled_visits = self._pooling(grid, visits, samples)
        in_cell = stats.visits.sum(1, jnp.int32, keepdims=True).astype(jnp.float32)
        own_rate = jnp.sqrt(in_cell / samples) / 4 / samples
        pooled_rate = jnp.log1p(t.astype(jnp.float32) / pooled_visits) / pooled_visits

        def expected(x: jax.Array) -> jax.Array:
            """[K, S, A]: the means of x [K, S] over each pair's next states."""
            return across(_product(x, by_next_state).reshape(-1, *stats.visits.shape))

        last = _centred_bias(stats)
        own_bias = jnp.broadcast_to(last[:, None], stats.visits.shape)
        ahead = expected(jnp.stack([last, last**2]))
        moments = jnp.stack([stats.mean_rewards, stats.mean_squares, *ahead, own_bias])
        if isinstance(spec.actions, ActionGrid):
            moments = moments.at[:2].set(across(moments[:2]))
        nearby = pool(moments)
        lift = own_bias - nearby[4]  # or poorer neighbours would drag a cell down
        # On a grid, richer ones must not raise it either, or each of many actions is played more.
        lift = lift if isinstance(spec.actions, ActionGrid) else jnp.maximum(lift, 0)
        own = self._bound(moments[:2], moments[2:4], stats.bias.max(), own_rate)
        pooled = self._bound(nearby[:2], nearby[2:4], stats.bias.max(), pooled_rate)

        def backup(values: jax.Array) -> jax.Array:
            top = values.max()
            shortfall = expected(top - values[None])
            higher = jnp.maximum(own(shortfall[0]), pooled(pool(shortfall)[0]) + lift)
            return top + jnp.where(visits > 0, jnp.minimum(higher, 1), 1)

        return backup

    def span_bound(self, t: jax.Array) -> Scalar:
        given = self.max_span
        return 2 * jnp.log(t.astype(jnp.float32) + 2) if given is None else given

    def anchor(self, stats: Stats[None]) -> jax.Array:
        return stats.occupancy

    def allowance(self, visits: jax.Array) -> jax.Array:
        return visits >> 1

    def _bound(
        self, reward: jax.Array, bias: jax.Array, span: jax.Array, rate: jax.Array
    ) -> Callable[[jax.Array], jax.Array]:
        """A bound on r + v(s') − max v, as a function of the mean of max v − v(s').

        `reward` and `bias` are [2, S, A]: each pair's mean, and its mean square. `rate` is ℓ/C.
        """
        variance = _variance(reward) + _variance(bias)
        if self.bonus == "hoeffding":
            variance = jnp.full_like(variance, (1 + span**2) / 4)
        bonus = self.scale * (jnp.sqrt(variance * rate) + (1 - reward[0]) * rate) / 2
        optimistic, discount = reward[0] + bonus, 1 - self.scale * rate / 20
        return lambda shortfall: optimistic - discount * shortfall

    def _evidence(self, spec: Spec, stats: Stats[None]) -> jax.Array:
        return self._across_actions(spec, stats)[1].astype(jnp.int32)

    def _estimate(self, spec: Spec, stats: Stats[None], t: jax.Array) -> ConfidenceSet:
        """The model that `exploit` plans on, which is pooled across a grid of actions.

        Among many actions, one that was seldom tried would win by luck. So each loses as much
        reward as its standard error exceeds the least in its cell.
        """
        sets = super()._estimate(spec, stats, t)
        if not isinstance(spec.actions, ActionGrid):
            return sets
        across, _, samples = self._across_actions(spec, stats)
        last = _centred_bias(stats)
        variance = _variance(jnp.stack([stats.mean_rewards, stats.mean_squares]))
        variance += _variance(jnp.stack([_product(sets.masses, x) for x in (last, last**2)]))
        typical = (variance * stats.samples).sum(axis=1) / stats.samples.sum(axis=1)
        error = jnp.sqrt(typical[:, None] / samples)
        return sets._replace(
            rewards=across(sets.rewards[None])[0] - (error - error.min(axis=1, keepdims=True)),
            masses=across(sets.masses.transpose(2, 0, 1)).transpose(1, 2, 0),
        )

    def _across_actions(
        self, spec: Spec, stats: Stats[None]
    ) -> tuple[_Average, jax.Array, jax.Array]:
        """A function that averages over nearby actions, and its `visits` and `samples` [S, A]."""
        if not isinstance(spec.actions, ActionGrid):
            return lambda x: x, stats.visits, stats.samples
        assert self.action_bandwidth is not None, "the learner has been resolved"
        pool = ActionPool.of(stats.visits, spec.actions.unit_points, self.action_bandwidth)
        return pool.mean, jnp.where(pool.visits >= 1, pool.visits, 0), jnp.maximum(pool.visits, 1)

    def _pooling(
        self, grid: Grid, visits: jax.Array, samples: jax.Array
    ) -> tuple[_Average, jax.Array]:
        """A function that averages over nearby cells, and the samples [S, A] that it uses."""
        own = samples.T[:, None, :]
        reach = self.bandwidth * (grid.size * own) ** (-1 / (len(grid.continuous) + 2))
        kernel = 1 - grid.squared_distances()[None] * (1 / jnp.maximum(reach**2, 1e-20))
        # [A, lender, borrower]. No cell lends more samples than the borrower has itself.
        lent = jnp.minimum(visits.T[:, :, None].astype(jnp.float32), own)
        weights = jnp.maximum(kernel, 0) * lent

        def add_up(x: jax.Array) -> jax.Array:
            return _product(x.transpose(2, 0, 1), weights).transpose(1, 2, 0)

        total = jnp.maximum(add_up(jnp.ones((1, *visits.shape), jnp.float32)), 1)
        return lambda x: add_up(x) / total, total[0]

    def _masses(self, grid: Grid, stats: Stats[None]) -> jax.Array:
        masses = stats.histogram
        if not self.smoothing:
            return masses
        width = min(1.5 / max(grid.cells[i] for i in grid.continuous), 0.5)
        blur = smoother(kernels.epanechnikov(2), grid, "reflect", (width,))
        blurred = smooth(stats.counts.reshape(-1, *grid.slots), blur.matrices(0))
        blurred = blurred.reshape(masses.shape) / stats.samples[..., None]
        return masses + (blurred - masses) * (2 / (2 + stats.samples))[..., None]


def _centred_bias(stats: Stats[None]) -> jax.Array:
    """The last plan's bias less its mean over past visits, so that its square keeps its digits."""
    return stats.bias - (stats.occupancy * stats.bias).sum()


def _variance(moments: jax.Array) -> jax.Array:
    """From a mean and a mean square. What rounding may leave is taken off: a root magnifies it."""
    return jnp.maximum((1 - RESOLUTION) * moments[1] - moments[0] ** 2, 0)
