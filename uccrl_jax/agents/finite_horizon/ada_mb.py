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
from uccrl_jax.estimation.dyadic import Leaves, Trees, last_true, most_leaves

_ZERO = np.uint32(0)


class Memory(NamedTuple):
    trees: Trees  # a leaf's `mean` is that of its rewards
    cells: Trees  # the partition of the states that each stage's leaves induce
    counts: jax.Array  # [H, N, M]: where each leaf has led, among the next stage's cells


class AdaMB(AdaptiveAgent[Memory], kw_only=True):
    """Model-based: AdaQL's cubes, each with its mean reward and the law of the next cell.

        Q = r̄ + c/√n + Σ p̂_j·V_{h+1}(j)

    The cells j are those into which the next stage's leaves cut the states. When one splits,
    its children share its counts equally.

    Attributes:
        scale, max_episodes: as for `AdaQL`.
        form: "one-step" backs up the leaf that was played. "full" backs up all after each episode.
        as_published: as for `AdaQL`. Also, Q never rises, and a next state counts for the cell
            with the nearest centre, which may not hold it.
    """

    form: str = fields.choice(default="one-step", among=("one-step", "full"))

    def init(self, spec: Spec, key: chex.PRNGKey) -> Memory:
        trees, zeros = self._planted(spec), jnp.zeros(horizon_of(spec), jnp.float32)
        cells = Trees.planted(zeros, np.zeros((1, spec.dim)), spec.dim, self._most_cells(spec))
        return Memory(trees, cells, jnp.zeros((len(zeros), trees.slots, cells.slots), jnp.float32))

    def trees(self, memory: Memory) -> Trees:
        return memory.trees

    def update(self, spec: Spec, memory: Memory, transition: Transition) -> Memory:
        (trees, cells, counts), stage = memory, stage_at(spec, transition.t)
        index = self._played(spec, trees.leaves(stage), transition)
        entry = stage, index, self._arrival(_next_cells(spec, cells, stage), transition.next_obs)
        counts = lax.dynamic_update_slice(counts, lax.dynamic_slice(counts, entry, (1, 1, 1)) + 1, entry)

        leaf = trees.leaf(stage, index)
        leaf = leaf._replace(visits=leaf.visits + 1).moved(transition.reward, 1 / (leaf.visits + 1))
        if self.form == "one-step":
            leaf = leaf._replace(q=self._backup(spec, memory, stage, leaf, _row(counts, stage, index)))
        memory = _split(Memory(trees.with_leaf(stage, index, leaf), cells, counts), stage, index)
        if self.form == "one-step":
            return memory
        is_last = stage == horizon_of(spec) - 1
        trees = lax.cond(is_last, lambda: self._induction(spec, memory), lambda: memory.trees)
        return memory._replace(trees=trees)

    def notes(self) -> list[str]:
        return ["full"] * (self.form == "full") + super().notes()

    def _arrival(self, cells: Leaves, state: jax.Array) -> jax.Array:
        if not self.as_published:
            return last_true(cells.hold(state))
        distances = abs(cells.centre - state[:, None]).max(axis=0)
        nearness = jnp.where(cells.width > 0, -distances, -math.inf)
        return last_true(nearness == largest(nearness))

    def _backup(
        self, spec: Spec, memory: Memory, stage: jax.Array, leaves: Leaves, counts: jax.Array
    ) -> jax.Array:
        """The new Q of one leaf or of [N], from their counts [..., M]."""
        cells = _next_cells(spec, memory.cells, stage)
        values = self._values(spec, memory.trees, stage + 1, cells.centre)
        values = jnp.broadcast_to(jnp.where(cells.width > 0, values, 0), counts.shape)
        q = leaves.mean + self._bonus(leaves) + (counts * values).sum(axis=-1) / leaves.visits
        q = jnp.minimum(q, leaves.q) if self.as_published else q
        return jnp.where(leaves.visits > 0, q, leaves.q)

    def _induction(self, spec: Spec, memory: Memory) -> Trees:
        def back_up(trees: Trees, stage: jax.Array) -> tuple[Trees, None]:
            now, counts = memory._replace(trees=trees), at(memory.counts, stage)
            q = self._backup(spec, now, stage, trees.leaves(stage), counts)
            return trees.with_values(stage, q), None

        stages = jnp.arange(horizon_of(spec), dtype=jnp.uint32)
        return lax.scan(back_up, memory.trees, stages, reverse=True)[0]

    def _most_cells(self, spec: Spec) -> int:
        """A cell splits only with a leaf of its own depth, so the bound on leaves holds for it."""
        return most_leaves(self.max_episodes or 1, spec.dim)

    def _numbers_in_a_leaf(self, spec: Spec) -> int:
        return super()._numbers_in_a_leaf(spec) + self._most_cells(spec)


def _next_cells(spec: Spec, cells: Trees, stage: jax.Array) -> Leaves:
    """After the last stage any will do, since all are worth 0."""
    return cells.leaves(jnp.minimum(stage + 1, np.uint32(horizon_of(spec) - 1)))


def _row(counts: jax.Array, stage: jax.Array, index: jax.Array) -> jax.Array:
    return lax.dynamic_slice(counts, (stage, index, _ZERO), (1, 1, counts.shape[2])).ravel()


def _split(memory: Memory, stage: jax.Array, index: jax.Array) -> Memory:
    """Split a leaf if it is ripe, and its side of the states if that is still one cell."""
    trees, cells, counts = memory
    leaf = trees.leaf(stage, index)
    cell = last_true(cells.leaves(stage).hold(jnp.stack(leaf.corner[: cells.axes])))
    is_one_cell = cells.leaf(stage, cell).width == leaf.width
    splits = leaf.is_ripe & trees.has_room(stage) & (cells.has_room(stage) | ~is_one_cell)

    # The next free rows are written whether or not children come to use them.
    copies = jnp.tile(_row(counts, stage, index), (1, 2**trees.axes - 1, 1))
    counts = lax.dynamic_update_slice(counts, copies, (stage, at(trees.used, stage), _ZERO))

    before, children = jnp.maximum(stage, 1) - 1, 2**cells.axes
    is_shared, size = splits & is_one_cell & (stage > 0), (1, trees.slots, 1)
    old, new = (before, _ZERO, cell), (before, _ZERO, at(cells.used, jnp.minimum(before + 1, len(counts) - 1)))
    share = lax.dynamic_slice(counts, old, size) * jnp.where(is_shared, 1 / children, 1.0)
    counts = lax.dynamic_update_slice(counts, share, old)
    shares = jnp.where(is_shared, lax.dynamic_slice(counts, old, size), 0).repeat(children - 1, 2)
    counts = lax.dynamic_update_slice(counts, shares, new)
    return Memory(
        trees.split(stage, index, splits), cells.split(stage, cell, splits & is_one_cell), counts
    )
