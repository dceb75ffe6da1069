"""What a learner has learned, as arrays in the environment's units."""

from typing import NamedTuple, Self

import jax

from uccrl_jax.core import reprs
from uccrl_jax.core.pytree import Pytree, Scalar
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import Grid


class Partition(NamedTuple):
    """The leaves of an adaptive learner, in N slots a stage. Those not in use have NaN.

    A leaf is a box over the axes of the states and then those of the actions. Finite actions
    take one axis, on which both corners have the action's index.
    """

    low: jax.Array  # [H, N, axes]
    high: jax.Array  # [H, N, axes]
    q: jax.Array  # [H, N], the optimistic return that is left
    visits: jax.Array  # [H, N] int32, with those to its ancestors; 0 in a slot not in use


class Learned(Pytree, kw_only=True):
    """A learner's tables on S cells or representative states. Those that it lacks are None.

    Attributes:
        centres: [S, d]. Cells are in row-major order. Room that is not yet in use has NaN.
        edges: for each axis, those of its cells.
        actions: [A, k], the points of a box of actions that the tables are for.
        visits: [S, A]. With a horizon they are float32, since a kernel weighs the samples.
        rewards: [S, A], the estimated means; the least allowed for a pair with no visits.
        masses: [S, A, S], the estimated probabilities; 0 for a pair with no visits.
        reward_radius: [S, A]; NaN for a learner on cells that has no L1 balls.
        transition_radius: [S, A], in the L1 norm; NaN likewise.
        stands_for: [S] int32, the first of the cells that are treated as one with each cell.
            They have equal rows, visits included, and share their mass evenly.
        values: the optimistic values. They are the last plan's bias [S], the discounted values
            [S] of a model-free learner, or the return that is left at each stage [H, S].
        q: [S, A] or [H, S, A], the optimistic action values.
        leaves: the partition of `AdaQL` or `AdaMB`.
    """

    centres: jax.Array
    edges: tuple[jax.Array, ...] | None = None
    visits: jax.Array | None = None
    rewards: jax.Array | None = None
    masses: jax.Array | None = None
    reward_radius: jax.Array | None = None
    transition_radius: jax.Array | None = None
    stands_for: jax.Array | None = None
    values: jax.Array | None = None
    q: jax.Array | None = None
    leaves: Partition | None = None
    actions: jax.Array | None = None

    @classmethod
    def on_grid(cls, spec: Spec, grid: Grid, **tables: jax.Array) -> Self:
        centres = cell_centres(spec, grid)
        edges = tuple(exact_model.edges(spec, grid.cells))
        return cls(centres=centres, edges=edges)._replace(**tables)

    def _summary(self) -> str:
        return reprs.call("Learned", **reprs.changed_settings(self))


def cell_centres(spec: Spec, grid: Grid) -> jax.Array:
    """[S, d], in the environment's units."""
    return exact_model.points(spec, grid, [0.5] * spec.dim)


def reward_width(spec: Spec) -> float:
    """The width of the rewards' range, which a learner sees as 1."""
    return spec.rewards.high - spec.rewards.low


def in_reward_units(spec: Spec, total: jax.Array, steps: Scalar) -> jax.Array:
    """A sum of so many rewards that were scaled to [0, 1], back in the environment's units."""
    return reward_width(spec) * total + spec.rewards.low * steps
