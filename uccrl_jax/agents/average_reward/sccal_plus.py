"""SCCAL+ (Qian, Fruit, Pirotta and Lazaric, 2019)."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from uccrl_jax.agents.average_reward.base import CellAgent, CellLearner, Stats
from uccrl_jax.agents.base import scale_note
from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import describe_cells
from uccrl_jax.planning import tables
from uccrl_jax.planning.value_iteration import Backup


class SCCALPlus(CellAgent, kw_only=True):
    """Plans on the empirical model with a reward bonus, which stands in for a confidence set.

    Attributes:
        cells, max_sweeps: as in `UCCRL`.
        scale: multiplies the bonus. The authors' code has ½.
        delta: the probability with which the bonus may be too small.
        max_span: H, as in `UCCRL`. The bonus grows with it, so it must be finite.
    """

    scale: Scalar = 1.0
    delta: Scalar = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            scale=checks.number("scale", self.scale, "[0, inf)"),
            delta=checks.number("delta", self.delta, "(0, 1)"),
        )
        if self.max_span is not None:
            self._set(max_span=checks.number("max_span", self.max_span, "(0, inf)"))

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        checks.unbatched(self, "scale", "delta")
        if spec.span is not None:  # an infinite bound says nothing
            spec = spec._replace(span=jnp.where(jnp.isinf(spec.span), 0, spec.span))
        return super().resolve(spec, total_steps)

    def learner(self, spec: Spec) -> "BonusLearner":
        return BonusLearner(self, spec, self.histogram_grid)

    def notes(self) -> list[str]:
        return [*scale_note("bonus", self.scale), describe_cells(self.cells)]


@dataclasses.dataclass(frozen=True)
class BonusLearner(CellLearner):
    def backup(self, stats: Stats, t: jax.Array, key: jax.Array) -> tuple[Backup, None]:
        # One made-up visit to the first cell, from every pair, makes the planner converge.
        counts = stats.counts.reshape(*self.pairs, -1).astype(jnp.float32).at[..., 0].add(1)
        masses = counts / (stats.visits.astype(jnp.float32) + 1)[..., None]
        radius = jnp.sqrt(jnp.log(stats.visits.size / self.agent.delta) / stats.samples)
        if (known := self.spec.smoothness) is not None:
            radius += jnp.maximum(known.reward, known.transition) * self.grid.diameter**known.alpha
        bonus = self.agent.scale * (self.span_bound(t) + 1) * radius
        return tables.backup(masses, stats.mean_rewards + bonus), None
