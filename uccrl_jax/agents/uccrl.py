"""UCCRL (Ortner and Ryabko, 2012)."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp

from uccrl_jax.agents.cells import Stats, check_memory
from uccrl_jax.agents.optimism import Estimate, OptimisticAgent, OptimisticLearner
from uccrl_jax.core import theory
from uccrl_jax.envs.protocol import Spec
from uccrl_jax.estimation import radii
from uccrl_jax.estimation.grid import Grid
from uccrl_jax.estimation.radii import Context


class UCCRL(OptimisticAgent, kw_only=True):
    """UCRL2 on cells, with a histogram of next states.

    Attributes:
        cells: per axis; one count, or one for each. By default T^(1/(2d+2α)).
        confidence: "tight", "certified" or "paper".
        scale: multiplies both radii. Below 1 it voids the guarantee.
        delta: the probability with which the confidence sets may fail.
        max_span: H, with rewards scaled to [0, 1]. By default what the environment declares,
            or else max(1, ½·ln t).
        max_sweeps: of the planner, in one episode.
    """

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        self._check_constants(spec)
        alpha = spec.smoothness.alpha if spec.smoothness else 1.0
        agent = self._with_cells(spec, theory.uccrl_cells(total_steps, alpha=alpha, dim=spec.dim))
        check_memory(agent.learner(spec).grid, spec.num_actions)
        return agent

    def learner(self, spec: Spec) -> "HistogramLearner":
        cells: Any = self.cells
        return HistogramLearner(self, spec, Grid(cells, cells))


@dataclasses.dataclass(frozen=True)
class HistogramLearner(OptimisticLearner):
    def estimate(self, stats: Stats, context: Context) -> Estimate:
        counts = stats.counts.reshape(*self.pairs, -1).astype(jnp.float32)
        known = context.smoothness
        constant = None if known is None else jnp.maximum(known.reward, known.transition)
        return Estimate(
            stats.visits,
            counts / context.samples[..., None],
            radii.reward(context, constant),
            radii.histogram(context, constant),
        )
