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
    """What the learner's plans found, as `result.diagnostics` holds it.

    Each of the R recorded steps has the plan of the episode that it is in, which is the stretch
    between two plans. There are S cells, in row-major order, and A actions.

    The confidence sets are compared with the environment's true model at 5 points of each cell in
    one dimension, and otherwise at 3 along each axis, corners included. Only `"certified"` sets
    promise to hold it. `KernelUCRL`, `SCCALPlus`, `PSRL` and the sets `"bernstein"`, `"ucrl3"` and
    `"kl"` have no L1 balls, so their radii are NaN and `uncovered` is −1.

    Attributes:
        start: `[R]` int32, the episode's first step, counted from 1.
        gain: `[R]`, the gain of the optimistic plan, in the environment's units.
        span: `[R]`, the span of the plan's bias, in the environment's units.
        sweeps: `[R]` int32, the iterations that the planner took.
        visits: `[R, S, A]` int32, the visits before the episode.
        reward_radius: `[R, S, A]`, the rewards' confidence radius, with rewards scaled to [0, 1].
        transition_radius: `[R, S, A]`, the transitions' confidence radius, in the L1 norm.
        uncovered: `[R]` int32, how many episodes so far, recorded or not, had confidence sets that
            missed the true model. It is −1 if the environment lacks `masses`.
        pessimistic: `[R]` int32, how many had a gain below the optimal gain ρ* by more than the
            planner's tolerance. It is −1 if ρ* is unknown.
    """

    start: jax.Array
    gain: jax.Array
    span: jax.Array
    sweeps: jax.Array
    visits: jax.Array
    reward_radius: jax.Array
    transition_radius: jax.Array
    uncovered: jax.Array
    pessimistic: jax.Array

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
