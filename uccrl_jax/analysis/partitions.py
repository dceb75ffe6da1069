"""A picture of the partition that an adaptive learner has made."""

from typing import TYPE_CHECKING

import jax
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.agents.finite_horizon.adaptive import AdaptiveAgent
from uccrl_jax.agents.finite_horizon.base import horizon_of
from uccrl_jax.analysis.plots import new_figure
from uccrl_jax.core import checks
from uccrl_jax.engine import learning
from uccrl_jax.engine.learned import learned
from uccrl_jax.engine.state import LearnerState
from uccrl_jax.envs.actions import FiniteActions

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_partition(
    state: LearnerState,
    *,
    stage: int = 0,
    axes: tuple[int, int] | None = None,
    at: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the partition of states and actions that `AdaQL` or `AdaMB` has made.

    Each leaf, which is a cube that has not been split, is drawn in the problem's units and coloured
    by its optimistic Q-value. If states and actions have more than two axes together, the picture
    is a slice.

    Args:
        state: `result.state`, or a state of your own loop. It cannot be a batch.
        stage: the stage whose partition is drawn. That is the number of steps already taken in the
            episode.
        axes: the two axes to draw, numbered from 0 through those of the states and then those of
            the actions. The default is the first of each. Finite actions have one axis, which holds
            their indices.
        at: the point through which the slice is cut, as a state followed by an action. The default
            is the centre.
        ax: the Axes to draw in. By default a new figure is made.

    Returns:
        The matplotlib Axes.
    """
    from matplotlib.collections import PolyCollection
    from matplotlib.ticker import MaxNLocator

    learning.check_state(state)
    if not isinstance(state.agent, AdaptiveAgent):
        name = type(state.agent).__name__
        raise ValueError(f"plot_partition is for AdaQL and AdaMB, not {name}: use plot_policy")
    spec, leaves = state.spec, jax.device_get(learned(state).leaves)
    stage = checks.integer("stage", stage, 0, horizon_of(spec) - 1)
    low, high, q = (x[stage][~np.isnan(leaves.q[stage])] for x in leaves[:3])
    size, is_finite = low.shape[1], isinstance(spec.actions, FiniteActions)
    if is_finite:
        low[:, -1], high[:, -1] = low[:, -1] - 0.5, high[:, -1] + 0.5
    pair = (0, spec.dim) if axes is None else axes
    if np.shape(pair) != (2,) or pair[0] == pair[1]:
        raise ValueError(f"axes must be two different axes, got {axes!r}")
    drawn = [checks.integer("axes", axis, 0, size - 1) for axis in pair]

    first, last = low.min(axis=0), high.max(axis=0)
    point = (first + last) / 2 if at is None else checks.array("at", at)
    if point.shape != (size,) or not ((first <= point) & (point <= last)).all():
        raise ValueError(f"at must be a state and then an action, from {first} to {last}, got {at}")
    holds = (low <= point) & ((point < high) | (high == last))
    cut = np.delete(holds, drawn, axis=1).all(axis=1)
    (left, bottom), (right, top) = low[cut][:, drawn].T, high[cut][:, drawn].T
    corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])

    ax = new_figure((5, 4)).add_subplot() if ax is None else ax
    boxes = PolyCollection(
        list(corners.transpose(2, 0, 1)), array=q[cut], edgecolors="white", linewidths=0.4
    )
    ax.figure.colorbar(ax.add_collection(boxes), ax=ax, label="Optimistic Q")
    names = _names("State", spec.dim) + _names("Action", size - spec.dim)
    for side, scale, axis in zip("xy", (ax.xaxis, ax.yaxis), drawn, strict=True):
        ax.set(**{f"{side}label": names[axis], f"{side}lim": (first[axis], last[axis])})
        if is_finite and axis == size - 1:
            scale.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    fixed = [f"{names[axis]} = {point[axis]:g}" for axis in range(size) if axis not in drawn]
    ax.set_title(", ".join([f"Stage {stage}", *fixed]))
    return ax


def _names(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}[{axis}]" for axis in range(count)]
