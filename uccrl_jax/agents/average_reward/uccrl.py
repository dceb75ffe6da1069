"""UCCRL (Ortner and Ryabko, 2012)."""

import chex
import jax
import jax.numpy as jnp

from uccrl_jax.agents.average_reward.base import planning_tolerance
from uccrl_jax.agents.average_reward.doubling import DoublingAgent
from uccrl_jax.agents.average_reward.optimism import Estimate, Estimated
from uccrl_jax.core import fields
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation import intervals, radii
from uccrl_jax.planning.extended import interval_backup
from uccrl_jax.planning.kl import kl_backup
from uccrl_jax.planning.supports import Supports
from uccrl_jax.planning.value_iteration import Backup, value_iteration

_OTHER_SETS = ("bernstein", "ucrl3", "kl")


class UCCRL(DoublingAgent, kw_only=True):
    """UCRL2 on cells, with a histogram of next states.

    Attributes:
        cells: per axis; one count, or one for each. By default T^(1/(2d+2α)).
        confidence: "tight", "certified" or "paper", which are L1 balls; or the sets of UCRL2B,
            UCRL3 or KL-UCRL, as "bernstein", "ucrl3" or "kl".
        scale: multiplies both radii. Below 1 it voids the guarantee.
        delta: the probability with which the confidence sets may fail.
        max_span: H, with rewards scaled to [0, 1]. By default what the environment declares,
            or else max(1, ½·ln t).
        max_sweeps: the most iterations of the planner, in one plan.
        doubling: use the doubling trick, for a run of unknown length. `cells` is then the finest.
        radius: your own `radius(context) -> (reward_radius, transition_radius)`.
        estimator: your own `estimator(counts, context) -> (masses, transition_radius)`.
    """

    confidence: str = fields.choice(default="tight", among=(*radii.MODES, *_OTHER_SETS))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.confidence in _OTHER_SETS and (self.radius or self.estimator):
            raise ValueError(
                f"radius and estimator give L1 balls, which confidence={self.confidence!r} lacks"
            )

    @property
    def needs_squares(self) -> bool:
        return self.confidence in ("bernstein", "ucrl3")

    def init_model(self, spec: Spec) -> Estimate | None:
        return None if self.confidence in _OTHER_SETS else super().init_model(spec)

    def backup(self, spec: Spec, stats: Estimated, t: jax.Array, key: chex.PRNGKey) -> Backup:
        match self.confidence:
            case "bernstein":
                return interval_backup(*intervals.bernstein(stats, self.delta, self.scale))
            case "ucrl3":
                return self._ucrl3_backup(stats, t)
            case "kl":
                rewards, radius = intervals.kl(stats, t, self.delta, self.scale)
                return kl_backup(rewards, stats.histogram, radius)
        return super().backup(spec, stats, t, key)

    def _ucrl3_backup(self, stats: Estimated, t: jax.Array) -> Backup:
        def solve(backup: Backup, start: jax.Array) -> jax.Array:
            tol, span = planning_tolerance(t), self.span_bound(t)
            return value_iteration(
                backup, start, tol=tol, max_iter=self.max_sweeps, max_span=span
            ).bias

        is_seen = stats.histogram > 0
        slack = 10 * is_seen.sum(axis=-1, dtype=jnp.float32) / stats.samples.max() ** (2 / 3)
        sets = Supports(*intervals.ucrl3(stats, self.delta, self.scale), is_seen, slack)
        return sets.settled(solve, stats.bias)
