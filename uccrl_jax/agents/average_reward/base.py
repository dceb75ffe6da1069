"""What the learners on cells share: counting, and the episode rule of Algorithm 1."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.agents.base import Agent, ConfidenceSet, Learner, PlanSummary, Transition
from uccrl_jax.core import checks, sums, theory
from uccrl_jax.core.compiler.arrays import at, side_by_side
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.core.random import uniform_table
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.planning import tables
from uccrl_jax.planning.value_iteration import Backup, value_iteration

MAX_AXES = 12


class CellAgent(Agent, kw_only=True):
    """Settings of a learner that aggregates states into equal cells."""

    cells: int | Sequence[int] | None = static(default=None)
    max_span: Scalar = None
    max_sweeps: int = static(default=2000)

    def __post_init__(self) -> None:
        if self.cells is not None:
            self._set(cells=checks.per_axis("cells", self.cells))
        if self.max_span is not None:
            self._set(max_span=checks.number("max_span", self.max_span, "(0, inf]"))
        self._set(max_sweeps=checks.integer("max_sweeps", self.max_sweeps))

    @property
    def needs_total_steps(self) -> bool:
        return self.cells is None

    @property
    def needs_squares(self) -> bool:
        """Whether to add up squared rewards too."""
        return False

    @property
    def histogram_grid(self) -> Grid:
        """The resolved cells, with one bin each."""
        cells: Any = self.cells
        return Grid(cells, cells)

    def cells_for(self, spec: Spec, steps: int) -> int:
        """The default cells per axis for a horizon: here, UCCRL's."""
        alpha = spec.smoothness.alpha if spec.smoothness else 1.0
        return theory.uccrl_cells(steps, alpha=alpha, dim=spec.dim)

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        return self._with_cells(spec, self.cells_for(spec, total_steps))._with_span(spec)

    def _with_cells(self, spec: Spec, default: int) -> Self:
        agent = self._replace(cells=resolve_cells(self.cells, spec, default))
        check_memory(agent.histogram_grid, spec.num_actions)
        return agent

    def _with_span(self, spec: Spec) -> Self:
        """Take the span that is declared. None or 0 stands for max(1, ½·ln t)."""
        checks.unbatched(self, "max_span")
        if self.max_span is not None or spec.span is None:
            return self
        return self._replace(max_span=jnp.where(jnp.isnan(spec.span), 0, spec.span))


def resolve_cells(given: Any, spec: Spec, default: int) -> tuple[int, ...]:
    if spec.dim > MAX_AXES:
        raise ValueError(
            f"states have {spec.dim} axes, but a grid takes at most {MAX_AXES}: observe fewer"
        )
    wanted = (spec.num_states or default) if given is None else given
    cells = checks.for_each_axis("cells", wanted, spec.dim)
    if spec.num_states and cells != spec.cells(1):
        raise ValueError(
            f"cells={given}, but this environment's {spec.num_states} states are its cells: "
            "leave cells unset"
        )
    return cells


def check_memory(grid: Grid, num_actions: int, shared_entries: int = 0) -> None:
    """Refuse a grid before allocating it."""
    # Planning holds a few copies of the masses, and a replan one copy of the counts.
    per_pair = 2 * math.prod(grid.slots) + 4 * grid.size
    has_bins = grid.bins != grid.cells
    checks.memory(
        4 * (grid.size * num_actions * per_pair + shared_entries),
        f"cells={grid.cells} with "
        + f"bins={grid.bins} and " * has_bins
        + f"{num_actions} actions",
        "lower cells" + " or bins" * has_bins,
    )


class Live(NamedTuple):
    policy: jax.Array  # [S] int32
    budget: jax.Array  # [S] int32, how often a cell's action may still be played this episode


class Stats(NamedTuple):
    visits: jax.Array  # [S, A] int32
    rewards: sums.Sum  # [S, A]
    squares: sums.Sum | None  # [S, A], of the rewards
    counts: jax.Array  # [S, A, *slots] int32, of next states
    bias: jax.Array  # [S], of the last plan, where the next one starts
    model: Any  # what `CellLearner.backup` keeps between plans

    @property
    def samples(self) -> jax.Array:
        """N, which is at least 1, in float32."""
        return jnp.maximum(self.visits, 1).astype(jnp.float32)

    @property
    def mean_rewards(self) -> jax.Array:
        return self.rewards.value() / self.samples

    @property
    def mean_squares(self) -> jax.Array:
        assert self.squares is not None
        return self.squares.value() / self.samples

    @property
    def occupancy(self) -> jax.Array:
        """[S]: the share of the time spent in each cell; equal shares before any step."""
        spent = self.visits.sum(axis=1, dtype=jnp.int32).astype(jnp.float32) + 1e-6
        return spent / spent.sum()

    @property
    def histogram(self) -> jax.Array:
        """[S, A, bins]: the share of each pair's next states in each bin."""
        counts = self.counts.reshape(*self.visits.shape, -1)
        return counts.astype(jnp.float32) / self.samples[..., None]


