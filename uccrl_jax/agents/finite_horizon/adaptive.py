"""What AdaQL and AdaMB share: a tree of cubes over states and actions at each stage."""

import math
from collections.abc import Sequence
from typing import Generic, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.base import Agent, Memory, Transition, scale_note
from uccrl_jax.agents.finite_horizon.base import horizon_of, most_return, stage_at
from uccrl_jax.agents.learned import Learned, Partition, cell_centres, in_reward_units
from uccrl_jax.core import checks, fields
from uccrl_jax.core.compiler.arrays import largest
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.random import uniforms
from uccrl_jax.envs.actions import BoxActions
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.dyadic import Leaves, Trees, last_true, most_leaves

MAX_AXES = 8
MAX_EPISODES = 2**24
"""Counts are float32, which holds whole numbers up to here."""

MAX_LEAVES = 2**16
"""The most leaves of one stage. Every step searches them all."""

_LEAST = np.finfo(np.float32).min


class AdaptiveAgent(Agent[Memory], Generic[Memory], kw_only=True):
    """Plays the leaf of greatest Q among those that hold the state, at a uniform point of it.

    Finite actions have a tree each, over the states alone.
    """

    is_episodic = True
    compiles_whole = True

    scale: Scalar = fields.number(default=1.0, within="[0, inf)")
    max_episodes: int | None = fields.integer(default=None, high=MAX_EPISODES)
    as_published: bool = fields.flag()

    def trees(self, memory: Memory) -> Trees:
        """Return the part of the memory that holds the leaves."""
        raise NotImplementedError

    def act(
        self, spec: Spec, memory: Memory, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        trees, stage = self.trees(memory), stage_at(spec, t)
        leaves = trees.leaves(stage)
        index = self._best(leaves, leaves.hold(obs, self.as_published))
        leaf = trees.read(stage, lambda: trees.leaf(stage, index))
        return _action(spec, leaf, uniforms(key, trees.axes - spec.dim))

    def greedy(
        self, spec: Spec, memory: Memory, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        """The centre of the leaf that is best without its own bonus, among those with visits."""
        trees, stage = self.trees(memory), stage_at(spec, t)
        leaves = trees.leaves(stage)
        plain = leaves._replace(
            q=jnp.where(leaves.visits > 0, leaves.q - self._bonus(leaves), _LEAST)
        )
        leaf = trees.leaf(stage, self._best(plain, leaves.hold(obs, self.as_published)))
        return _action(spec, leaf, [0.5] * (trees.axes - spec.dim))

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        name, axes = type(self).__name__, _axes(spec)
        if axes > MAX_AXES:
            raise ValueError(
                f"{name} would halve {axes} axes of states and actions at each split, but takes "
                f"at most {MAX_AXES}: observe fewer"
            )
        episodes = self.max_episodes or -(-total_steps // horizon_of(spec))
        agent = self._replace(max_episodes=episodes)
        if episodes > MAX_EPISODES or agent._capacity(spec) > MAX_LEAVES:
            raise ValueError(
                f"{name} may need {agent._capacity(spec):,} leaves a stage for {episodes:,} "
                f"episodes on {axes} axes, but takes at most {MAX_LEAVES:,} leaves and "
                f"{MAX_EPISODES:,} episodes: lower max_episodes, past which splitting may stop"
            )
        checks.memory(
            4 * horizon_of(spec) * agent._capacity(spec) * agent._numbers_in_a_leaf(spec),
            f"{name} with {episodes:,} episodes of {spec.horizon:,} steps",
            "lower max_episodes",
        )
        return agent

    @property
    def needs_total_steps(self) -> bool:
        return self.max_episodes is None

    def out_of_room(self, spec: Spec, memory: Memory) -> jax.Array:
        """A leaf that is still due to split has found no room."""
        return self.trees(memory).every_leaf().is_due_to_split.any()

    def notes(self) -> list[str]:
        return ["as published"] * self.as_published + scale_note("bonus", self.scale)

    def _learned(self, spec: Spec, memory: Memory, stats: object, t: jax.Array) -> Learned:
        trees, grid = self.trees(memory), spec.grid(2 ** (10 // spec.dim))
        stages = jnp.arange(horizon_of(spec), dtype=jnp.uint32)
        left = (horizon_of(spec) - stages[:, None]).astype(jnp.float32)
        states = jax.vmap(spec.states.rescale)(cell_centres(spec, grid))
        values = jax.lax.map(lambda stage: self._values(spec, trees, stage, states.T), stages)

        leaves = trees.every_leaf()

        def corner(share: float) -> jax.Array:
            def one(leaf: Leaves) -> jax.Array:
                state = jnp.stack(leaf.corner[: spec.dim]) + share * leaf.width
                action = _action(spec, leaf, [share] * (trees.axes - spec.dim))
                point = jnp.append(spec.states.from_unit(state), action.astype(jnp.float32))
                return jnp.where(leaf.width > 0, point, math.nan)

            return jax.vmap(jax.vmap(one))(leaves)

        q = jnp.where(leaves.width > 0, in_reward_units(spec, leaves.q, left), math.nan)
        partition = Partition(corner(0), corner(1), q, leaves.visits.astype(jnp.int32))
        known = Learned.on_grid(spec, grid, values=in_reward_units(spec, values, left))
        return known._replace(leaves=partition)

    def _first_trees(self, spec: Spec) -> Trees:
        corners = np.zeros((1, _axes(spec)))
        if not isinstance(spec.actions, BoxActions):
            corners = np.c_[corners.repeat(_roots(spec), axis=0), np.arange(_roots(spec))]
        first = self._most(spec, jnp.arange(horizon_of(spec)))
        return Trees.of_roots(first, corners, _axes(spec), self._capacity(spec))

    def _played(self, spec: Spec, leaves: Leaves, step: Transition) -> jax.Array:
        """The index of the leaf that holds a step, which need not be one that `act` chose."""
        holds = leaves.hold(step.seen, self.as_published)
        if isinstance(spec.actions, BoxActions):
            action = jnp.clip(spec.actions.box.rescale(step.action), 0, 1)
            holds &= leaves.hold(action, first_axis=spec.dim)
        else:
            holds &= leaves.corner[-1] == step.action.astype(jnp.float32)
        return self._best(leaves, holds) if self.as_published else last_true(holds)

    def _best(self, leaves: Leaves, among: jax.Array) -> jax.Array:
        q = jnp.where(among, leaves.q, -math.inf)
        is_best = q == largest(q)
        if self.as_published:
            earliness = jnp.where(is_best, -leaves.order, -math.inf)
            is_best = earliness == largest(earliness)
        return last_true(is_best)

    def _values(self, spec: Spec, trees: Trees, stage: jax.Array, states: jax.Array) -> jax.Array:
        """V at a scaled state [d], or at several [d, M]."""
        leaves = trees.leaves(jnp.minimum(stage, horizon_of(spec) - 1))
        if states.ndim > 1:
            leaves, states = jax.tree.map(lambda x: x[:, None], leaves), states[:, None]
        best = largest(jnp.where(leaves.hold(states, self.as_published), leaves.q, -math.inf))
        return self._capped(spec, stage, best)

    def _capped(self, spec: Spec, stage: jax.Array, best: jax.Array) -> jax.Array:
        """V, from the greatest Q. It is 0 at stage H."""
        return jnp.where(stage < horizon_of(spec), jnp.minimum(best, self._most(spec, stage)), 0)

    def _bonus(self, leaves: Leaves) -> jax.Array:
        return jnp.divide(self.scale, jnp.sqrt(jnp.maximum(leaves.visits, 1)))

    def _most(self, spec: Spec, stage: jax.Array) -> jax.Array:
        return most_return(spec, stage, self.as_published)

    def _capacity(self, spec: Spec) -> int:
        return most_leaves(self.max_episodes or 1, _axes(spec), _roots(spec))

    def _numbers_in_a_leaf(self, spec: Spec) -> int:
        return len(Leaves._fields) + _axes(spec)


def _axes(spec: Spec) -> int:
    """The number of axes that a split halves: the states', and those of a box of actions."""
    return spec.dim + (len(spec.actions.box.low) if isinstance(spec.actions, BoxActions) else 0)


def _roots(spec: Spec) -> int:
    return 1 if isinstance(spec.actions, BoxActions) else spec.actions.count


def _action(spec: Spec, leaf: Leaves, shares: Sequence[Scalar]) -> jax.Array:
    """The action that lies so far along each axis of a leaf's side."""
    if not isinstance(spec.actions, BoxActions):
        return leaf.corner[-1].astype(jnp.int32)
    point = [
        x + share * leaf.width for x, share in zip(leaf.corner[spec.dim :], shares, strict=True)
    ]
    return spec.actions.box.from_unit(jnp.stack(point))
