"""UCCRL (Ortner and Ryabko, 2012)."""

import dataclasses

import jax.numpy as jnp

from uccrl_jax.agents.average_reward.base import CellLearner, Stats
from uccrl_jax.agents.average_reward.bernstein import BernsteinLearner
from uccrl_jax.agents.average_reward.optimism import Estimate, OptimisticAgent, OptimisticLearner
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation import radii
from uccrl_jax.estimation.radii import Context


class UCCRL(OptimisticAgent, kw_only=True):
    """UCRL2 on cells, with a histogram of next states.

    Attributes:
        cells: per axis; one count, or one for each. By default T^(1/(2d+2α)).
        confidence: "tight", "certified" or "paper", which are L1 balls; or "bernstein".
        scale: multiplies both radii. Below 1 it voids the guarantee.
        delta: the probability with which the confidence sets may fail.
        max_span: H, with rewards scaled to [0, 1]. By default what the environment declares,
            or else max(1, ½·ln t).
        max_sweeps: of the planner, in one episode.
        doubling: use the doubling trick, and no horizon. `cells` is then the finest partition.
        radius: your own `radius(context) -> (reward_radius, transition_radius)`.
        estimator: your own `estimator(counts, context) -> (masses, transition_radius)`.
    """

    modes = (*radii.MODES, "bernstein")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.confidence == "bernstein" and (self.radius or self.estimator):
            raise ValueError(
                'radius and estimator give L1 balls, which confidence="bernstein" lacks'
            )

    @property
    def needs_squares(self) -> bool:
        return self.confidence == "bernstein"

    def on_grid(self, spec: Spec) -> CellLearner:
        kind = BernsteinLearner if self.confidence == "bernstein" else HistogramLearner
        return kind(self, spec, self.histogram_grid)


@dataclasses.dataclass(frozen=True)
class HistogramLearner(OptimisticLearner):
    def estimate(self, stats: Stats, context: Context) -> tuple[Estimate, Context]:
        known = context.smoothness
        constant = None if known is None else jnp.maximum(known.reward, known.transition)
        estimate = stats.model._replace(
            visits=stats.visits,
            masses=stats.histogram,
            reward_radius=radii.reward(context, constant),
            transition_radius=radii.histogram(context, constant),
        )
        return estimate, context
