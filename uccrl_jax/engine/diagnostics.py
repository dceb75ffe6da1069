"""Why a run behaved as it did: what each plan found, and whether it was right."""

import dataclasses
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.agents.planning_agent import ConfidenceSet, PlanSummary
from uccrl_jax.engine.learner import Learner
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.base import Env

_ROUNDING = 1e-5


class Diagnostics(NamedTuple):
    """The plan of the current episode, and two counts over all episodes so far."""

    start: jax.Array  # [] int32, the episode's first step
    gain: jax.Array  # [], the optimistic gain, in the environment's units
    span: jax.Array  # [], of the optimistic bias, in those units too
    sweeps: jax.Array  # [] int32
    visits: jax.Array  # [S, A] int32
    reward_radius: jax.Array  # [S, A], with rewards scaled to [0, 1]
    transition_radius: jax.Array  # [S, A]
    uncovered: jax.Array  # [] int32, episodes whose sets missed the truth; -1 if that is unknown
    pessimistic: jax.Array  # [] int32, those with a gain under ρ* − tolerance; -1 if ρ* is unknown

    @classmethod
    def blank(cls, learner: Learner) -> "Diagnostics":
        pairs = learner.partition().size, learner.view.num_actions
        count, number = jnp.int32(0), jnp.float32(0)
        visits, radius = (jnp.zeros(pairs, dtype) for dtype in (jnp.int32, jnp.float32))
        return cls(count, number, number, count, visits, radius, radius, count, count)


@dataclasses.dataclass(frozen=True)
class Auditor:
    """Compares a learner's plans with the environment's own model."""

    learner: Learner
    env: Env
    least_gain: jax.Array  # ρ* less its error, with rewards scaled to [0, 1]

    def after_plan(
        self, last: Diagnostics, stats: object, t: jax.Array, plan: PlanSummary
    ) -> Diagnostics:
        sets = self.learner.confidence_set(stats, t)
        rewards = self.learner.spec.rewards
        height = rewards.high - rewards.low
        gain, span, tolerance, iterations, _ = map(jnp.asarray, plan)
        is_low = gain + tolerance < self.least_gain
        uncovered = jnp.int32(-1)
        if exact_model.has_model(self.env):
            uncovered = last.uncovered + (~self._covers(sets)).astype(jnp.int32)
            uncovered = jnp.where(jnp.isnan(sets.transition_radius).all(), -1, uncovered)
        return Diagnostics(
            start=t + 1,
            gain=rewards.low + height * gain,
            span=height * span,
            sweeps=iterations,
            visits=sets.visits,
            reward_radius=sets.reward_radius,
            transition_radius=sets.transition_radius,
            uncovered=uncovered,
            pessimistic=jnp.where(
                jnp.isnan(self.least_gain), -1, last.pessimistic + is_low.astype(jnp.int32)
            ),
        )

    def _covers(self, sets: ConfidenceSet) -> jax.Array:
        """Whether the sets hold the exact model, on a lattice that includes each cell's corners."""
        spec, grid = self.learner.view, self.learner.partition()
        across = np.linspace(0, 1, 5 if grid.dim == 1 else 3).tolist()
        offsets = [[0.5] if whole else across for whole in spec.discrete or [False] * grid.dim]

        def covers_at(offset: jax.Array) -> jax.Array:
            masses, rewards = exact_model.model_at(self.env, spec, grid, offset)
            pooled = jnp.zeros_like(masses).at[..., sets.stands_for].add(masses)
            near = jnp.abs(rewards - sets.rewards) <= sets.reward_radius + _ROUNDING
            near &= jnp.abs(pooled - sets.masses).sum(axis=-1) <= sets.transition_radius + _ROUNDING
            return near.all()

        lattice = jnp.array(list(itertools.product(*offsets)), jnp.float32)
        return lax.map(covers_at, lattice).all()
