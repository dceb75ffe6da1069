"""Optimistic Q-learning with a horizon (Jin, Allen-Zhu, Bubeck and Jordan, 2018), on cells."""

from collections.abc import Sequence
from typing import Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.agents import q_tables
from uccrl_jax.agents.base import Transition, scale_note
from uccrl_jax.agents.cells import resolve_cells
from uccrl_jax.agents.finite_horizon.base import horizon_of, most_return, stage_at
from uccrl_jax.agents.grid_agent import GridAgent, action_axes, net_points
from uccrl_jax.agents.learned import Learned, in_reward_units
from uccrl_jax.core import checks, fields
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.core.random import uniforms
from uccrl_jax.core.sums import Compensated
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import describe_cells


class OptQL(GridAgent[jax.Array], kw_only=True):
    """Model-free optimistic Q-learning on equal cells, for problems with a horizon.

    This is the learner of Jin, Allen-Zhu, Bubeck and Jordan (2018), with the update of `AdaQL` on a
    fixed grid. Ties are broken at random. Below, a run has T steps, states have d continuous axes,
    a box of actions has k axes, and H − h steps of the episode are left.

    Attributes:
        cells: the number of cells along each axis; one count, or one for each axis. A discrete axis
            always has a cell for each state. Default 1 + T^(1/(d+k+2)). Static.
        action_cells: the points along each axis of a box of actions, as in `GridAgent`. The default
            is that of `cells`. Static.
        scale: c in the bonus min(c/√n + (H − h)/n, H − h) of a pair's n-th visit, with rewards
            scaled to [0, 1]. Default 1. Traced.
        as_published: whether to be the ε-net learner of Sinclair, Banerjee and Yu (2019). Its bonus
            is c/√n, and its values start at H and are capped there, and not at H − h. Default
            False. Static.
    """

    is_episodic = True
    draws_only_for_ties = True
    compiles_whole = True

    cells: int | Sequence[int] | None = static(default=None, check=checks.per_axis)
    scale: Scalar = fields.number(default=1.0, within="[0, inf)")
    as_published: bool = fields.flag()

    def init(self, spec: Spec, key: chex.PRNGKey) -> jax.Array:
        """[H, S, A, 3] words: Q, what rounding has left out of it, and the visits."""
        first = most_return(spec, jnp.arange(horizon_of(spec)), self.as_published)
        entries = jax.vmap(lambda q: q_tables.packed(q, jnp.float32(0), jnp.int32(0)))(first)
        shape = len(first), spec.grid(self.cells or 1).size, spec.num_actions, 3
        return jnp.broadcast_to(entries[:, None, None], shape)

    def perceive(self, spec: Spec, memory: jax.Array, obs: jax.Array) -> jax.Array:
        return self._cell(spec, spec.states.to_unit(obs))

    def act(
        self, spec: Spec, memory: jax.Array, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        q, _, _ = _row(memory, stage_at(spec, t), obs)
        ties = jnp.cumsum(q == q.max(), dtype=jnp.int32).astype(jnp.float32)
        return (ties < uniforms(key, 1)[0] * ties[-1]).sum(dtype=jnp.int32)

    def update(self, spec: Spec, memory: jax.Array, transition: Transition) -> jax.Array:
        horizon, stage = horizon_of(spec), stage_at(spec, transition.t)
        entry = stage, transition.seen, transition.action.astype(jnp.uint32), np.uint32(0)
        old, lost, visits = q_tables.unpacked(
            lax.dynamic_slice(memory, entry, (1, 1, 1, 3)).ravel()
        )
        n, following = (visits + 1).astype(jnp.float32), jnp.minimum(stage + 1, horizon - 1)
        best = _row(memory, following, self._cell(spec, transition.next_obs))[0].max()
        ahead = jnp.minimum(best, most_return(spec, following, self.as_published))
        target = transition.reward + jnp.where(stage + 1 < horizon, ahead, 0)
        change = (horizon + 1) / (horizon + n) * (target + self._bonus(spec, stage, n) - old)
        new = q_tables.packed(*Compensated(old, lost).add(change), visits + 1)
        return lax.dynamic_update_slice(memory, new[None, None, None], entry)

    def greedy(
        self, spec: Spec, memory: jax.Array, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        q, _, visits = _row(memory, stage := stage_at(spec, t), obs)
        return q_tables.best_without_bonus(q, visits, lambda n: self._bonus(spec, stage, n))

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        cells = resolve_cells(self.cells, spec, net_points(spec, total_steps, action_axes(spec)))
        checks.memory(
            12 * horizon_of(spec) * spec.grid(cells).size * spec.num_actions,
            f"cells={cells} with {spec.num_actions} actions and {spec.horizon:,} stages",
            "lower cells",
        )
        return self._replace(cells=cells)

    def action_cells_for(self, spec: Spec, steps: int, axes: int) -> int:
        return net_points(spec, steps, axes)

    @property
    def needs_total_steps(self) -> bool:
        return self.cells is None

    def notes(self) -> list[str]:
        published = ["as published"] * self.as_published
        return [describe_cells(self.cells), *published, *scale_note("bonus", self.scale)]

    def _learned(self, spec: Spec, memory: jax.Array, stats: object, t: jax.Array) -> Learned:
        (q, _, visits), stages = q_tables.unpacked(memory), jnp.arange(horizon_of(spec))[:, None]
        values = jnp.minimum(q.max(axis=2), most_return(spec, stages, self.as_published))
        left = most_return(spec, stages)
        return Learned.on_grid(
            spec,
            spec.grid(self.cells or 1),
            visits=visits.sum(axis=0),
            values=in_reward_units(spec, values, left),
            q=in_reward_units(spec, q, left[..., None]),
        )

    def _bonus(self, spec: Spec, stage: jax.Array, visits: jax.Array) -> jax.Array:
        bonus, left = jnp.divide(self.scale, jnp.sqrt(visits)), most_return(spec, stage)
        return bonus if self.as_published else jnp.minimum(bonus + left / visits, left)

    def _cell(self, spec: Spec, obs: jax.Array) -> jax.Array:
        return spec.grid(self.cells or 1).cell(obs).astype(jnp.uint32)


def _row(table: jax.Array, stage: jax.Array, cell: jax.Array) -> tuple[jax.Array, ...]:
    start = stage, cell, np.uint32(0), np.uint32(0)
    return q_tables.unpacked(lax.dynamic_slice(table, start, (1, 1, *table.shape[2:]))[0, 0])
