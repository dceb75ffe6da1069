"""What a learner has learned, as arrays in the environment's units."""

from typing import NamedTuple, Self

import jax

from uccrl_jax.core import reprs
from uccrl_jax.core.pytree import Pytree, Scalar
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import Grid


class Partition(NamedTuple):
    """The leaves of `AdaQL` or `AdaMB`, in N slots at each of H stages.

    A leaf is a box over the axes of the states and then those of the actions, in the environment's
    units. Finite actions take one axis, on which both corners have the action's index. Slots that
    are not in use have NaN.

    Attributes:
        low: each leaf's lower corner, `[H, N, axes]`.
        high: its upper corner, `[H, N, axes]`.
        q: its optimistic estimate of the return that is left, `[H, N]`.
        visits: its visits and those of its ancestors, `[H, N]` int32. It is 0 in an unused slot.
    """

    low: jax.Array
    high: jax.Array
    q: jax.Array
    visits: jax.Array


class Learned(Pytree, kw_only=True):
    """A learner's tables on S cells or representative states, in the environment's units.

    `learned` returns this record. A table that the learner lacks is None:

    - `UCCRL` and `UCCRLKD` have the whole model, and UCCRL-KD's masses are the smoothed ones. The
      radii of the sets `"bernstein"`, `"ucrl3"` and `"kl"` are NaN. `values` is the last plan's
      bias, `[S]`, whose minimum is 0.
    - `KernelUCRL`, `SCCALPlus`, `PSRL` and your own `CellAgent` have each cell's own counts, before
      any pooling or prior, with radii of NaN and the same `values`.
    - Your own `PlanningAgent` has whatever its `confidence_set` returns, and no values.
    - `OptimisticQ` has `visits`, and discounted `values` from `q`, which is its Q̂.
    - `LocalUCRL` has discounted `values` and `q` at the last plan's representatives, less the
      highest of them.
    - `Sarsa` has discounted `values` and `q` at the centres of the unshifted tiles.
    - `UCBVI`, `KernelUCBVI` and `KeRNS` have the model without radii, and `values` and `q` for each
      stage, planned on the present model. Their greedy forms have the values that they keep, and no
      `q`.
    - `KernelUCBVI(form="theory")` has `values`, `[H, K]`, and `q`, `[H, K, A]`, at the K states
      that were seen at each stage. `centres` is then `[H, K, d]`.
    - `OptQL` has `visits`, added up over the stages, and `values` and `q` for each stage.
    - `AdaQL` and `AdaMB` have `leaves`, and `values` for each stage at the centres of a grid of at
      most 1,024 cells, times the number of any discrete states.

    Any other learner keeps all that it knows in `state.memory`, and `learned` rejects it.

    Attributes:
        centres: the centres of the cells in row-major order, or the representative states,
            `[S, d]`. A representative that is not yet in use has NaN here and in its values.
        edges: for each axis, the edges of its cells, `[cells + 1]`.
        actions: with a box of k axes of actions, the points that the tables are for, `[A, k]`.
        visits: the visits to each state and action, `[S, A]`. They are float32 for `UCBVI`, and for
            `KernelUCBVI` and `KeRNS`, whose kernel weighs the samples.
        rewards: the estimated mean rewards, `[S, A]`. A pair with no visits has the least reward
            allowed.
        masses: the estimated probabilities of the next cell, `[S, A, S]`. A pair with no visits has
            zeros.
        reward_radius: the confidence radii of `rewards`, `[S, A]`, including `scale`.
        transition_radius: the radii of `masses` in the L1 norm, `[S, A]`, including `scale`.
        stands_for: the first cell of each cell's group, `[S]` int32. With `doubling`, the cells of
            a group count as one: they have equal rows, visits included, and share their mass
            evenly.
        values: the optimistic values of the states, `[S]`. With a horizon they are the return that
            is left at each stage, `[H, S]`.
        q: the optimistic action values, `[S, A]`, or with a horizon `[H, S, A]`.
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
