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
    """UCRL2 on equal cells, with a histogram of next states.

    This is the learner of Ortner and Ryabko (2012), for problems without a horizon. It plans on the
    best model within its confidence sets. Besides the settings below it has `cells`, `max_span` and
    `max_sweeps` from `CellAgent`, and `action_cells` from `GridAgent`.

    Attributes:
        confidence: the kind of confidence set. The default, `"tight"`, has L1 balls without the
            terms that do not shrink with the visits. `"certified"` keeps those terms, and holds
            with probability 1 − δ. `"paper"` has the published constants. Those two need the
            problem's `smoothness`, and reject a box of actions. `"bernstein"`, `"ucrl3"` and `"kl"`
            are the sets of UCRL2B, UCRL3 and KL-UCRL, and cannot go with `radius` or `estimator`.
            Static.
        scale: multiplies the radii of both rewards and transitions. Below 1 it voids any guarantee.
            Default 1. Traced.
        delta: δ, the probability with which the confidence sets may fail, in (0, 1). Default 0.05.
            Traced.
        doubling: whether to use the doubling trick, for a run of unknown length. `cells` is then
            the finest partition, in powers of two, which by default has at most 512 cells. Default
            False. Static.
        radius: your own function `radius(context)`, which gets a `Context` and returns
            `(reward_radius, transition_radius)`, each `[S, A]` or one number. It overrides the
            radius from `estimator`. The learner then applies `scale`, and treats a pair that was
            never played as unknown. A negative radius fails the run with `Status.BAD_PLAN`. Default
            None. The arguments of a `jax.tree_util.Partial` are traced.
        estimator: your own function `estimator(counts, context)`, which returns
            `(masses, transition_radius)`. `counts` is `[S, A, *bins]`, of next states, and this
            learner has one bin for each cell. `masses` is `[S, A, S]` and may be signed: the
            learner clips and renormalises it, and widens the radius to match. A row whose sum is
            off by more than ½ fails the run. Default None. It is traced as `radius` is.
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