@dataclasses.dataclass(frozen=True)
class CellLearner(Learner):
    """Algorithm 1, but for lines 6 and 7: subclasses turn counts into a Bellman backup."""

    agent: Any
    spec: Spec
    grid: Grid

    def init_model(self) -> Any:
        return None

    def backup(self, stats: Stats, t: jax.Array, key: jax.Array) -> tuple[Backup, Any]:
        """The backup to plan with after t steps, and the new `model`."""
        raise NotImplementedError

    def confidence_set(self, stats: Stats, t: jax.Array) -> ConfidenceSet:
        """What is plausible after t steps. A learner without L1 balls has radii of NaN."""
        none = jnp.full(self.pairs, math.nan, jnp.float32)
        cells = jnp.arange(self.grid.size, dtype=jnp.int32)
        return ConfidenceSet(stats.visits, stats.mean_rewards, none, stats.histogram, none, cells)

    def span_bound(self, t: jax.Array) -> Scalar:
        """H after t steps."""
        guess, told = jnp.maximum(1, jnp.log(t.astype(jnp.float32) + 1) / 2), self.agent.max_span
        return guess if told is None else jnp.where(told > 0, told, guess)

    def anchor(self, stats: Stats) -> jax.Array | None:
        """What H counts from: see `value_iteration`."""
        return None

    def allowance(self, visits: jax.Array) -> jax.Array:
        """How often a pair may be played in an episode, given its visits before it."""
        return visits

    @property
    def pairs(self) -> tuple[int, int]:
        return self.grid.size, self.spec.num_actions

    def init(self, key: jax.Array) -> tuple[Live, Stats]:
        nothing = jnp.zeros(self.grid.size, jnp.int32)
        return Live(nothing, nothing), Stats(
            visits=jnp.zeros(self.pairs, jnp.int32),
            rewards=sums.Sum.zeros(self.pairs),
            squares=sums.Sum.zeros(self.pairs) if self.agent.needs_squares else None,
            counts=jnp.zeros((*self.pairs, *self.grid.slots), jnp.int32),
            bias=jnp.zeros(self.grid.size, jnp.float32),
            model=self.init_model(),
        )

    def perceive(self, obs: jax.Array) -> jax.Array:
        return self.grid.cell(obs).astype(jnp.uint32)  # unsigned: no test for a negative index

    def due(self, live: Live, seen: jax.Array, t: jax.Array) -> jax.Array:
        return at(live.budget, self._budget_cell(live, seen)) <= 0  # line 10

    def plan(
        self, live: Live, stats: Stats, t: jax.Array, key: jax.Array
    ) -> tuple[Live, Stats, PlanSummary]:
        backup, model = self.backup(stats, t, key)
        tolerance = lax.rsqrt(t.astype(jnp.float32) + 1)
        plan = value_iteration(
            backup,
            stats.bias,
            tol=tolerance,
            max_iter=self.agent.max_sweeps,
            max_span=self.span_bound(t),
            anchor=self.anchor(stats),
            priority=uniform_table(key, self.pairs),
        )
        played = jnp.take_along_axis(stats.visits, plan.policy[:, None], axis=1, mode="clip")
        live = Live(plan.policy, budget=jnp.maximum(self.allowance(played[:, 0]), 1))
        summary = PlanSummary(
            plan.gain, plan.bias.max(), tolerance, plan.iterations, plan.converged
        )
        return live, stats._replace(bias=plan.bias, model=model), summary

    def act(self, live: Live, seen: jax.Array, t: jax.Array, key: jax.Array) -> jax.Array:
        return at(live.policy, seen)

    def track(self, live: Live, transition: Transition) -> Live:
        cell = self._budget_cell(live, transition.seen)
        left = at(live.budget, cell) - 1
        return live._replace(budget=lax.dynamic_update_index_in_dim(live.budget, left, cell, 0))

    def absorb(self, stats: Stats, live: Live, transitions: Transition, valid: jax.Array) -> Stats:
        pair = transitions.seen.astype(jnp.int32) * self.spec.num_actions + transitions.action
        slot = pair * math.prod(self.grid.slots) + self.grid.slot(transitions.next_obs)

        def add(table: jax.Array, index: jax.Array, amounts: Scalar) -> jax.Array:
            index = jnp.where(valid, index, len(table)).astype(jnp.uint32)
            return table.at[index].add(amounts, mode="drop")

        # One digit is precise to 10^-6, far inside any radius.
        powers = [transitions.reward, transitions.reward**2][: 1 + self.agent.needs_squares]
        terms = side_by_side([jnp.ones_like(pair), *(sums.digits(x)[0] for x in powers)])
        blank = jnp.zeros((stats.visits.size, terms.shape[1]), jnp.int32)
        visits, rewards, *squares = add(blank, pair, terms).T.reshape(-1, *self.pairs)
        return stats._replace(
            visits=stats.visits + visits,
            rewards=stats.rewards.add(rewards),
            squares=stats.squares and stats.squares.add(*squares),
            counts=add(stats.counts.ravel(), slot, 1).reshape(stats.counts.shape),
        )

    def exploit(self, live: Live, stats: Stats, t: jax.Array) -> Live:
        """Plan on the estimate itself, among the actions that were tried.

        A cell seen once may look like a trap. So a cell with N visits also leads, with
        probability 1/(N + 1), to where the learner has spent its time.
        """
        sets = self.confidence_set(stats, t)
        in_cell = sets.visits.sum(axis=1, keepdims=True, dtype=jnp.int32)
        leak = 1 / (in_cell.astype(jnp.float32)[..., None] + 1)
        masses = (1 - leak) * sets.masses + leak * stats.occupancy[None, None]
        rewards = jnp.where((sets.visits > 0) | (in_cell == 0), sets.rewards, -math.inf)
        backup, iterations = tables.backup(masses, rewards), 10 * self.agent.max_sweeps
        return live._replace(
            policy=value_iteration(backup, stats.bias, tol=1e-5, max_iter=iterations).policy
        )

    def _budget_cell(self, live: Live, cell: jax.Array) -> jax.Array:
        return cell
