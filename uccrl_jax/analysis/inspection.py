"""Pictures of what one learner believes."""

from typing import TYPE_CHECKING, Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.agents.average_reward.base import CellAgent
from uccrl_jax.analysis.legends import COLOURS
from uccrl_jax.analysis.plots import new_figure
from uccrl_jax.core import checks
from uccrl_jax.core.random import fixed_key
from uccrl_jax.engine import learning, policies, stepwise
from uccrl_jax.engine.learned import learned
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.state import LearnerState
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.actions import ActionGrid, FiniteActions
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import Grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure


def plot_density(
    state: LearnerState,
    env: Env | None,
    obs: ArrayLike,
    action: ArrayLike,
    *,
    axis: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the learned density of the next state, from one state and under one action.

    It is for the continuing learners that plan on cells, and for any `PlanningAgent` that has a
    `partition` and a `confidence_set`. The legend gives the visits to that cell and action, and the
    L1 radius of the confidence set if it has one.

    Args:
        state: `result.state`, or a state of your own loop. It cannot be a batch.
        env: the environment, or None. If it has `masses`, the true density is drawn too.
        obs: the state to start from, in the environment's units.
        action: the index of an action. With a box of actions it is a vector in the environment's
            units, or a number if the box has one axis, and the nearest action on the learner's grid
            is drawn.
        axis: the axis of the next state whose marginal density is drawn.
        ax: the Axes to draw in. By default a new figure is made.

    Returns:
        The matplotlib Axes.
    """
    learning.check_state(state)
    if env is not None:
        checks.instance("env", env, Env, "make_env(...), or None")
    learner = Learner(state.agent, state.spec)
    spec, grid = learner.view, learner.partition()
    point = stepwise.checked_state("obs", obs, spec)
    if isinstance(spec.actions, ActionGrid):
        wanted = stepwise.checked_action(action, state.spec)
        action = int(spec.actions.nearest(wanted))
    action = checks.integer("action", action, 0, spec.num_actions - 1)
    played = learner.action(jnp.int32(action))
    axis = checks.integer("axis", axis, 0, spec.dim - 1)
    ax = new_figure((6, 4)).add_subplot() if ax is None else ax

    def draw(masses: np.ndarray, cells: tuple[int, ...], **style: Any) -> None:
        others = tuple(i for i in range(spec.dim) if i != axis)
        edges = np.asarray(exact_model.edges(spec, cells)[axis])
        ax.stairs(np.reshape(masses, cells).sum(others) / np.diff(edges), edges, **style)

    sets, cell = jax.device_get(learned(state)), int(grid.cell(spec.states.rescale(point)))
    label = f"learned from {sets.visits[cell, action]:,} visits"
    if not np.isnan(radius := sets.transition_radius[cell, action]):
        label += f", L1 radius {radius:.2g}"
    draw(sets.masses[cell, action], grid.cells, color=COLOURS[0], fill=True, alpha=0.5, label=label)
    fine = spec.cells([512 if i == axis else 1 for i in range(spec.dim)])
    exact = env and exact_model.masses_at(env, spec, Grid(fine, fine), jnp.asarray(point), played)
    if exact is not None:
        draw(
            np.asarray(exact),
            fine,
            color=COLOURS[1],
            linewidth=1.5,
            baseline=None,
            label="true density",
        )
    ax.set(
        xlabel=f"Next state[{axis}]", ylabel="Density", title=f"From {point} under action {played}"
    )
    ax.margins(x=0, y=0.25)
    ax.legend(frameon=False, loc="upper center", ncols=2, fontsize="small")
    return ax


def plot_policy(state: LearnerState, *, stage: int = 0) -> "Figure":
    """Draw `policy(state)` over the states of a problem with one or two dimensions.

    It draws any learner that has a policy. A box of actions has a panel for each axis, with a
    continuous scale in the environment's units. A stochastic policy is shown by one draw at each
    point. A learner on cells also gets panels for the bias of its last plan and for each cell's
    visits, and any learner may add more with its method `panels`.

    Args:
        state: `result.state`, or a state of your own loop. It cannot be a batch.
        stage: with a horizon, the stage whose policy is drawn. That is the number of steps already
            taken in the episode.

    Returns:
        A new matplotlib Figure.
    """
    from matplotlib.ticker import MaxNLocator

    learning.check_state(state)
    spec, agent = state.spec, state.agent
    if spec.dim > 2:
        raise ValueError(f"plot_policy draws one or two dimensions, but states have {spec.dim}")
    learner, is_finite = Learner.of(agent, spec), isinstance(spec.actions, FiniteActions)
    grid = (
        agent.partition(spec) if isinstance(agent, CellAgent) else spec.grid(2 ** (10 // spec.dim))
    )
    centres = exact_model.points(spec, grid, [0.5] * spec.dim)
    chosen = policies.policy(state)(centres, stage, fixed_key()).reshape(*grid.cells, -1)
    ranges = _action_ranges(spec)
    panels = {name: chosen[..., axis] for axis, name in enumerate(ranges)}
    if isinstance(agent, CellAgent):
        height = spec.rewards.high - spec.rewards.low
        panels["Optimistic bias"] = (state.stats.bias * height).reshape(grid.cells)
        panels["Visits"] = state.stats.visits.sum(axis=1).reshape(grid.cells)
    panels |= learner.agent.panels(learner.view, state.memory)

    figure = new_figure((10 * len(panels) / 3, 3))
    axes = dict(zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True))
    for name, values in panels.items():
        with checks.returned(f"panels must have {spec.dim} axes, as states do", values):
            chex.assert_rank(values, spec.dim)
        scale = _draw(axes[name], spec, name, np.asarray(values), ranges.get(name))
        if name in ranges and is_finite:
            scale.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if spec.dim == 1 and isinstance(agent, CellAgent) and is_finite:
        ax, edges = axes["Visits"], np.asarray(exact_model.edges(spec, grid.cells)[0])
        for action, colour in zip(range(spec.num_actions), COLOURS[:-1], strict=False):
            visits = np.asarray(state.stats.visits[:, action])
            ax.stairs(visits, edges, color=colour, baseline=None, label=f"action {action}")
        ax.set_yscale("symlog", linthresh=1)
        ax.legend(frameon=False, fontsize="small")
    return figure


def _action_ranges(spec: Spec) -> dict[str, tuple[float, float]]:
    """By title, the scale of each panel that shows the policy."""
    if isinstance(spec.actions, FiniteActions):
        return {"Action": (-0.5, spec.num_actions - 0.5)}
    ends = list(zip(spec.actions.box.low, spec.actions.box.high, strict=True))
    return {"Action" + f"[{axis}]" * (len(ends) > 1): pair for axis, pair in enumerate(ends)}


def _draw(
    ax: "Axes", spec: Spec, name: str, values: np.ndarray, actions: tuple[float, float] | None
) -> "Axis":
    """Draw values on equal cells, or `actions` in their range. Returns the axis to read them on."""
    from matplotlib import colormaps

    edges = [np.asarray(cuts) for cuts in exact_model.edges(spec, values.shape)]
    if spec.dim == 1:
        ax.stairs(values, edges[0], color="black", baseline=None, label="all")
        ax.set_xlabel("State")
        ax.set_ylabel(name, parse_math=False)
        if actions is not None:
            # An action at an end of a box would be hidden by the frame.
            margin = 0 if isinstance(spec.actions, FiniteActions) else np.ptp(actions) / 25
            ax.set_ylim(actions[0] - margin, actions[1] + margin)
        return ax.yaxis
    mesh = ax.pcolormesh(
        *edges, values.T, norm="log" if name == "Visits" and values.any() else None
    )
    if actions is not None:
        mesh.set_clim(*actions)
        if isinstance(spec.actions, FiniteActions):
            mesh.set_cmap(colormaps["viridis"].resampled(spec.num_actions))
    bar = ax.figure.colorbar(mesh)
    bar.set_label(name, parse_math=False)
    ax.set(xlabel="State[0]", ylabel="State[1]")
    return bar.ax.yaxis
