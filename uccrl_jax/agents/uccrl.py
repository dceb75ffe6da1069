"""UCCRL (Ortner and Ryabko, 2012)."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp

from uccrl_jax.agents.cells import Stats, check_memory
from uccrl_jax.agents.optimism import Estimate, OptimisticAgent, OptimisticLearner
from uccrl_jax.core import theory
from uccrl_jax.envs.spec import Spec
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
        doubling: use the doubling trick, and no horizon. `cells` is then the finest partition.
        radius: your own `radius(context) -> (reward_radius, transition_radius)`.
        estimator: your own `estimator(counts, context) -> (masses, transition_radius)`.
    """

    def cells_for(self, spec: Spec, steps: int) -> int:
        alpha = spec.smoothness.alpha if spec.smoothness else 1.0
        return theory.uccrl_cells(steps, alpha=alpha, dim=spec.dim)

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        agent = self._resolve_cells(spec, total_steps)
        check_memory(agent.on_grid(spec).grid, spec.num_actions)
        return agent

    def on_grid(self, spec: Spec) -> "HistogramLearner":
        cells: Any = self.cells
        return HistogramLearner(self, spec, Grid(cells, cells))


@dataclasses.dataclass(frozen=True)
class HistogramLearner(OptimisticLearner):
    def estimate(self, stats: Stats, context: Context) -> tuple[Estimate, Context]:
        counts = stats.counts.reshape(*self.pairs, -1).astype(jnp.float32)
        known = context.smoothness
        constant = None if known is None else jnp.maximum(known.reward, known.transition)
        estimate = stats.model._replace(
            visits=stats.visits,
            masses=counts / context.samples[..., None],
            reward_radius=radii.reward(context, constant),
            transition_radius=radii.histogram(context, constant),
        )
        return estimate, context
