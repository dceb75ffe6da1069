"""The base of the learners on cells: counting, planning, and the episode rule of Algorithm 1."""

import math
from collections.abc import Sequence
from typing import ClassVar, Generic, Self, cast

import chex
import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.agents.average_reward.budgets import CellMemory
from uccrl_jax.agents.base import Transition
from uccrl_jax.agents.cells import check_memory, default_cells, resolve_cells
from uccrl_jax.agents.grid_agent import GridAgent
from uccrl_jax.agents.learned import Learned, reward_width
from uccrl_jax.agents.planning_agent import ConfidenceSet, PlanningAgent, PlanSummary
from uccrl_jax.core import checks, fields, theory
from uccrl_jax.core.compiler.arrays import at
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.core.random import uniform_table
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.counts import Model, Stats
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.planning import tables
from uccrl_jax.planning.value_iteration import Backup, value_iteration


class CellAgent(
    PlanningAgent[CellMemory, Stats[Model]], GridAgent[CellMemory], Generic[Model], kw_only=True
):
    """The base class of learners on equal cells, for problems without a horizon.

    It counts the transitions between cells. Whenever the visits to some cell and action have
    doubled, it runs value iteration, and then plays the greedy policy until the next plan. A
    subclass defines only `backup`, and gets a policy, diagnostics and plots. It also has the
    setting `action_cells` of `GridAgent`.

    Attributes:
        cells: the number of cells along each axis; one count, or one for each axis. A discrete axis
            always has a cell for each state. The default is T^(1/(2d+2α)), for T steps, d
            continuous axes and the problem's Hölder exponent α, or 1 if it declares none. T is
            first divided by the number of discrete states. A grid whose tables need more than 2 GiB
            for one seed is rejected. Static.
        max_span: H, a bound on the span of the bias, with rewards scaled to [0, 1]. The default is
            the span that the environment declares, or else max(1, ½·ln t) after t steps. Traced.
        max_sweeps: the most iterations of the planner in one plan. Default 2,000. Static.
    """

    is_episodic = False
    _leaps: ClassVar[bool] = False  # see `value_iteration`

    cells: int | Sequence[int] | None = static(default=None, check=checks.per_axis)
    max_span: Scalar | None = fields.number(default=None, within="(0, inf]")
    max_sweeps: int = fields.integer(default=2000)

    def backup(self, spec: Spec, stats: Stats[Model], t: jax.Array, key: chex.PRNGKey) -> Backup:
        """Return the Bellman backup to plan with.

        Args:
            spec: the description of the problem.
            stats: the counts so far. It has `visits`, `samples` and `mean_rewards`, each `[S, A]`,
                and `histogram`, `[S, A, S]`.
            t: the number of steps so far, including any logged ones.
            key: a key for this plan alone.

        Returns:
            A function from the values of the cells, `[S]`, to action values, `[S, A]`.
        """
        raise self._missing("backup(spec, stats, t, key)", "a run")

    def init_model(self, spec: Spec) -> Model:
        """Return `stats.model` before any plan: a pytree of arrays, or by default None."""
        return cast(Model, None)

    def fit(self, spec: Spec, stats: Stats[Model], t: jax.Array) -> Model:
        """Return `stats.model` for the next backup. The last plan's is still in `stats`."""
        return stats.model

    def allowance(self, visits: jax.Array) -> jax.Array:
        """Return how often each cell's action may be played before the next plan, `[S]`.

        By default that is as often as its `visits` so far. The learner allows at least one step.
        """
        return visits

    def span_bound(self, t: jax.Array) -> Scalar:
        """Return the bound H on the span of the bias, for a plan after t steps."""
        guess = jnp.maximum(1, jnp.log(t.astype(jnp.float32) + 1) / 2)
        return (
            guess if self.max_span is None else jnp.where(self.max_span > 0, self.max_span, guess)
        )

    def anchor(self, stats: Stats[Model]) -> jax.Array | None:
        """Return a distribution over the cells, `[S]`, or by default None.

        The planner cuts values at H above their mean under it. With None, it cuts them at H above
        their minimum.
        """
        return None

    @property
    def needs_squares(self) -> bool:
        """Whether to add up squared rewards too, for `stats.mean_squares`. Default False."""
        return False

    def cells_for(self, spec: Spec, steps: int, dim: int) -> int:
        """Return the default number of cells along each of `dim` continuous axes, for `steps`."""
        alpha = spec.smoothness.alpha if spec.smoothness else 1.0
        return theory.uccrl_cells(steps, alpha=alpha, dim=dim)

    @property
    def needs_total_steps(self) -> bool:
        return self.cells is None

    @property
    def is_fixed_between_plans(self) -> bool:
        return not self._overrides(CellAgent, "perceive", "act", "update")

    @property
    def plays_by_budgets(self) -> bool:
        """Whether it keeps this class's way of acting and of ending an episode."""
        return not self._overrides(CellAgent, "perceive", "act", "update", "due")

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        cells = default_cells(self.cells_for, spec, total_steps)
        return self._with_cells(spec, cells)._with_span(spec)

    def partition(self, spec: Spec) -> Grid:
        assert self.cells is not None, "the learner has been resolved"
        return spec.grid(self.cells)

    def init(self, spec: Spec, key: chex.PRNGKey) -> CellMemory:
        nothing = jnp.zeros(self.partition(spec).size, jnp.int32)
        return CellMemory(nothing, nothing)

    def init_stats(self, spec: Spec) -> Stats[Model]:
        grid = self.partition(spec)
        stats = Stats[Model].empty((grid.size, spec.num_actions), grid.slots, self.needs_squares)
        return stats._replace(model=self.init_model(spec))

    def perceive(self, spec: Spec, memory: CellMemory, obs: jax.Array) -> jax.Array:
        cell = self.partition(spec).cell(spec.states.rescale(obs))
        return cell.astype(jnp.uint32)  # unsigned: no test for a negative index

    def due(self, spec: Spec, memory: CellMemory, obs: jax.Array, t: jax.Array) -> jax.Array:
        return memory.is_spent(obs, t)

    def plan(
        self, spec: Spec, memory: CellMemory, stats: Stats[Model], t: jax.Array, key: chex.PRNGKey
    ) -> tuple[CellMemory, Stats[Model], PlanSummary]:
        stats = stats._replace(model=self.fit(spec, stats, t))
        backup = _checked(self.backup(spec, stats, t, key), stats.visits.shape)
        tolerance = planning_tolerance(t)
        plan = value_iteration(
            backup,
            stats.bias,
            tol=tolerance,
            max_iter=self.max_sweeps,
            max_span=self.span_bound(t),
            anchor=self.anchor(stats),
            priority=uniform_table(key, stats.visits.shape),
            leaps=self._leaps,
        )
        evidence = self._evidence(spec, stats)
        played = jnp.take_along_axis(evidence, plan.policy[:, None], axis=1, mode="clip")
        return (
            CellMemory(plan.policy, budget=jnp.maximum(self.allowance(played[:, 0]), 1)),
            stats._replace(bias=plan.bias),
            PlanSummary(plan.gain, plan.bias.max(), tolerance, plan.iterations, plan.converged),
        )

    def act(
        self, spec: Spec, memory: CellMemory, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        return at(memory.policy, obs)

    def update(self, spec: Spec, memory: CellMemory, transition: Transition) -> CellMemory:
        return memory.spend(transition.seen)

    def absorb(
        self, spec: Spec, stats: Stats[Model], transitions: Transition, valid: jax.Array
    ) -> Stats[Model]:
        pair, first = stats.locate(transitions.seen, transitions.action)
        slot = first + self.partition(spec).slot(transitions.next_obs)
        return stats.add(pair, slot, transitions.reward, valid)

    def confidence_set(self, spec: Spec, stats: Stats[Model], t: jax.Array) -> ConfidenceSet:
        none = jnp.full(stats.visits.shape, math.nan, jnp.float32)
        cells = jnp.arange(len(stats.visits), dtype=jnp.int32)
        return ConfidenceSet(stats.visits, stats.mean_rewards, none, stats.histogram, none, cells)

    def exploit(
        self, spec: Spec, memory: CellMemory, stats: Stats[Model], t: jax.Array
    ) -> CellMemory:
        """Plan on the estimates alone, among the actions that were tried.

        A cell seen once may look like a trap. So a cell with N visits also leads, with probability
        1/(N + 1), to where the learner has spent its time.
        """
        sets = self._estimate(spec, stats, t)
        in_cell = sets.visits.sum(axis=1, keepdims=True, dtype=jnp.int32)
        leak = 1 / (in_cell.astype(jnp.float32)[..., None] + 1)
        masses = (1 - leak) * sets.masses + leak * stats.occupancy[None, None]
        rewards = jnp.where((sets.visits > 0) | (in_cell == 0), sets.rewards, -math.inf)
        backup = tables.backup(masses, rewards)
        most = min(10 * self.max_sweeps, checks.MAX_STEPS)  # the planner counts in int32
        plan = value_iteration(backup, stats.bias, tol=1e-5, max_iter=most)
        return memory._replace(policy=plan.policy)

    def _learned(self, spec: Spec, memory: CellMemory, stats: object, t: jax.Array) -> Learned:
        bias = cast(Stats[Model], stats).bias * reward_width(spec)
        return super()._learned(spec, memory, stats, t)._replace(values=bias)

    def _estimate(self, spec: Spec, stats: Stats[Model], t: jax.Array) -> ConfidenceSet:
        """The model that `exploit` plans on."""
        return self.confidence_set(spec, stats, t)

    def _evidence(self, spec: Spec, stats: Stats[Model]) -> jax.Array:
        """[S, A] int32: the visits from which a pair's `allowance` is worked out."""
        return stats.visits

    def _with_cells(self, spec: Spec, default: int) -> Self:
        cells = resolve_cells(self.cells, spec, default)
        check_memory(spec.grid(cells), spec.num_actions)
        return self._replace(cells=cells)

    def _with_span(self, spec: Spec) -> Self:
        """Use the declared span. A `max_span` of None or 0 stands for max(1, ½·ln t)."""
        if self.max_span is not None or spec.span is None:
            return self
        return self._replace(max_span=jnp.where(jnp.isnan(spec.span), 0, spec.span))


def planning_tolerance(t: jax.Array) -> jax.Array:
    """The accuracy of the gain that a plan after t steps aims for."""
    return lax.rsqrt(t.astype(jnp.float32) + 1)


def _checked(backup: Backup, pairs: tuple[int, ...]) -> Backup:
    if not callable(backup):
        raise TypeError("backup must return a function, such as lambda values: r + p @ values")

    def checked(values: jax.Array) -> jax.Array:
        q = jnp.asarray(backup(values))
        with checks.returned(f"the backup must return Q of shape {list(pairs)}", q):
            chex.assert_shape(q, pairs)
        return q.astype(jnp.float32)

    return checked
