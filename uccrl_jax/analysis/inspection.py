"""Pictures of what one learner believes."""

from typing import TYPE_CHECKING, Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.agents.average_reward.base import CellAgent
from uccrl_jax.analysis.plots import COLOURS, new_figure
from uccrl_jax.core import checks
from uccrl_jax.core.random import fixed_key
from uccrl_jax.engine import learning, policies, stepwise
from uccrl_jax.engine.learned import learned
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.state import LearnerState
from uccrl_jax.envs import exact_model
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
    action: int,
    *,
    axis: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the learned density of the next state along one axis, and the truth if `env` has it."""
    learning.check_state(state)
    if env is not None:
        checks.instance("env", env, Env, "make_env(...), or None")
    spec, grid = state.spec, Learner(state.agent, state.spec).partition()
    point = stepwise.checked_state("obs", obs, spec)
    action = checks.integer("action", action, 0, spec.num_actions - 1)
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
    exact = env and exact_model.masses_at(
        env, spec, Grid(fine, fine), jnp.asarray(point), jnp.int32(action)
    )
    if exact is not None:
        draw(np.asarray(exact), fine, color=COLOURS[1], linewidth=1.5, baseline=None, label="truth")
    ax.set(
        xlabel=f"Next state[{axis}]", ylabel="Density", title=f"From {point} under action {action}"
    )
    ax.margins(x=0, y=0.25)
    ax.legend(frameon=False, loc="upper center", ncols=2, fontsize="small")
    return ax


def plot_policy(state: LearnerState, *, stage: int = 0) -> "Figure":
    """Draw `policy(state)` in 1-D or 2-D, with the learner's `panels`.

    A learner on cells also shows its last plan's bias, and each cell's visits. With a horizon the
    policy is that of one `stage`. A stochastic policy is shown by one draw at each point.
    """
    from matplotlib.ticker import MaxNLocator

    learning.check_state(state)
    spec, agent = state.spec, state.agent
    if spec.dim > 2:
        raise ValueError(f"plot_policy draws one or two dimensions, but states have {spec.dim}")
    actions, learner = spec.num_actions, Learner.of(agent, spec)
    grid = (
        agent.partition(spec) if isinstance(agent, CellAgent) else spec.grid(2 ** (10 // spec.dim))
    )
    centres = exact_model.points(spec, grid, [0.5] * spec.dim)
    panels = {"Action": policies.policy(state)(centres, stage, fixed_key()).reshape(grid.cells)}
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
        scale = _draw(axes[name], spec, name, np.asarray(values))
        if name == "Action":
            scale.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if spec.dim == 1:
        axes["Action"].set_ylim(-0.5, actions - 0.5)
    if spec.dim == 1 and isinstance(agent, CellAgent):
        ax, edges = axes["Visits"], np.asarray(exact_model.edges(spec, grid.cells)[0])
        for action, colour in zip(range(actions), COLOURS[:-1], strict=False):
            visits = np.asarray(state.stats.visits[:, action])
            ax.stairs(visits, edges, color=colour, baseline=None, label=f"action {action}")
        ax.set_yscale("symlog", linthresh=1)
        ax.legend(frameon=False, fontsize="small")
    return figure


def _draw(ax: "Axes", spec: Spec, name: str, values: np.ndarray) -> "Axis":
    """Draw values on equal cells. Returns the axis on which they are read."""
    from matplotlib import colormaps

    edges = [np.asarray(cuts) for cuts in exact_model.edges(spec, values.shape)]
    if spec.dim == 1:
        ax.stairs(values, edges[0], color="black", baseline=None, label="all")
        ax.set_xlabel("State")
        ax.set_ylabel(name, parse_math=False)
        return ax.yaxis
    mesh = ax.pcolormesh(
        *edges, values.T, norm="log" if name == "Visits" and values.any() else None
    )
    if name == "Action":
        mesh.set_cmap(colormaps["viridis"].resampled(spec.num_actions))
        mesh.set_clim(-0.5, spec.num_actions - 0.5)
    bar = ax.figure.colorbar(mesh)
    bar.set_label(name, parse_math=False)
    ax.set(xlabel="State[0]", ylabel="State[1]")
    return bar.ax.yaxis
