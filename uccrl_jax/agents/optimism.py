"""Lines 6 to 8 of Algorithm 1: the best model within L1 confidence sets."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from uccrl_jax.agents.cells import CellAgent, CellLearner, Stats
from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.envs.protocol import Spec
from uccrl_jax.estimation import radii
from uccrl_jax.estimation.radii import Context
from uccrl_jax.planning.extended import optimistic_backup
from uccrl_jax.planning.value_iteration import Backup


class OptimisticAgent(CellAgent, kw_only=True):
    """Settings of the confidence sets."""

    confidence: str = static(default="tight")
    scale: Scalar = 1.0
    delta: Scalar = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            confidence=checks.choice("confidence", self.confidence, radii.MODES),
            scale=checks.number("scale", self.scale, "[0, inf)"),
            delta=checks.number("delta", self.delta, "(0, 1)"),
        )

    def _check_constants(self, spec: Spec) -> None:
        if self.confidence != "tight" and spec.smoothness is None:
            raise ValueError(
                f"confidence={self.confidence!r} needs the environment's smoothness: pass "
                'smoothness=(alpha, kappa, L_r, L_s, L_kappa) to make_env, or use "tight"'
            )


class Estimate(NamedTuple):
    """The last plan's estimate, with its radii before scaling."""

    visits: jax.Array  # [S, A] int32, what it was made from
    masses: jax.Array  # [S, A, S], possibly signed
    reward_radius: jax.Array  # [S, A]
    transition_radius: jax.Array  # [S, A]


class ConfidenceSet(NamedTuple):
    rewards: jax.Array  # [S, A]
    reward_radius: jax.Array  # [S, A]
    masses: jax.Array  # [S, A, S]
    transition_radius: jax.Array  # [S, A]


@dataclasses.dataclass(frozen=True)
class OptimisticLearner(CellLearner):
    """UCCRL and UCCRL-KD differ in `estimate` alone."""

    def estimate(self, stats: Stats, context: Context) -> Estimate:
        raise NotImplementedError

    def init_model(self) -> Estimate:
        masses = jnp.zeros((*self.pairs, self.grid.size), jnp.float32)
        radius = jnp.zeros(self.pairs, jnp.float32)
        return Estimate(jnp.zeros(self.pairs, jnp.int32), masses, radius, radius)

    def backup(self, stats: Stats, t: jax.Array, key: jax.Array) -> tuple[Backup, Estimate]:
        context = Context(
            visits=jnp.maximum(stats.visits, 1),
            t=t,
            delta=self.agent.delta,
            smoothness=self.spec.smoothness,
            grid=self.grid,
            confidence=self.agent.confidence,
        )
        estimate = self.estimate(stats, context)
        sets = self.confidence_set(stats.mean_rewards, estimate)
        rewards = jnp.minimum(sets.rewards + sets.reward_radius, 1)
        return optimistic_backup(rewards, sets.masses, sets.transition_radius), estimate

    def confidence_set(self, rewards: jax.Array, estimate: Estimate) -> ConfidenceSet:
        """Scale the radii. Of a pair that was never played, anything is plausible."""
        played, scale = estimate.visits > 0, self.agent.scale
        masses, radius = radii.onto_simplex(estimate.masses, scale * estimate.transition_radius)
        reward_radius = jnp.where(played, scale * estimate.reward_radius, 1)
        return ConfidenceSet(rewards, reward_radius, masses, jnp.where(played, radius, 2))
