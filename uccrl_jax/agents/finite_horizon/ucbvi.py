"""UCBVI (Azar, Osband and Munos, 2017) on a grid: the baseline of the Kernel-UCBVI paper."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp

from uccrl_jax.agents.average_reward.base import resolve_cells
from uccrl_jax.agents.finite_horizon.base import EpisodicAgent, EpisodicLearner, check_model_size
from uccrl_jax.core import checks
from uccrl_jax.core.pytree import static
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import Grid, describe_cells


class UCBVI(EpisodicAgent, kw_only=True):
    """Optimistic backward induction on a grid, for finite horizons.

    Attributes:
        cells: per axis. By default 20, or fewer to keep near 400 in all.
        form: "full" plans in full before each episode. "greedy" backs up only where it stands.
        scale: multiplies the bonus's 1/√N.
        as_published: cap values at H and not at what is left, and give ties to the first action.
    """

    cells: int | Sequence[int] | None = static(default=None)
    form: str = static(default="full")

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("form", self.form, ("full", "greedy"))
        if self.cells is not None:
            self._set(cells=checks.per_axis("cells", self.cells))

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        checks.unbatched(self, "scale")
        cells = resolve_cells(self.cells, spec, min(20, round(400 ** (1 / spec.dim))))
        check_model_size(Grid(cells, cells).size, spec, "cells")
        return self._replace(cells=cells)

    def learner(self, spec: Spec) -> "GridLearner":
        cells: Any = self.cells
        grid = Grid(cells, cells)
        return GridLearner(self, spec, grid.size, forgetting=None, grid=grid)

    def notes(self) -> list[str]:
        return [describe_cells(self.cells), *["greedy"] * (self.form == "greedy"), *super().notes()]


@dataclasses.dataclass(frozen=True)
class GridLearner(EpisodicLearner):
    grid: Grid

    def locate(self, places: None, obs: jax.Array) -> jax.Array:
        return self.grid.cell(obs)

    def similarities(self, places: None, sources: jax.Array) -> jax.Array:
        return jax.nn.one_hot(sources, self.size, dtype=jnp.float32)

    def estimate(self, weight: jax.Array, total: jax.Array, values: jax.Array) -> jax.Array:
        """A pair that was never played leads anywhere alike."""
        return jnp.where(weight > 0, total / jnp.maximum(weight, 1), values.mean())

    def bonus(self, weight: jax.Array, most: jax.Array) -> jax.Array:
        visits = jnp.maximum(weight, 1)
        return jnp.minimum(self.agent.scale / jnp.sqrt(visits) + most / visits, most)
