"""Kernel-UCBVI as it is analysed: a model for each stage, on every sample, with interpolation.

At each sample, Q̃ = r̂ + P̂V + bonus. Elsewhere Q(x, a) = min_i [Q̃_i + L_h·dist(x, x_i)] over the
samples of action a: the highest L_h-Lipschitz function under them.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from uccrl_jax.agents.base import Learner, PlanSummary, Transition
from uccrl_jax.core.random import uniforms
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


class Live(NamedTuple):
    taken: jax.Array  # [] int32, steps
    planned: jax.Array  # [] int32, `taken` at the last plan
    samples: Transition  # [H, K]
    q: jax.Array  # [H, K], Q̃ at the samples that the last plan had, and ∞ at the rest
    optimism: jax.Array  # [], 1 or 0


@dataclasses.dataclass(frozen=True)
class AllSamplesLearner(Learner):
    agent: Any
    spec: Spec
    similarity: Similarity

    @property
    def shape(self) -> tuple[int, int]:
        assert self.spec.horizon is not None
        return self.spec.horizon, self.agent.max_episodes

    def init(self, key: jax.Array) -> tuple[Live, None]:
        numbers, states = (
            jnp.zeros(self.shape, jnp.float32),
            jnp.zeros((*self.shape, self.spec.dim), jnp.float32),
        )
        samples = Transition(states, numbers.astype(jnp.int32), numbers, states)
        return Live(jnp.int32(0), jnp.int32(-1), samples, numbers + math.inf, jnp.float32(1)), None

    def due(self, live: Live, seen: jax.Array, t: jax.Array) -> jax.Array:
        return (live.taken % self.shape[0] == 0) & (live.planned != live.taken)

    def out_of_room(self, live: Live) -> jax.Array:
        return live.taken > math.prod(self.shape)

    def plan(
        self, live: Live, stats: None, t: jax.Array, key: jax.Array
    ) -> tuple[Live, None, PlanSummary]:
        live = live._replace(planned=live.taken, q=self._induction(live))
        return live, None, PlanSummary.exact(live.q.min())

    def act(self, live: Live, seen: jax.Array, t: jax.Array, key: jax.Array) -> jax.Array:
        stage = t % self.shape[0]
        q = self._interpolate(live, live.q[stage], stage, seen)
        return greedy(q, jnp.stack(uniforms(key, len(q))))

    def track(self, live: Live, transition: Transition) -> Live:
        episode, stage = jnp.divmod(live.taken, self.shape[0])
        samples = jax.tree.map(
            lambda all_, x: all_.at[stage, episode].set(x, mode="drop"), live.samples, transition
        )
        return live._replace(taken=live.taken + 1, samples=samples)

    def exploit(self, live: Live, stats: None, t: jax.Array) -> Live:
        live = live._replace(optimism=jnp.float32(0))
        return live._replace(q=self._induction(live))

    def _induction(self, live: Live) -> jax.Array:
        (horizon, room), agent = self.shape, self.agent
        age = live.taken // horizon - 1 - jnp.arange(room, dtype=jnp.int32)
        memory = 1.0 if agent.forgetting is None else agent.forgetting
        counts_for = jnp.where(age >= 0, memory ** age.astype(jnp.float32), 0)

        def backup(later: jax.Array, stage: jax.Array) -> tuple[jax.Array, jax.Array]:
            x, action, reward, following = jax.tree.map(lambda column: column[stage], live.samples)
            ahead = self._interpolate(
                live, later, jnp.minimum(stage + 1, horizon - 1), following
            ).max(axis=-1)
            weights = self.similarity.weights(self.similarity.distances(x, x)) * counts_for[None]
            weights = jnp.where(action[:, None] == action[None], weights, 0)
            c = agent.beta + weights.sum(axis=1)
            targets = reward + jnp.where(stage + 1 < horizon, ahead, 0)
            bonus = (
                horizon / jnp.sqrt(c) + agent.beta * horizon / c + self._slope(0) * agent.bandwidth
            )
            q = (weights * targets[None]).sum(axis=1) / c + live.optimism * agent.scale * bonus
            q = jnp.where(age >= 0, q, math.inf)
            return q, q

        return backward_induction(backup, jnp.full(room, math.inf, jnp.float32), horizon)

    def _interpolate(self, live: Live, q: jax.Array, stage: jax.Array, x: jax.Array) -> jax.Array:
        """Q_h [..., A] at x [..., d], capped at H − h + 1.

        Without optimism it is the lowest Lipschitz function over the samples, and at least 0.
        """
        slack = self._slope(stage) * self.similarity.distances(x, live.samples.seen[stage])
        q, most = jnp.broadcast_to(q, slack.shape), (self.shape[0] - stage).astype(jnp.float32)

        def of(action: int) -> jax.Array:
            own = jnp.broadcast_to(live.samples.action[stage] == action, q.shape) & (q != math.inf)
            upper = jnp.minimum(jnp.where(own, q + slack, math.inf).min(axis=-1), most)
            return jnp.where(
                live.optimism > 0, upper, jnp.where(own, q - slack, 0).max(axis=-1, initial=0)
            )

        return jnp.stack([of(action) for action in range(self.spec.num_actions)], axis=-1)

    def _slope(self, stage: Any) -> jax.Array:
        """L_h = λ_r·(1 + λ_p + … + λ_p^(H−h))."""
        powers = jnp.arange(self.shape[0], dtype=jnp.int32)
        terms = self.agent.transition_lipschitz ** powers.astype(jnp.float32)
        total = (
            self.agent.reward_lipschitz * jnp.where(powers < self.shape[0] - stage, terms, 0).sum()
        )
        return jnp.minimum(total, 1e30)  # finite, so that a distance of 0 adds 0
