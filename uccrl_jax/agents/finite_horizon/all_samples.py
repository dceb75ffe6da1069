"""Kernel-UCBVI as it is analysed: a model for each stage, on every sample, with interpolation.

At each sample, Q̃ = r̂ + P̂V + bonus. Elsewhere Q(x, a) = min_i [Q̃_i + L_h·dist(x, x_i)] over the
samples of action a: the highest L_h-Lipschitz function under them. On a grid of actions, the
distance is between pairs of a state and an action, and every sample counts.
"""

import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.agents.base import Transition
from uccrl_jax.agents.finite_horizon.base import horizon_of, priorities
from uccrl_jax.agents.grid_agent import GridAgent
from uccrl_jax.agents.learned import Learned, in_reward_units
from uccrl_jax.agents.planning_agent import PlanningAgent, PlanSummary
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.similarity import Similarity
from uccrl_jax.planning.dynamic_programming import backward_induction
from uccrl_jax.planning.value_iteration import greedy

MAX_WORK = 20 * 2000**3
"""H·K³, which is what a run of K episodes costs."""


def check_size(episodes: int, spec: Spec) -> None:
    limit = int((MAX_WORK / (spec.horizon or 1)) ** (1 / 3) + 1e-6)
    if episodes > limit:
        raise ValueError(
            f'form="theory" costs H·K³, and at this horizon is limited to K = {limit:,} episodes, '
            f'not {episodes:,}: use form="representatives"'
        )


class Samples(NamedTuple):
    seen: jax.Array  # [H, K, d]
    action: jax.Array  # [H, K] int32
    reward: jax.Array  # [H, K]
    next_obs: jax.Array  # [H, K, d]


class Memory(NamedTuple):
    taken: jax.Array  # [] int32, steps
    planned: jax.Array  # [] int32, `taken` at the last plan
    samples: Samples
    q: jax.Array  # [H, K], Q̃ at the samples that the last plan had, and ∞ at the rest
    optimism: jax.Array  # [], 1 or 0


