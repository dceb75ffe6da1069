"""How a learner that needs finitely many actions takes a box of them."""

import functools
import math
from collections.abc import Sequence
from typing import Self

from uccrl_jax.agents.base import Agent, Memory
from uccrl_jax.agents.cells import continuous_axes, steps_per_state
from uccrl_jax.core import checks, fields
from uccrl_jax.core.pytree import static
from uccrl_jax.envs.actions import ActionGrid, BoxActions, FiniteActions
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import describe_shape

MAX_AXES = 4
MAX_ACTIONS = 1024
_MOST_BY_DEFAULT = 256


class GridAgent(Agent[Memory], kw_only=True):
    """The base class of learners for finitely many actions, which play a box of them on a grid.

    A subclass is written as an `Agent` is, and never sees the box. Its methods get a `spec` whose
    `num_actions` counts the grid's points, and they return and are given indices into those. A
    logged action counts as the nearest point. With a list of actions it is a plain `Agent`.

    Attributes:
        action_cells: the number of evenly spaced points along each axis of a box of actions, both
            ends included; one count, or one for each axis. The grid may have at most 4 axes and
            1,024 points. The default comes from `action_cells_for`, cut to at most 256 points in
            all. The setting is rejected if the actions are a list. Static.
    """

    action_cells: int | Sequence[int] | None = fields.for_boxes(
        static(default=None, check=functools.partial(checks.per_axis, high=MAX_ACTIONS))
    )

    def action_cells_for(self, spec: Spec, steps: int, axes: int) -> int:
        """Return the default number of points along each axis of a box of actions.

        For T steps, d continuous axes of states and k axes of actions, it is T^(1/(2d+2k+2)) and at
        least 3. It is made odd, so that the box's centre, which often means doing nothing, is a
        point. T is first divided by the number of discrete states.

        Args:
            spec: the description of the problem, with its box.
            steps: the length of the run, T.
            axes: the number of axes of the box, k.
        """
        dim = continuous_axes(spec) + axes
        return max(3, round(steps_per_state(spec, steps) ** (1 / (2 * dim + 2))) | 1)

    def _needs_total_steps_on(self, spec: Spec) -> str | None:
        return unset_with_box(self, spec, "action_cells")

    def _resolved(self, spec: Spec, total_steps: int) -> Self:
        agent = self
        if isinstance(spec.actions, BoxActions):
            agent = self._replace(action_cells=self._grid_shape(spec, spec.actions, total_steps))
        else:
            check_unset_without_box("action_cells", self.action_cells, spec)
        return agent.resolve(agent._view(spec), total_steps)

    def _view(self, spec: Spec) -> Spec:
        if not isinstance(spec.actions, BoxActions):
            return spec
        assert isinstance(self.action_cells, tuple), "the learner has been resolved"
        return spec._replace(actions=ActionGrid.over(spec.actions.box, self.action_cells))

    def _grid_shape(self, spec: Spec, actions: BoxActions, steps: int) -> tuple[int, ...]:
        axes, wanted = len(actions.box.low), self.action_cells
        if axes > MAX_AXES:
            raise ValueError(
                f"the box of actions has {axes} axes, but {type(self).__name__} puts a grid on at "
                f"most {MAX_AXES}: list some with actions=[...]"
            )
        if wanted is None:
            most = (int(_MOST_BY_DEFAULT ** (1 / axes) + 1e-6) - 1) | 1
            wanted = min(self.action_cells_for(spec, steps, axes), most)
        shape = checks.for_each_axis("action_cells", wanted, axes, of="actions")
        if math.prod(shape) > MAX_ACTIONS:
            raise ValueError(
                f"action_cells={wanted} makes {math.prod(shape):,} actions, over the limit of "
                f"{MAX_ACTIONS:,}"
            )
        return shape


def unset_with_box(agent: Agent, spec: Spec, *names: str) -> str | None:
    """Name those of the settings that are unset, if the actions are a box."""
    unset = [name for name in names if getattr(agent, name) is None]
    return " and ".join(unset) if unset and isinstance(spec.actions, BoxActions) else None


def check_unset_without_box(name: str, value: object, spec: Spec) -> None:
    if value is not None and type(spec.actions) is FiniteActions:
        raise ValueError(
            f"{name} is for a box of actions, but the problem has a list of {spec.num_actions}: "
            "leave it unset"
        )


def action_axes(spec: Spec) -> int:
    """The number of axes of a grid of actions, or 0 if the actions are a list."""
    return len(spec.actions.shape) if isinstance(spec.actions, ActionGrid) else 0


def net_points(spec: Spec, steps: int, axes: int) -> int:
    """The number of points 0, ε, …, 1 in the ε-nets of Sinclair et al., with ε = T^(-1/(d+k+2)).

    The states have d continuous axes, and the actions have k = `axes`.
    """
    dim = continuous_axes(spec) + axes
    return 1 + max(2, round(steps_per_state(spec, steps) ** (1 / (dim + 2))))


def action_note(agent: Agent) -> list[str]:
    """A note of a resolved learner's grid of actions, if it has one."""
    if not isinstance(agent, GridAgent) or agent.action_cells is None:
        return []
    return [f"{describe_shape(agent.action_cells)} actions"]
