"""The actions of a gymnax or Gymnasium space, as numbered actions or as a box."""

from collections.abc import Mapping, Sized
from typing import Any, TypeAlias

import jax
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.types import Array
from uccrl_jax.envs.adapters.classic import Task
from uccrl_jax.envs.adapters.spaces import (
    first_value,
    is_box,
    is_composite,
    is_continuous,
    is_discrete,
    is_shaped,
)
from uccrl_jax.envs.box import UNBOUNDED, Bound

Tables: TypeAlias = "Array | tuple[Tables, ...] | dict[str | int, Tables]"
"""[A, ...], what each action stands for. A Tuple or Dict space has a table for each part.

A box of actions has two rows: its corners, in the shape and type of the foreign space.
"""


def action_choices(
    space: object, task: Task | None, listed: object, low: Bound | None, high: Bound | None
) -> tuple[Tables, dict[str, Any]]:
    """What a learner may choose from: its tables, and its keywords for `make_spec`."""
    has_bounds = low is not None or high is not None
    if isinstance(listed, str):
        if listed != "box":
            raise ValueError(f'actions must be "box" or a list of actions, got {listed!r}')
    elif listed is not None and has_bounds:
        raise ValueError("give a list of actions, or action_low and action_high, but not both")
    elif not has_bounds:
        if task is not None and listed is None and is_box(space):
            listed = task.actions(space)
        if listed is not None or not is_continuous(space):
            table = _actions(space, listed)
            return table, {"num_actions": len(jax.tree.leaves(table)[0])}
    corners = _corners(space, low, high)
    first, last = corners.reshape(2, -1).tolist()
    return corners, {"action_low": first, "action_high": last}


def _corners(space: Any, low: Bound | None, high: Bound | None) -> np.ndarray:
    """[2, ...]: the box of actions, which is the space's own unless bounds are given within it."""
    if not is_continuous(space):
        raise ValueError(
            f"a box of actions needs a Box of floats, but the actions are {space}: list some with "
            "actions=[...], or leave it unset if they are Discrete"
        )
    corners, size = [], int(np.prod(space.shape))
    for name, given, own in (("action_low", low, space.low), ("action_high", high, space.high)):
        checks.refuse_tracer(name, given)
        if given is not None:
            values = np.squeeze(np.ravel(checks.array(name, given))).tolist()
            own = np.reshape(checks.for_each_axis(name, values, size, "actions"), space.shape)
        elif checks.is_traced(own):
            raise ValueError(
                "the bounds of the actions depend on traced parameters: pass action_low= and "
                "action_high= that suit them all"
            )
        corners.append(np.broadcast_to(own, space.shape).astype(space.dtype))
    is_unbounded = abs(np.array(corners, float)) > UNBOUNDED
    if (unbounded := np.flatnonzero(is_unbounded.any(axis=0))).size:
        raise ValueError(
            f"the box of actions is unbounded along axes {unbounded.tolist()}: pass action_low= "
            "and action_high="
        )
    for name, one in zip(("action_low", "action_high"), corners, strict=True):
        # Bounds that depend on traced parameters cannot be checked.
        if not (checks.is_traced(inside := space.contains(np.asarray(one))) or np.all(inside)):
            raise ValueError(f"{name} is {one!s}, which is not in {space}")
    return np.stack(corners)


def _actions(space: object, given: object) -> Tables:
    if given is None:
        if not is_discrete(space):
            raise ValueError(
                f"actions are {space}, which is neither Discrete nor a Box of floats: pass "
                "actions=[...] with the ones to choose from"
            )
        return first_value(space) + np.arange(space.n, dtype=np.int32)
    if not isinstance(given, Sized) or getattr(given, "ndim", 1) == 0 or len(given) == 0:
        raise ValueError(f"actions must be a list of actions from {space}, got {given!r}")
    if is_composite(space):
        return _composite_actions(space.spaces, given)
    if not is_shaped(space):
        raise ValueError(f"actions are {space}, but must be made of numbers of a fixed shape")
    if checks.is_traced(checks.array("actions", given)):
        raise TypeError("actions are checked against the space, so they cannot be traced")
    values = np.asarray(given)
    if values.size != len(values) * np.prod(space.shape):
        raise ValueError(f"actions must list actions of shape {space.shape}, got {given!r}")
    values = values.reshape(-1, *space.shape)
    table = values.astype(space.dtype)
    for asked, action in zip(values, table, strict=True):
        is_whole = table.dtype.kind == "f" or np.all(asked == action)
        # Bounds that depend on traced parameters cannot be checked.
        is_inside = checks.is_traced(inside := space.contains(action)) or np.all(inside)
        if not (is_whole and is_inside):
            raise ValueError(f"actions has {asked!s}, which is not in {space}")
    return table


def _composite_actions(parts: Any, given: Any) -> Tables:
    """One table for each part of a Tuple or Dict space."""
    names = list(parts) if isinstance(parts, Mapping) else range(len(parts))
    try:
        if any(len(action) != len(parts) for action in given):
            raise IndexError
        columns = {name: [action[name] for action in given] for name in names}
    except (TypeError, LookupError):
        raise ValueError(f"each action must have the parts of {parts}, got {given!r}") from None
    tables = {name: _actions(parts[name], column) for name, column in columns.items()}
    return tables if isinstance(parts, Mapping) else tuple(tables.values())
