"""The doubling trick of the paper's Remark 2, for an unknown horizon.

Phase i lasts 2^i steps. It has the cells for that horizon, rounded to a power of two, and
δ_i = 6δ/(π²i²). Counts are kept on the finest partition and pooled, so no phase forgets anything:
each partition's confidence sets hold at all times, and so from the very start.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.average_reward.base import CellLearner, Live, Stats
from uccrl_jax.agents.base import ConfidenceSet, PlanSummary
from uccrl_jax.core.checks import MAX_STEPS
from uccrl_jax.core.compiler.arrays import at
from uccrl_jax.core.compiler.batching import update_where
from uccrl_jax.core.pytree import Tree
from uccrl_jax.envs.spec import Spec

PHASES = 31
_LAST_STEPS = np.array([min(2 ** (i + 1) - 3, MAX_STEPS) for i in range(PHASES + 1)], np.int32)
MOST_CELLS = 512
"""By default the finest partition has no more, for every plan passes over its counts."""


class PhasedLive(NamedTuple):
    policy: jax.Array  # [S] int32
    budget: jax.Array  # [S] int32, kept at the cells that stand for others
    stands_for: jax.Array  # [S] int32
    last_step: jax.Array  # [] int32, the value of t at the phase's last step


def finest(agent: Any, spec: Spec) -> int:
    """The default for `cells`: those of the last phase, within `MOST_CELLS`."""
    return min(_cells_in(agent, spec, PHASES), 2 ** int(math.log2(MOST_CELLS) // spec.dim))


def check(agent: Any, spec: Spec) -> None:
    if not spec.num_states and any(m & (m - 1) for m in agent.cells):
        raise ValueError(f"with doubling, cells must be powers of two, got {agent.cells}")


def learner(agent: Any, spec: Spec) -> "DoublingLearner":
    partitions = [
        agent.cells
        if spec.num_states
        else tuple(min(_cells_in(agent, spec, i), m) for m in agent.cells)
        for i in range(1, PHASES + 1)
    ]
    distinct = list(dict.fromkeys(partitions))
    return DoublingLearner(
        agent,
        spec,
        grid=agent.on_grid(spec).grid,
        learners=[agent._replace(cells=cells).on_grid(spec) for cells in distinct],
        in_phase=np.array([0, *map(distinct.index, partitions)], np.int32),
    )


def _cells_in(agent: Any, spec: Spec, phase: int) -> int:
    return 2 ** round(math.log2(agent.cells_for(spec, 2**phase)))


@dataclasses.dataclass(frozen=True)
class DoublingLearner(CellLearner):
    """Counts on the finest grid, and lets the learner of each phase's partition plan."""

    learners: list[CellLearner]
    in_phase: np.ndarray  # [PHASES + 1], indices into `learners`

    def init(self, key: jax.Array) -> tuple[Any, Stats]:
        live, stats = super().init(key)
        return PhasedLive(*live, live.policy, jnp.int32(-1)), stats

    def due(self, live: Any, seen: jax.Array, t: jax.Array) -> jax.Array:
        return super().due(live, seen, t) | (t > live.last_step)

    def _budget_cell(self, live: Any, cell: jax.Array) -> jax.Array:
        return at(live.stands_for, cell).astype(jnp.uint32)

    def plan(
        self, live: Any, stats: Stats, t: jax.Array, key: jax.Array
    ) -> tuple[Any, Stats, PlanSummary]:
        last_step = jnp.asarray(_LAST_STEPS)[_phase(t)]

        def plan(coarse: CellLearner, pooled: Stats) -> tuple[PhasedLive, jax.Array, PlanSummary]:
            (policy, budget), planned, summary = coarse.plan(Live(*live[:2]), pooled, t, key)
            group, first = self._groups(coarse)
            return (
                PhasedLive(policy[group], budget[group], first[group], last_step),
                planned.bias[group],
                summary,
            )

        live, bias, summary = self._in_phase(plan, stats, t)
        return live, stats._replace(bias=bias), summary

    def confidence_set(self, stats: Stats, t: jax.Array) -> ConfidenceSet:
        def spread(coarse: CellLearner, pooled: Stats) -> ConfidenceSet:
            group, first = self._groups(coarse)
            sets = jax.tree.map(lambda x: x[group], coarse.confidence_set(pooled, t))
            masses = (
                jnp.zeros((*self.pairs, self.grid.size), jnp.float32)
                .at[..., first]
                .set(sets.masses)
            )
            return sets._replace(masses=masses, stands_for=first[group])

        return self._in_phase(spread, stats, t)

    def _in_phase(
        self, work: Callable[[CellLearner, Stats], Tree], stats: Stats, t: jax.Array
    ) -> Tree:
        """Call `work` with the learner of the phase that t is in, and the counts on its grid."""
        phase = _phase(t)
        delta = 6 / math.pi**2 * self.agent.delta / phase.astype(jnp.float32) ** 2

        def call(coarse: CellLearner, _: Any = None) -> Tree:
            coarse = dataclasses.replace(coarse, agent=coarse.agent._replace(delta=delta))
            return work(coarse, self._pool(stats, coarse))

        result = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: call(self.learners[0])))
        current = jnp.asarray(self.in_phase)[phase]
        for index, coarse in enumerate(self.learners):
            result = update_where(current == index, functools.partial(call, coarse), result)
        return result

    def _pool(self, stats: Stats, coarse: CellLearner) -> Stats:
        def pool(x: jax.Array, slots: tuple[int, ...] = ()) -> jax.Array:
            """Add up neighbouring cells, and neighbouring bins if the coarse grid has fewer."""
            x = x.reshape(*self.grid.cells, *x.shape[1:])
            wanted = (*coarse.grid.cells, self.spec.num_actions, *slots)
            split = [
                size for new, old in zip(wanted, x.shape, strict=True) for size in (new, old // new)
            ]
            pooled = x.reshape(split).sum(tuple(range(1, len(split), 2)), jnp.int32)
            return pooled.reshape(*coarse.pairs, *slots)

        return Stats(
            visits=pool(stats.visits),
            rewards=jax.tree.map(pool, stats.rewards),
            squares=jax.tree.map(pool, stats.squares),
            counts=pool(stats.counts, coarse.grid.slots),
            bias=stats.bias[self._groups(coarse)[1]],
            model=coarse.init_model(),
        )

    def _groups(self, coarse: CellLearner) -> tuple[jax.Array, jax.Array]:
        """[S]: the coarse cell of each fine one. [S']: the first fine cell of each coarse one."""
        axes = zip(np.indices(self.grid.cells), self.grid.cells, coarse.grid.cells, strict=True)
        group = np.ravel_multi_index(
            [i * m // fine for i, fine, m in axes], coarse.grid.cells
        ).ravel()
        first = np.unique(group, return_index=True)[1]
        return jnp.asarray(group, jnp.int32), jnp.asarray(first, jnp.int32)


def _phase(t: jax.Array) -> jax.Array:
    """The phase i ≥ 1 of the step after t others: 2^i ≤ t + 2 < 2^(i+1)."""
    return (t > _LAST_STEPS).sum(dtype=jnp.int32)
