"""Choosing a learner's cells."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import Grid, describe_shape

MAX_AXES = 12


def continuous_axes(spec: Spec) -> int:
    """The number of a state's axes that are not discrete."""
    return spec.dim - sum(spec.discrete)


def steps_per_state(spec: Spec, steps: int) -> int:
    """The steps divided by the number of discrete states. Default grids are sized for so many."""
    return max(1, steps // spec.grid(1).size)


def default_cells(rule: Callable[[Spec, int, int], int], spec: Spec, steps: int) -> int:
    """Apply `rule(spec, steps, dim)` to the continuous axes, with each discrete state's steps."""
    dim = continuous_axes(spec)
    return rule(spec, steps_per_state(spec, steps), dim) if dim else 1


def resolve_cells(given: int | Sequence[int] | None, spec: Spec, default: int) -> tuple[int, ...]:
    """The cells along each axis. A count that contradicts a discrete axis is refused."""
    if spec.dim > MAX_AXES:
        raise ValueError(
            f"states have {spec.dim} axes, but a grid takes at most {MAX_AXES}: observe fewer"
        )
    cells = spec.cells(default if given is None else given)
    # One count, beside continuous axes, is for those alone.
    is_for_all = given is not None and (np.ndim(given) or spec.num_states)
    if is_for_all and cells != checks.for_each_axis("cells", given, spec.dim):
        states = describe_shape(np.compress(spec.discrete, cells))
        raise ValueError(
            f"cells={given}, but this environment's {states} states are its cells: "
            + ("leave cells unset" if spec.num_states else "give one count, for the other axes")
        )
    return cells


def check_memory(grid: Grid, num_actions: int, shared_entries: int = 0) -> None:
    """Refuse a grid of transition counts before allocating it."""
    # Planning holds a few copies of the masses, and a replan one copy of the counts.
    per_pair = 2 * math.prod(grid.slots) + 4 * grid.size
    has_bins = grid.bins != grid.cells
    checks.memory(
        4 * (grid.size * num_actions * per_pair + shared_entries),
        f"cells={grid.cells} with "
        + f"bins={grid.bins} and " * has_bins
        + f"{num_actions} actions",
        "lower cells" + " or bins" * has_bins,
    )
