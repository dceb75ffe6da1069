"""Optimistic Q-learning (Wei, Jafarnia-Jahromi, Luo, Sharma and Jain, 2020), on cells."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.agents import q_tables
from uccrl_jax.agents.base import Transition, scale_note
from uccrl_jax.agents.cells import default_cells, resolve_cells
from uccrl_jax.agents.grid_agent import GridAgent
from uccrl_jax.agents.learned import Learned, in_reward_units
from uccrl_jax.core import checks, fields, theory
from uccrl_jax.core.compiler.arrays import at
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.core.sums import Compensated
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import describe_cells


class Entry(NamedTuple):
    """A pair's entry in the table. Values are counted from H, so that float32 resolves them."""

    q: jax.Array  # Q − H
    lost: jax.Array  # what rounding has left out of `q`
    least: jax.Array  # Q̂ − H: the least that Q has been
    visits: jax.Array  # int32


def _entries(words: jax.Array) -> Entry:
    return Entry(*q_tables.unpacked(words))


class OptimisticQ(GridAgent[jax.Array], kw_only=True):
    """Model-free Q-learning with a bonus, on cells, for problems without a horizon.

    This is the learner of Wei, Jafarnia-Jahromi, Luo, Sharma and Jain (2020), in which a discounted
    value stands in for the average reward. It plays the action of highest Q̂, which is the least
    that Q has been. It also has `action_cells` from `GridAgent`.

    Attributes:
        cells: the number of cells along each axis, as in `CellAgent`. Default T^(1/(2d+2)), for T
            steps and d continuous axes. Static.
        discount: γ, in (0, 1). Q starts at H = γ/(1 − γ). Default 0.99, as in the authors' code.
            Traced.
        scale: c in the bonus c·√(H/n) of a pair's n-th visit. Default 1, as in the authors' code.
            Traced.
    """

    is_episodic = False
    tuning_grid: ClassVar = {"discount": (0.99, 0.9), "scale": (1, 0.25, 0.05, 0.01, 0.001)}

    cells: int | Sequence[int] | None = static(default=None, check=checks.per_axis)
    discount: Scalar = fields.number(default=0.99, within="(0, 1)")
    scale: Scalar = fields.number(default=1.0, within="[0, inf)")

    def init(self, spec: Spec, key: chex.PRNGKey) -> jax.Array:
        return jnp.zeros((spec.grid(self.cells or 1).size, spec.num_actions, 4), jnp.int32)

    def perceive(self, spec: Spec, memory: jax.Array, obs: jax.Array) -> jax.Array:
        return self._cell(spec, spec.states.to_unit(obs))

    def act(
        self, spec: Spec, memory: jax.Array, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        return _entries(at(memory, obs)).least.argmax()

    def update(self, spec: Spec, memory: jax.Array, transition: Transition) -> jax.Array:
        pair = transition.seen, transition.action.astype(jnp.uint32), jnp.uint32(0)
        old, horizon = _entries(lax.dynamic_slice(memory, pair, (1, 1, 4))[0, 0]), self._horizon
        n = (old.visits + 1).astype(jnp.float32)
        ahead = _entries(at(memory, self._cell(spec, transition.next_obs))).least.max()
        target = transition.reward + self.discount * (ahead - 1) + self._bonus(n)  # γH − H = −γ
        rate = (horizon + 1) / (horizon + n)
        q, lost = Compensated(old.q, old.lost).add(rate * (target - old.q))
        new = q_tables.packed(q, lost, jnp.minimum(old.least, q), old.visits + 1)
        return lax.dynamic_update_slice(memory, new[None, None], pair)

    def greedy(
        self, spec: Spec, memory: jax.Array, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        q, _, _, visits = _entries(at(memory, obs))
        return q_tables.best_without_bonus(q, visits, self._bonus)

    def tables(self, memory: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Return Q, Q̂ and the visits, each `[S, A]`, with rewards scaled to [0, 1].

        Call it on the resolved learner, as in `state.agent.tables(state.memory)`.
        """
        q, _, least, visits = _entries(memory)
        return q + self._horizon, least + self._horizon, visits

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        default = default_cells(_cells_for, spec, total_steps)
        cells = resolve_cells(self.cells, spec, default)
        size = 4 * len(Entry._fields) * spec.grid(cells).size * spec.num_actions
        checks.memory(size, f"cells={cells} with {spec.num_actions} actions", "lower cells")
        return self._replace(cells=cells)

    @property
    def needs_total_steps(self) -> bool:
        return self.cells is None

    def notes(self) -> list[str]:
        return [
            f"γ = {self.discount!s}",
            *scale_note("bonus", self.scale),
            describe_cells(self.cells),
        ]

    def panels(self, spec: Spec, memory: jax.Array) -> dict[str, jax.Array]:
        return {"Visits": _entries(memory).visits.sum(axis=1).reshape(spec.cells(self.cells or 1))}

    def _learned(self, spec: Spec, memory: jax.Array, stats: object, t: jax.Array) -> Learned:
        _, least, visits = self.tables(memory)
        q = in_reward_units(spec, least, steps=1 / (1 - self.discount))
        grid = spec.grid(self.cells or 1)
        return Learned.on_grid(spec, grid, visits=visits, values=q.max(axis=1), q=q)

    @property
    def _horizon(self) -> Scalar:
        return self.discount / (1 - self.discount)

    def _bonus(self, visits: jax.Array) -> jax.Array:
        return jnp.sqrt(self._horizon / visits) * self.scale

    def _cell(self, spec: Spec, obs: jax.Array) -> jax.Array:
        return spec.grid(self.cells or 1).cell(obs).astype(jnp.uint32)


def _cells_for(spec: Spec, steps: int, dim: int) -> int:
    return theory.uccrl_cells(steps, alpha=1.0, dim=dim)
