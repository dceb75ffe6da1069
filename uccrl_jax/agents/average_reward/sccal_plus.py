"""SCCAL+ (Qian, Fruit, Pirotta and Lazaric, 2019)."""

from typing import Self

import chex
import jax
import jax.numpy as jnp

from uccrl_jax.agents.average_reward.base import CellAgent
from uccrl_jax.agents.base import scale_note
from uccrl_jax.core import fields
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.counts import Stats
from uccrl_jax.estimation.partitions import describe_cells
from uccrl_jax.planning import tables
from uccrl_jax.planning.value_iteration import Backup


class SCCALPlus(CellAgent[None], kw_only=True):
    """Plans on the empirical model with a reward bonus and a bound on the span.

    This is SCCAL+, of Qian, Fruit, Pirotta and Lazaric (2019), for problems without a horizon. It
    also has `cells` and `max_sweeps` from `CellAgent`, and `action_cells` from `GridAgent`.

    Attributes:
        scale: multiplies the bonus. The authors' code has ½. Default 1. Traced.
        delta: the probability with which the bonus may be too small, in (0, 1). Default 0.05.
            Traced.
        max_span: H, with the meaning and the default that it has in `CellAgent`. The bonus grows
            with it, so it must be finite. Traced.
    """

    max_span: Scalar | None = fields.number(default=None, within="(0, inf)")
    scale: Scalar = fields.number(default=1.0, within="[0, inf)")
    delta: Scalar = fields.number(default=0.05, within="(0, 1)")

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        if spec.span is not None:  # an infinite bound says nothing
            spec = spec._replace(span=jnp.where(jnp.isinf(spec.span), 0, spec.span))
        return super().resolve(spec, total_steps)

    def notes(self) -> list[str]:
        return [*scale_note("bonus", self.scale), describe_cells(self.cells)]

    def backup(self, spec: Spec, stats: Stats[None], t: jax.Array, key: chex.PRNGKey) -> Backup:
        # One made-up visit to the first cell, from every pair, makes the planner converge.
        counts = stats.counts.reshape(*stats.visits.shape, -1).astype(jnp.float32).at[..., 0].add(1)
        masses = counts / (stats.visits.astype(jnp.float32) + 1)[..., None]
        radius = jnp.sqrt(jnp.log(stats.visits.size / self.delta) / stats.samples)
        if (known := spec.smoothness) is not None:
            across_cell = self.partition(spec).diameter ** known.alpha
            radius += jnp.maximum(known.reward, known.transition) * across_cell
        bonus = self.scale * (self.span_bound(t) + 1) * radius
        return tables.backup(masses, stats.mean_rewards + bonus)
