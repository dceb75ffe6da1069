"""Adaptive model-based learning (Sinclair, Wang, Jain, Banerjee and Yu, 2020)."""

import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.agents.base import Transition
from uccrl_jax.agents.finite_horizon.adaptive import AdaptiveAgent
from uccrl_jax.agents.finite_horizon.base import horizon_of, stage_at
from uccrl_jax.core import fields
from uccrl_jax.core.compiler.arrays import at, largest
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.dyadic import Edit, Leaves, Trees, last_true, most_leaves
from uccrl_jax.estimation.peaks import Peaks


class Memory(NamedTuple):
    trees: Trees  # a leaf's `mean` is that of its rewards
    cells: Trees  # the partition of the states that each stage's leaves induce
    counts: jax.Array  # [H, N, M]: where each leaf has led, among the next stage's cells
    peaks: Peaks  # from which the one-step form has V


class _Changes(NamedTuple):
    leaf: Edit
    cell: Edit
    row: jax.Array  # [1, M], the leaf's counts
    column: jax.Array  # [N, 1], the counts of its cell, or of each child, at the stage before
    peaks: jax.Array


class AdaMB(AdaptiveAgent[Memory], kw_only=True):
    """Model-based learning on an adaptive partition, for problems with a horizon.

    This is the learner of Sinclair, Wang, Jain, Banerjee and Yu (2020). It has the cubes of
    `AdaQL`, and estimates each one's mean reward and the distribution of its next cell. It also has
    `scale` and `max_episodes` as `AdaQL` does.

    Attributes:
        form: `"one-step"`, the default, backs up only the cube that was played. `"full"` backs up
            every cube after each episode, and is several times slower. Static.
        as_published: whether to follow the authors' code, as in `AdaQL`. In addition, Q then never
            rises, so one bad sample can be permanent, and a next state counts for the cell with the
            nearest centre, which may not hold it. Default False. Static.
    """

    form: str = fields.choice(default="one-step", among=("one-step", "full"))

    def init(self, spec: Spec, key: chex.PRNGKey) -> Memory:
        trees, first = self._first_trees(spec), self._most(spec, jnp.arange(horizon_of(spec)))
        cells = Trees.of_roots(first, np.zeros((1, spec.dim)), spec.dim, self._most_cells(spec))
        counts = jnp.zeros((len(first), trees.slots, cells.slots), jnp.float32)
        return Memory(trees, cells, counts, Peaks.of_roots(first, cells.slots))

    def trees(self, memory: Memory) -> Trees:
        return memory.trees

    def update(self, spec: Spec, memory: Memory, transition: Transition) -> Memory:
        (trees, cells, counts, peaks), stage = memory, stage_at(spec, transition.t)
        new = trees.read(stage, lambda: self._learn(spec, memory, transition))
        # Free rows and columns are written whether or not children come to use them.
        before, zero = _shifted(spec, stage, -1), jnp.uint32(0)
        shares = jnp.where(new.cell.used > new.cell.free, new.column, 0)
        for part, start in [
            (new.column, (before, zero, new.cell.slot)),
            (jnp.tile(shares, 2**cells.axes - 1), (before, zero, new.cell.free)),
            (new.row, (stage, new.leaf.slot, zero)),
            (jnp.tile(new.row, (2**trees.axes - 1, 1)), (stage, new.leaf.free, zero)),
        ]:
            counts = lax.dynamic_update_slice(counts, part[None], start)
        trees, cells = trees.edited(stage, new.leaf), cells.edited(stage, new.cell)
        if self.form == "one-step":
            return Memory(trees, cells, counts, peaks.edited(stage, new.peaks))
        memory, is_last = Memory(trees, cells, counts, peaks), stage == horizon_of(spec) - 1
        trees = lax.cond(is_last, lambda: self._induction(spec, memory), lambda: memory.trees)
        return memory._replace(trees=trees)

    def notes(self) -> list[str]:
        return ["full"] * (self.form == "full") + super().notes()

    def _learn(self, spec: Spec, memory: Memory, step: Transition) -> _Changes:
        (trees, cells, counts, peaks), stage = memory, stage_at(spec, step.t)
        index, following = self._played(spec, trees.leaves(stage), step), _shifted(spec, stage, 1)
        arrival = self._arrival(cells.leaves(following), step.next_obs)
        row = lax.dynamic_slice(counts, (stage, index, jnp.uint32(0)), (1, 1, cells.slots))[0]
        row += (lax.iota(jnp.uint32, cells.slots) == arrival).astype(jnp.float32)[None]
        leaf = trees.leaf(stage, index).visited()
        leaf = leaf.moved(step.reward, rate=1 / leaf.visits)
        if self.form == "one-step":
            values = self._capped(spec, stage + 1, peaks.greatest(following))
            leaf = leaf._replace(q=self._backup(leaf, row[0], values))

        place = last_true(cells.leaves(stage).hold(leaf.centre[: spec.dim]))
        cell = cells.leaf(stage, place)
        is_whole = cell.width == leaf.width  # no other leaf has cut these states yet
        splits = leaf.is_due_to_split & trees.has_room(stage) & (cells.has_room(stage) | ~is_whole)
        start = _shifted(spec, stage, -1), jnp.uint32(0), place
        column = lax.dynamic_slice(counts, start, (1, trees.slots, 1))[0]
        return _Changes(
            leaf=trees.edit(stage, index, leaf, splits),
            cell=cells.edit(stage, place, cell, splits & is_whole),
            row=row,
            column=jnp.where(splits & is_whole, column / 2**spec.dim, column),
            peaks=peaks.edit(stage, trees, index, leaf, splits, cells, place),
        )

    def _arrival(self, cells: Leaves, state: jax.Array) -> jax.Array:
        if not self.as_published:
            return last_true(cells.hold(state))
        distances = abs(cells.centre - state[:, None]).max(axis=0)
        nearness = jnp.where(cells.width > 0, -distances, -math.inf)
        return last_true(nearness == largest(nearness))

    def _backup(self, leaves: Leaves, counts: jax.Array, values: jax.Array) -> jax.Array:
        """Q = r̄ + c/√n + Σ p̂_j·V(j), for one leaf or [N], from counts [..., M] and V [M]."""
        totals = jnp.where(counts > 0, counts * jnp.broadcast_to(values, counts.shape), 0)
        q = leaves.mean + self._bonus(leaves) + totals.sum(axis=-1) / jnp.maximum(leaves.visits, 1)
        q = jnp.minimum(q, leaves.q) if self.as_published else q
        return jnp.where(leaves.visits > 0, q, leaves.q)

    def _induction(self, spec: Spec, memory: Memory) -> Trees:
        """The trees with every leaf backed up, from the last stage to the first."""

        def back_up(trees: Trees, stage: jax.Array) -> tuple[Trees, None]:
            centres = memory.cells.leaves(_shifted(spec, stage, 1)).centre
            values = self._values(spec, trees, stage + 1, centres)
            q = self._backup(trees.leaves(stage), at(memory.counts, stage), values)
            return trees.with_values(stage, q), None

        stages = jnp.arange(horizon_of(spec), dtype=jnp.uint32)
        return lax.scan(back_up, memory.trees, stages, reverse=True)[0]

    def _most_cells(self, spec: Spec) -> int:
        """A cell splits only with a leaf of its own depth, so the bound on leaves holds for it."""
        return most_leaves(self.max_episodes or 1, spec.dim)

    def _numbers_in_a_leaf(self, spec: Spec) -> int:
        return super()._numbers_in_a_leaf(spec) + self._most_cells(spec)


def _shifted(spec: Spec, stage: jax.Array, by: int) -> jax.Array:
    """The stage `by` later, cyclically. The last stage counts its next states on the first's cells.

    Those cells then have the value 0.
    """
    return (stage + (horizon_of(spec) + by)) % horizon_of(spec)
