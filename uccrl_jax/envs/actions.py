"""Action spaces: a count, a list of values, a box, or a grid on a box."""

import dataclasses
import functools
from typing import TypeAlias, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.compiler.arrays import at
from uccrl_jax.core.pytree import namespace
from uccrl_jax.core.types import SameArray
from uccrl_jax.envs.box import UNBOUNDED, Bound, Box, Vectors, axes_of, corner


@dataclasses.dataclass(frozen=True)
class FiniteActions:
    """Actions numbered from 0, each an int32. They may stand for the values in a list."""

    count: int
    values: tuple[tuple[float, ...], ...] | tuple[float, ...] | None = None
    dtype: str = "int32"  # of the values

    def blank(self) -> jax.Array:
        """Some action, for its shape and type."""
        return jnp.int32(0)

    def invalid(self) -> jax.Array:
        """The placeholder for an action that could not be chosen."""
        return jnp.int32(-1)

    def contains(self, action: jax.Array) -> jax.Array:
        return (action >= 0) & (action < self.count)

    def sample(self, key: chex.PRNGKey) -> jax.Array:
        """An action drawn uniformly."""
        return jax.random.randint(key, (), 0, self.count, jnp.int32)

    def value(self, action: jax.Array) -> jax.Array:
        """The listed value that an action stands for, or without a list the action itself."""
        if self.values is None:
            return action
        return at(jnp.asarray(np.array(self.values, self.dtype)), action)

    def checked(self, name: str, returned: ArrayLike) -> jax.Array:
        """The result of a user's function, as an action."""
        action = jnp.asarray(returned)
        with checks.returned(f"{name} must return one integer", action):
            chex.assert_rank(action, 0)
            chex.assert_equal(jnp.issubdtype(action.dtype, jnp.inexact), False)
        return action.astype(jnp.int32)


@dataclasses.dataclass(frozen=True)
class BoxActions:
    """Actions that are float32 vectors in a box, in the environment's units."""

    box: Vectors

    def blank(self) -> jax.Array:
        return jnp.array(self.box.low, jnp.float32)

    def invalid(self) -> jax.Array:
        return jnp.full_like(self.blank(), jnp.nan)

    def contains(self, action: jax.Array) -> jax.Array:
        return self.box.contains(action)

    def sample(self, key: chex.PRNGKey) -> jax.Array:
        return self.box.from_unit(jax.random.uniform(key, np.shape(self.box.low), jnp.float32))

    def value(self, action: jax.Array) -> jax.Array:
        return action

    def checked(self, name: str, returned: ArrayLike) -> jax.Array:
        action, size = jnp.asarray(returned), len(self.box.low)
        with checks.returned(f"{name} must return a vector of shape [{size}]", action):
            chex.assert_shape(action, (size,))
        return action.astype(jnp.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActionGrid(FiniteActions):
    """Evenly spaced points of a box, in row-major order, as a learner for finite actions sees it.

    Each axis has both its ends, or with one point its centre.
    """

    box: Vectors
    shape: tuple[int, ...]

    @staticmethod
    @functools.lru_cache(maxsize=64)
    def over(box: Vectors, shape: tuple[int, ...]) -> "ActionGrid":
        unit, low, high = _unit_points(shape), np.array(box.low), np.array(box.high)
        points = ((1 - unit) * low + unit * high).astype(np.float32)
        values = tuple(map(tuple, points.tolist()))
        grid = ActionGrid(len(values), values, "float32", box=box, shape=shape)
        if (grid.nearest(points) != np.arange(grid.count)).any():
            raise ValueError(
                f"float32 cannot tell action_cells={shape} apart in the box from {box.low} to "
                f"{box.high}: subtract an offset from the actions"
            )
        return grid

    @property
    def unit_points(self) -> np.ndarray:
        """[A, k], with the box scaled to the unit box."""
        return _unit_points(self.shape).astype(np.float32)

    def point(self, index: jax.Array) -> jax.Array:
        """The action [k] that an index stands for, or NaN if it stands for none."""
        return jnp.where(self.contains(index), self.value(index), jnp.nan)

    def nearest(self, actions: SameArray) -> SameArray:
        """The index [...] of the point that is nearest to each of the actions [..., k]."""
        index, xp = 0, namespace(actions)
        for axis, (low, high, count) in enumerate(
            zip(self.box.low, self.box.high, self.shape, strict=True)
        ):
            place = (actions[..., axis] - low) * ((count - 1) / (high - low)) + 0.5
            index = index * count + xp.clip(place.astype(xp.int32), 0, count - 1)
        return cast(SameArray, index)


def _unit_points(shape: tuple[int, ...]) -> np.ndarray:
    axes = [np.arange(m) / (m - 1) if m > 1 else np.array([0.5]) for m in shape]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(shape))


ActionSpace: TypeAlias = FiniteActions | BoxActions


def action_space(
    count: int | None, listed: object, low: Bound | None, high: Bound | None
) -> ActionSpace:
    """The space that `num_actions`, `actions`, `action_low` and `action_high` give."""
    if sum(x is not None for x in (count, listed, low)) != 1 or (low is None) != (high is None):
        raise ValueError("give one of num_actions, actions, or action_low with action_high")
    if count is not None:
        return FiniteActions(checks.integer("num_actions", count))
    if low is None or high is None:
        return _listed(listed)
    if not (checks.array("action_low", low).size and checks.array("action_high", high).size):
        raise ValueError("the box from action_low to action_high is empty: it has no axes")
    size = axes_of(action_low=low, action_high=high)
    bounds = ("action_low", low), ("action_high", high)
    box: Vectors = Box(*(corner(*bound, size, of="actions") for bound in bounds))
    if max(map(abs, box.low + box.high)) > UNBOUNDED:
        raise ValueError(
            f"the box of actions from {box.low} to {box.high} is as good as unbounded: give "
            "action_low and action_high that hold only the actions worth trying"
        )
    box.check("the box from action_low to action_high")
    return BoxActions(box)


def _listed(given: object) -> FiniteActions:
    checks.refuse_tracer("actions", given)
    if not np.isfinite(checks.array("actions", given)).all():
        raise ValueError(f"actions must be finite, got {given!r}")
    values = np.asarray(given)
    if values.ndim not in (1, 2) or values.size == 0:
        raise ValueError(f"actions must be a list of numbers or of vectors, got {given!r}")
    table = values.astype({"f": np.float32, "b": bool}.get(values.dtype.kind, np.int32))
    if table.dtype == np.int32 and (table != values).any():
        raise ValueError(f"actions has integers too large for int32: write them as floats, {given}")
    rows = table.tolist()
    return FiniteActions(
        len(rows), tuple(map(tuple, rows) if table.ndim == 2 else rows), table.dtype.name
    )
