"""UCBVI (Azar, Osband and Munos, 2017) on a grid: the baseline of the Kernel-UCBVI paper."""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp

from uccrl_jax.agents.cells import resolve_cells
from uccrl_jax.agents.finite_horizon.base import EpisodicAgent, check_model_size
from uccrl_jax.agents.grid_agent import action_axes, net_points, unset_with_box
from uccrl_jax.agents.learned import Learned
from uccrl_jax.core import checks, fields
from uccrl_jax.core.pytree import static
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import describe_cells


class UCBVI(EpisodicAgent[None], kw_only=True):
    """Optimistic backward induction on equal cells, for problems with a horizon.

    This is the learner of Azar, Osband and Munos (2017), with one model for all stages. Below, a
    run has T steps, states have d continuous axes, and a box of actions has k axes.

    Attributes:
        cells: the number of cells along each axis; one count, or one for each axis. A discrete axis
            always has a cell for each state. The default is 20, or fewer to keep near 400 cells in
            all. With a box of actions it is 1 + T^(1/(d+k+2)). Static.
        action_cells: the points along each axis of a box of actions, as in `GridAgent`. Default 1 +
            T^(1/(d+k+2)). Static.
        form: `"full"`, the default, plans before each episode. `"greedy"` backs up only the state
            that it is in. Static.
        scale: multiplies the term 1/√N of the bonus, for N visits. Default 1. Traced.
        as_published: whether to follow the code of the Kernel-UCBVI paper, which caps values at the
            horizon H and not at the steps that are left, and gives ties to the first action and not
            to a random one. Default False. Static.
    """

    cells: int | Sequence[int] | None = static(default=None, check=checks.per_axis)
    form: str = fields.choice(default="full", among=("full", "greedy"))

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        room = 400 / (1 if spec.num_states else spec.grid(1).size)
        default = min(20, max(1, round(room ** (1 / len(spec.grid(1).continuous)))))
        if axes := action_axes(spec):
            default = net_points(spec, total_steps, axes)
        cells = resolve_cells(self.cells, spec, default)
        check_model_size(spec.grid(cells).size, spec, "cells")
        return self._replace(cells=cells)

    @property
    def needs_total_steps(self) -> bool:
        return False

    def _needs_total_steps_on(self, spec: Spec) -> str | None:
        return unset_with_box(self, spec, "cells", "action_cells")

    @property
    def is_greedy(self) -> bool:
        return self.form == "greedy"

    @property
    def is_fixed_between_plans(self) -> bool:
        return not self.is_greedy and not self._overrides(EpisodicAgent, "act", "update")

    def notes(self) -> list[str]:
        return [describe_cells(self.cells), *["greedy"] * self.is_greedy, *super().notes()]

    def capacity(self, spec: Spec) -> int:
        return spec.grid(self.cells or 1).size

    def locate(self, spec: Spec, places: None, obs: jax.Array) -> jax.Array:
        return spec.grid(self.cells or 1).cell(obs)

    def similarities(self, spec: Spec, places: None, sources: jax.Array) -> jax.Array:
        return jax.nn.one_hot(sources, self.capacity(spec), dtype=jnp.float32)

    def estimate(self, weight: jax.Array, total: jax.Array, values: jax.Array) -> jax.Array:
        """A pair that was never played leads anywhere alike."""
        return jnp.where(weight > 0, total / jnp.maximum(weight, 1), values.mean())

    def bonus(self, weight: jax.Array, most: jax.Array) -> jax.Array:
        visits = jnp.maximum(weight, 1)
        return jnp.minimum(self.scale / jnp.sqrt(visits) + most / visits, most)

    def _where(self, spec: Spec, places: None) -> Learned:
        return Learned.on_grid(spec, spec.grid(self.cells or 1))
