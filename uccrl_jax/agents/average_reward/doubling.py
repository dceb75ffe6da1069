"""The doubling trick of the paper's Remark 2, for a run of unknown length.

Phase i lasts 2^i steps. It has the cells for that length, rounded to a power of two, and
δ_i = 6δ/(π²i²). Counts are kept on the finest partition and pooled, so no phase forgets anything:
each partition's confidence sets hold at all times, and so from the very start.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.average_reward.budgets import CellMemory
from uccrl_jax.agents.average_reward.optimism import Estimate, Estimated, OptimisticAgent
from uccrl_jax.agents.cells import default_cells
from uccrl_jax.agents.planning_agent import ConfidenceSet, PlanSummary
from uccrl_jax.core import fields
from uccrl_jax.core.checks import MAX_STEPS
from uccrl_jax.core.compiler.batching import update_where
from uccrl_jax.core.pytree import Tree
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.counts import Stats
from uccrl_jax.estimation.partitions import Grid

PHASES = 31
_LAST_STEPS = np.array([min(2 ** (i + 1) - 3, MAX_STEPS) for i in range(PHASES + 1)], np.int32)
MOST_CELLS = 512
"""The most cells of the default finest partition, since every plan passes over its counts."""


class Phases(NamedTuple):
    learners: list[OptimisticAgent]  # one for each distinct partition, without doubling
    in_phase: np.ndarray  # [PHASES + 1], indices into `learners`


class DoublingAgent(OptimisticAgent, kw_only=True):
    """With `doubling`, it counts on the finest grid, and a copy for each phase's cells plans."""

    phases: Phases | None = fields.derived()

    @property
    def needs_total_steps(self) -> bool:
        return self.cells is None and not self.doubling

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        if not self.doubling:
            return super().resolve(spec, total_steps)
        self._check_guarantee(spec)
        room = int(math.log2(MOST_CELLS / spec.grid(1).size) // len(spec.grid(1).continuous))
        finest = min(self._cells_in(spec, PHASES), 2 ** max(room, 0))
        agent = self._with_cells(spec, finest)._with_span(spec)
        grid = spec.grid(agent.cells or 1)
        if not spec.num_states and any(grid.cells[i].bit_count() > 1 for i in grid.continuous):
            raise ValueError(f"with doubling, cells must be powers of two, got {agent.cells}")
        return agent

    def prepare(self, spec: Spec) -> Self:
        if not self.doubling:
            return self
        finest = self.partition(spec).cells
        partitions = [
            spec.cells([min(self._cells_in(spec, i), m) for m in finest])
            for i in range(1, PHASES + 1)
        ]
        distinct = list(dict.fromkeys(partitions))
        learners: list[OptimisticAgent] = [
            self._replace(cells=cells, doubling=False).prepare(spec) for cells in distinct
        ]
        in_phase = np.array([0, *map(distinct.index, partitions)], np.int32)
        return self._replace(phases=Phases(learners, in_phase))

    def init(self, spec: Spec, key: chex.PRNGKey) -> CellMemory:
        memory = super().init(spec, key)
        if not self.doubling:
            return memory
        return memory._replace(stands_for=memory.policy, last_step=jnp.int32(-1))

    def init_model(self, spec: Spec) -> Estimate | None:
        return None if self.doubling else super().init_model(spec)

    def plan(
        self, spec: Spec, memory: CellMemory, stats: Estimated, t: jax.Array, key: chex.PRNGKey
    ) -> tuple[CellMemory, Estimated, PlanSummary]:
        if not self.doubling:
            return super().plan(spec, memory, stats, t, key)
        last_step = jnp.asarray(_LAST_STEPS)[_phase(t)]

        def plan(
            coarse: OptimisticAgent, pooled: Estimated
        ) -> tuple[CellMemory, jax.Array, PlanSummary]:
            found, planned, summary = coarse.plan(spec, memory, pooled, t, key)
            group, first = _groups(self.partition(spec), coarse.partition(spec))
            spread = CellMemory(found.policy[group], found.budget[group], first[group], last_step)
            return spread, planned.bias[group], summary

        spread, bias, summary = self._in_phase(spec, plan, stats, t)
        return spread, stats._replace(bias=bias), summary

    def confidence_set(self, spec: Spec, stats: Estimated, t: jax.Array) -> ConfidenceSet:
        if not self.doubling:
            return super().confidence_set(spec, stats, t)

        def spread(coarse: OptimisticAgent, pooled: Estimated) -> ConfidenceSet:
            group, first = _groups(self.partition(spec), coarse.partition(spec))
            sets = jax.tree.map(lambda x: x[group], coarse.confidence_set(spec, pooled, t))
            masses = jnp.zeros((*stats.visits.shape, len(group)), jnp.float32)
            masses = masses.at[..., first].set(sets.masses)
            return sets._replace(masses=masses, stands_for=first[group])

        return self._in_phase(spec, spread, stats, t)

    def _cells_in(self, spec: Spec, phase: int) -> int:
        return 2 ** round(math.log2(default_cells(self.cells_for, spec, 2**phase)))

    def _in_phase(
        self,
        spec: Spec,
        work: Callable[[OptimisticAgent, Estimated], Tree],
        stats: Estimated,
        t: jax.Array,
    ) -> Tree:
        """Call `work` with the learner of the phase that t is in, and the counts on its grid."""
        assert self.phases is not None, "the learner has been prepared"
        (learners, in_phase), phase = self.phases, _phase(t)
        delta = 6 / math.pi**2 * self.delta / phase.astype(jnp.float32) ** 2

        def call(coarse: OptimisticAgent, _: object = None) -> Tree:
            pooled = _pool(stats, self.partition(spec), coarse.partition(spec))
            return work(
                coarse._replace(delta=delta), pooled._replace(model=coarse.init_model(spec))
            )

        result = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: call(learners[0])))
        current = jnp.asarray(in_phase)[phase]
        for index, coarse in enumerate(learners):
            result = update_where(current == index, functools.partial(call, coarse), result)
        return result