class AllSamples(PlanningAgent[Memory, None], GridAgent[Memory], kw_only=True):
    """The learner behind `KernelUCBVI(form="theory")`, with room for K `episodes`."""

    draws_only_for_ties = True

    episodes: int = static()
    similarity: Similarity
    actions_apart: jax.Array | None  # [A, A] on a grid, in bandwidths
    scale: Scalar
    beta: Scalar
    forgetting: Scalar | None
    reward_lipschitz: Scalar
    transition_lipschitz: Scalar

    def init(self, spec: Spec, key: chex.PRNGKey) -> Memory:
        shape = horizon_of(spec), self.episodes
        numbers, states = jnp.zeros(shape, jnp.float32), jnp.zeros((*shape, spec.dim), jnp.float32)
        samples = Samples(states, numbers.astype(jnp.int32), numbers, states)
        return Memory(jnp.int32(0), jnp.int32(-1), samples, numbers + math.inf, jnp.float32(1))

    def perceive(self, spec: Spec, memory: Memory, obs: jax.Array) -> jax.Array:
        return spec.states.rescale(obs)

    def most_episodes_per_plan(self, spec: Spec) -> int:
        return 1

    def due(self, spec: Spec, memory: Memory, obs: jax.Array, t: jax.Array) -> jax.Array:
        return (memory.taken % horizon_of(spec) == 0) & (memory.planned != memory.taken)

    def out_of_room(self, spec: Spec, memory: Memory) -> jax.Array:
        return memory.taken > memory.q.size

    def plan(
        self, spec: Spec, memory: Memory, stats: None, t: jax.Array, key: chex.PRNGKey
    ) -> tuple[Memory, None, PlanSummary]:
        memory = memory._replace(planned=memory.taken, q=self._induction(spec, memory))
        return memory, None, PlanSummary.exact(memory.q.min())

    def flush(self, spec: Spec, memory: Memory) -> Memory:
        return memory

    def act(
        self, spec: Spec, memory: Memory, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        stage = t % horizon_of(spec)
        q = self._interpolate(spec, memory, memory.q[stage], stage, obs)
        return greedy(q, priorities(spec, key))

    def update(self, spec: Spec, memory: Memory, transition: Transition) -> Memory:
        episode, stage = jnp.divmod(memory.taken, horizon_of(spec))
        sample = Samples(*(getattr(transition, name) for name in Samples._fields))
        samples = jax.tree.map(
            lambda all_, x: all_.at[stage, episode].set(x, mode="drop"), memory.samples, sample
        )
        return memory._replace(taken=memory.taken + 1, samples=samples)

    def exploit(self, spec: Spec, memory: Memory, stats: None, t: jax.Array) -> Memory:
        memory = memory._replace(optimism=jnp.float32(0))
        return memory._replace(q=self._induction(spec, memory))

    def _learned(self, spec: Spec, memory: Memory, stats: object, t: jax.Array) -> Learned:
        """Each stage has its own places: the states that it was seen in."""
        at_samples, (horizon, room) = self._induction(spec, memory), memory.q.shape
        in_use = (jnp.arange(room, dtype=jnp.int32) < memory.taken // horizon)[:, None]

        def one(stage: jax.Array) -> tuple[jax.Array, jax.Array]:
            x, left = memory.samples.seen[stage], (horizon - stage).astype(jnp.float32)
            q = self._interpolate(spec, memory, at_samples[stage], stage, x)
            found = jax.vmap(spec.from_unit)(x), in_reward_units(spec, q, left)
            return jax.tree.map(lambda table: jnp.where(in_use, table, math.nan), found)

        centres, q = lax.map(one, jnp.arange(horizon, dtype=jnp.int32))
        return Learned(centres=centres, values=q.max(axis=2), q=q)

    def _induction(self, spec: Spec, memory: Memory) -> jax.Array:
        horizon, room = memory.q.shape
        age = memory.taken // horizon - 1 - jnp.arange(room, dtype=jnp.int32)
        decay = 1.0 if self.forgetting is None else self.forgetting
        counts_for = jnp.where(age >= 0, decay ** age.astype(jnp.float32), 0)

        def backup(later: jax.Array, stage: jax.Array) -> tuple[jax.Array, jax.Array]:
            x, action, reward, following = jax.tree.map(
                lambda column: column[stage], memory.samples
            )
            ahead = self._interpolate(
                spec, memory, later, jnp.minimum(stage + 1, horizon - 1), following
            ).max(axis=-1)
            distances = self._with_actions(self.similarity.distances(x, x), action, action)
            weights = self.similarity.weights(distances) * counts_for[None]
            if self.actions_apart is None:
                weights = jnp.where(action[:, None] == action[None], weights, 0)
            c = self.beta + weights.sum(axis=1)
            targets = reward + jnp.where(stage + 1 < horizon, ahead, 0)
            bonus = (
                horizon / jnp.sqrt(c)
                + self.beta * horizon / c
                + self._slope(spec, 0) * self.similarity.bandwidth
            )
            q = (weights * targets[None]).sum(axis=1) / c + memory.optimism * self.scale * bonus
            q = jnp.where(age >= 0, q, math.inf)
            return q, q

        return backward_induction(backup, jnp.full(room, math.inf, jnp.float32), horizon)

    def _interpolate(
        self, spec: Spec, memory: Memory, q: jax.Array, stage: jax.Array, x: jax.Array
    ) -> jax.Array:
        """Q_h [..., A] at x [..., d], capped at H − h + 1.

        Without optimism it is the lowest Lipschitz function over the samples, and at least 0.
        """
        slope = self._slope(spec, stage)
        distances = self.similarity.distances(x, memory.samples.seen[stage])
        slack = slope * distances
        q, most = jnp.broadcast_to(q, slack.shape), (horizon_of(spec) - stage).astype(jnp.float32)

        def of(action: int) -> jax.Array:
            own = jnp.broadcast_to(memory.samples.action[stage] == action, q.shape) & (
                q != math.inf
            )
            return bound(own, slack)

        def on_grid(action: jax.Array) -> jax.Array:
            apart = self._with_actions(distances, action, memory.samples.action[stage])
            return bound(q != math.inf, slope * apart)

        def bound(own: jax.Array, slack: jax.Array) -> jax.Array:
            upper = jnp.minimum(jnp.where(own, q + slack, math.inf).min(axis=-1), most)
            return jnp.where(
                memory.optimism > 0, upper, jnp.where(own, q - slack, 0).max(axis=-1, initial=0)
            )

        if self.actions_apart is None:
            return jnp.stack([of(action) for action in range(spec.num_actions)], axis=-1)
        return jnp.moveaxis(lax.map(on_grid, jnp.arange(spec.num_actions, dtype=jnp.int32)), 0, -1)

    def _with_actions(self, distances: jax.Array, ours: jax.Array, theirs: jax.Array) -> jax.Array:
        """Distances [..., K] between states, and on a grid between those with their actions."""
        if self.actions_apart is None:
            return distances
        apart = self.actions_apart[ours][..., theirs] * self.similarity.bandwidth
        return jnp.hypot(distances, jnp.broadcast_to(apart, distances.shape))

    def _slope(self, spec: Spec, stage: int | jax.Array) -> jax.Array:
        """L_h = λ_r·(1 + λ_p + … + λ_p^(H−h))."""
        powers = jnp.arange(horizon_of(spec), dtype=jnp.int32)
        terms = self.transition_lipschitz ** powers.astype(jnp.float32)
        total = self.reward_lipschitz * jnp.where(powers < horizon_of(spec) - stage, terms, 0).sum()
        return jnp.minimum(total, 1e30)  # finite, so that a distance of 0 adds 0
