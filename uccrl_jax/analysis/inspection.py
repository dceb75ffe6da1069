"""Pictures of what one learner believes."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.agents.base import ConfidenceSet
from uccrl_jax.analysis.plots import COLOURS, new_figure
from uccrl_jax.core import checks
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.engine import learning, policies, stepwise
from uccrl_jax.engine.state import LearnerState
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.base import Env
from uccrl_jax.estimation.partitions import Grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes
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
    reread_user_code()
    if env is not None:
        checks.instance("env", env, Env, "make_env(...), or None")
    spec, grid = state.spec, _grid(state)
    point = stepwise.checked("obs", obs, spec.states)
    action = checks.integer("action", action, 0, spec.num_actions - 1)
    axis = checks.integer("axis", axis, 0, spec.dim - 1)
    ax = new_figure((6, 4)).add_subplot() if ax is None else ax

    def draw(masses: Any, cells: tuple[int, ...], **style: Any) -> None:
        others = tuple(i for i in range(spec.dim) if i != axis)
        edges = np.asarray(exact_model.edges(spec, cells)[axis])
        ax.stairs(np.reshape(masses, cells).sum(others) / np.diff(edges), edges, **style)

    sets, cell = jax.device_get(_beliefs(state)), int(grid.cell(spec.states.rescale(point)))
    shared = (
        sets.masses[cell, action][sets.stands_for] / np.bincount(sets.stands_for)[sets.stands_for]
    )
    label = f"learned from {sets.visits[cell, action]:,} visits"
    if not np.isnan(radius := sets.transition_radius[cell, action]):
        label += f", L1 radius {radius:.2g}"
    draw(shared, grid.cells, color=COLOURS[0], fill=True, alpha=0.5, label=label)
    fine = tuple(spec.num_states or (512 if i == axis else 1) for i in range(spec.dim))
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


def plot_policy(state: LearnerState) -> "Figure":
    """Draw `policy(state)`, the last plan's bias, and each cell's visits, in 1-D or 2-D."""
    from matplotlib import colormaps
    from matplotlib.ticker import MaxNLocator

    learning.check_state(state)
    spec, grid = state.spec, _grid(state)
    if spec.dim > 2:
        raise ValueError(f"plot_policy draws one or two dimensions, but states have {spec.dim}")
    visits = np.asarray(state.stats.visits)
    panels = {
        "Action": policies.policy(state).live.policy,
        "Optimistic bias": state.stats.bias * (spec.rewards.high - spec.rewards.low),
        "Visits": visits.sum(axis=1),
    }
    edges = [np.asarray(cuts) for cuts in exact_model.edges(spec, grid.cells)]
    figure = new_figure((10, 3))
    for ax, (name, values) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        values = np.reshape(values, grid.cells)
        if spec.dim == 2:
            styles: dict[str, Any] = {
                "Action": {
                    "cmap": colormaps["viridis"].resampled(spec.num_actions),
                    "vmin": -0.5,
                    "vmax": spec.num_actions - 0.5,
                },
                "Visits": {"norm": "log" if visits.any() else None},
            }
            bar = figure.colorbar(
                ax.pcolormesh(*edges, values.T, **styles.get(name, {})), label=name
            )
            ax.set(xlabel="State[0]", ylabel="State[1]")
            scale = bar.ax.yaxis
        else:
            ax.stairs(values, edges[0], color="black", baseline=None, label="all")
            ax.set(xlabel="State", ylabel=name)
            scale = ax.yaxis
            if name == "Action":
                ax.set_ylim(-0.5, spec.num_actions - 0.5)
        if name == "Action":
            scale.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if spec.dim == 1:
        for action, colour in zip(range(spec.num_actions), COLOURS[:-1], strict=False):
            ax.stairs(
                visits[:, action], edges[0], color=colour, baseline=None, label=f"action {action}"
            )
        ax.set_yscale("symlog", linthresh=1)
        ax.legend(frameon=False, fontsize="small")
    return figure


def _grid(state: LearnerState) -> Grid:
    agent: Any = state.agent
    if agent.is_episodic:
        raise ValueError(f"these plots are for continuing learners, not {type(agent).__name__}")
    return agent.histogram_grid


@compiled()
def _beliefs(state: LearnerState) -> ConfidenceSet:
    learner: Any = state.agent.learner(state.spec)
    return learner.confidence_set(state.stats, state.t)