def _pool(stats: Estimated, fine: Grid, coarse: Grid) -> Estimated:
    actions = stats.visits.shape[1]

    def pool(x: jax.Array, slots: tuple[int, ...] = ()) -> jax.Array:
        """Add up neighbouring cells, and neighbouring bins if the coarse grid has fewer."""
        x = x.reshape(*fine.cells, *x.shape[1:])
        wanted = (*coarse.cells, actions, *slots)
        split = [
            size for new, old in zip(wanted, x.shape, strict=True) for size in (new, old // new)
        ]
        pooled = x.reshape(split).sum(tuple(range(1, len(split), 2)), jnp.int32)
        return pooled.reshape(coarse.size, actions, *slots)

    return Stats(
        visits=pool(stats.visits),
        rewards=jax.tree.map(pool, stats.rewards),
        squares=jax.tree.map(pool, stats.squares),
        counts=pool(stats.counts, coarse.slots),
        bias=stats.bias[_groups(fine, coarse)[1]],
        model=None,
    )


def _groups(fine: Grid, coarse: Grid) -> tuple[jax.Array, jax.Array]:
    """[S]: the coarse cell of each fine one. [S']: the first fine cell of each coarse one."""
    axes = zip(np.indices(fine.cells), fine.cells, coarse.cells, strict=True)
    group = np.ravel_multi_index([i * m // count for i, count, m in axes], coarse.cells).ravel()
    first = np.unique(group, return_index=True)[1]
    return jnp.asarray(group, jnp.int32), jnp.asarray(first, jnp.int32)


def _phase(t: jax.Array) -> jax.Array:
    """The phase i ≥ 1 of the step after t others: 2^i ≤ t + 2 < 2^(i+1)."""
    return (t > _LAST_STEPS).sum(dtype=jnp.int32)
