"""From the spaces of gymnax and Gymnasium to a box of states, and numbered actions or a box."""

from collections.abc import Mapping, Sequence, Sized
from types import ModuleType
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeGuard

import chex
import jax
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Pytree, Scalar, namespace, static
from uccrl_jax.core.types import Array, SameArray, Truth
from uccrl_jax.envs.actions import BoxActions
from uccrl_jax.envs.adapters.classic import TASKS, Task
from uccrl_jax.envs.box import UNBOUNDED, Bound
from uccrl_jax.envs.gain import Gain, check_gain, is_left_unknown
from uccrl_jax.envs.spec import Spec, make_spec

Tables: TypeAlias = "Array | tuple[Tables, ...] | dict[str | int, Tables]"
"""[A, ...], what each action stands for. A Tuple or Dict space has a table for each part.

A box of actions has two rows: its corners, in the shape and type of the foreign space.
"""


class _Discrete(Protocol):
    n: int


class _Shaped(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype

    def contains(self, x: np.ndarray) -> Truth: ...


class _Composite(Protocol):
    spaces: Sequence[object] | Mapping[str, object]


class Mapped(NamedTuple):
    """The vectors that a user's `observe` returns, in place of the space of observations."""

    size: int

    @property
    def shape(self) -> tuple[int]:
        return (self.size,)


class Interface(Pytree):
    """Translates between a foreign environment and a learner, in NumPy or JAX."""

    spec: Spec
    actions: Tables
    terminal_reward: Scalar
    optimal_gain: Gain | None
    clips: bool = static()
    advice: str | None = static()  # why a learner that ignores endings is refused, if it is

    def observe(self, raw: SameArray) -> SameArray:
        xp = namespace(raw)
        obs = xp.ravel(xp.asarray(raw)).astype(xp.float32)
        dim = self.spec.dim
        rule = f"an observation has {obs.size} numbers, but observation_space has {dim}"
        with checks.returned(rule, obs):
            chex.assert_shape(obs, (dim,))
        bounds = (xp.asarray(x, xp.float32) for x in (self.spec.states.low, self.spec.states.high))
        return xp.clip(obs, *bounds) if self.clips else obs

    def foreign(self, action: SameArray) -> Any:
        """A learner's action, as the environment takes it."""
        xp = namespace(action)
        if not isinstance(self.spec.actions, BoxActions):
            return jax.tree.map(lambda table: xp.asarray(table)[action], self.actions)
        # In float32 an end of the box may lie just outside the space.
        low, high = xp.asarray(self.actions)
        return xp.clip(action.reshape(low.shape).astype(low.dtype), low, high)

    def outcome(
        self,
        reward: SameArray,
        terminated: SameArray | bool,
        final: SameArray,
        following: SameArray,
    ) -> tuple[SameArray, SameArray]:
        """The reward and the next state to learn from. `following` is where the run goes on.

        Termination is a jump to a fresh start. A time limit is no part of the problem.
        """
        xp = namespace(terminated, final)
        with checks.returned("a reward must be one number", reward):
            chex.assert_size(reward, 1)
        terminated = xp.reshape(terminated, ())
        bonus = xp.where(terminated, self.terminal_reward, 0)
        return reward.reshape(()) + bonus, xp.where(terminated, following, final)


def interface(
    observations: object,
    action_space: object,
    *,
    task: Task | None,
    is_named: bool,
    mapped: Mapped | None,
    time_limit: int | None,
    reward_range: tuple[float, float] | None,
    terminal_reward: Scalar | None,
    low: float | Sequence[float] | None = None,
    high: float | Sequence[float] | None = None,
    actions: object = None,
    action_low: Bound | None = None,
    action_high: Bound | None = None,
    optimal_gain: Scalar | None = None,
    span: Scalar | None = None,
) -> Interface:
    """The arguments from `time_limit` on are those of `from_gymnax`. `task` fills in any unset."""
    is_unprompted = terminal_reward is None and (is_named or reward_range is None)
    bonus = checks.number("terminal_reward", 0.0 if terminal_reward is None else terminal_reward)
    if reward_range is None:
        if task is None:
            raise ValueError(
                "pass reward_range=(low, high), which bounds every reward. It is known only for "
                f"these tasks, with no wrapper or subclass that could change it: {', '.join(TASKS)}"
            )
        reward_range = task.reward_range(observations, action_space, bonus)
    table, described = _choices(action_space, task, actions, action_low, action_high)
    if mapped is not None and (low is None or high is None):
        raise ValueError(
            f"observe needs low=[...] and high=[...], the box for its {mapped.size} numbers"
        )
    states: dict[str, Any]
    if mapped is None and _is_discrete(observations):
        if low is not None or high is not None:
            raise ValueError("low and high are for Box observations, but these are Discrete")
        first = _first(observations)
        states = {"low": first, "high": first + int(observations.n) - 1, "discrete": True}
    elif mapped is not None or _is_box(observations):
        reach = None if task is None else task.reach
        states = {
            name: _bound(name, given, mapped or observations, reach)
            for name, given in (("low", low), ("high", high))
        }
    else:
        raise ValueError(
            f"observations are {observations}, but must be a Box or Discrete: pass observe=, a "
            "function that turns one into a few numbers"
        )
    spec = make_spec(**states, **described, reward_range=reward_range, span=span)
    if is_left_unknown(optimal_gain):
        optimal_gain = None
    return Interface(
        spec._replace(time_limit=time_limit),
        table,
        bonus,
        None if optimal_gain is None else check_gain(optimal_gain, spec.rewards),
        clips=low is not None or high is not None,
        advice=task.advice() if task is not None and is_unprompted else None,
    )


def as_vector(xp: ModuleType, returned: object) -> Any:
    """What a user's `observe` returned, as float32 [d], in NumPy or `jax.numpy`."""
    rule = "observe must return a number or an array of numbers"
    try:
        vector = xp.ravel(xp.asarray(returned))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{rule}, got {type(returned).__name__}") from error
    if vector.dtype.kind in "OSUc" or not vector.size:
        raise ValueError(
            f"{rule}, got {type(returned).__name__}{'' if vector.size else ' of size 0'}"
        )
    return vector.astype(xp.float32)


def _is_a(kind: str, space: object) -> bool:
    """By name, since either library may be missing."""
    return any(base.__name__ == kind for base in type(space).__mro__)


def _is_discrete(space: object) -> TypeGuard[_Discrete]:
    return _is_a("Discrete", space)


def _is_box(space: object) -> TypeGuard[_Shaped]:
    return _is_a("Box", space)


def _is_composite(space: object) -> TypeGuard[_Composite]:
    return _is_a("Tuple", space) or _is_a("Dict", space)


def _is_shaped(space: object) -> TypeGuard[_Shaped]:
    return getattr(space, "shape", None) is not None


def _first(space: _Discrete) -> int:
    return int(getattr(space, "start", 0))


def _bound(
    name: str, given: object, space: Any, reach: tuple[float, ...] | None
) -> tuple[float, ...]:
    if given is not None:
        values = np.ravel(checks.array(name, given))
        size = int(np.prod(space.shape))
        return checks.for_each_axis(name, np.squeeze(values).tolist(), size)
    if checks.is_traced(getattr(space, name)):
        raise ValueError(
            "the bounds of the observations depend on traced parameters: pass low=[...] and "
            "high=[...] that suit them all"
        )
    declared = np.broadcast_to(getattr(space, name), space.shape).ravel()
    unbounded = np.flatnonzero(abs(declared.astype(float)) > UNBOUNDED)
    if reach is not None and len(reach) == len(unbounded):
        # Nothing is clipped to these, so parameters under which they fail also fail the run.
        declared = declared.copy()
        declared[unbounded] = np.copysign(reach, declared[unbounded])
    elif unbounded.size:
        raise ValueError(
            f"observations are unbounded along axes {unbounded.tolist()}: pass low=[...] and "
            "high=[...], and they will be clipped to that box"
        )
    return tuple(declared.tolist())


def _choices(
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
        if task is not None and listed is None and _is_box(space):
            listed = task.actions(space)
        if listed is not None or not _is_continuous(space):
            table = _actions(space, listed)
            return table, {"num_actions": len(jax.tree.leaves(table)[0])}
    corners = _corners(space, low, high)
    first, last = corners.reshape(2, -1).tolist()
    return corners, {"action_low": first, "action_high": last}


def _is_continuous(space: Any) -> bool:
    return _is_box(space) and np.dtype(space.dtype).kind == "f"


def _corners(space: Any, low: Bound | None, high: Bound | None) -> np.ndarray:
    """[2, ...]: the box of actions, which is the space's own unless bounds are given within it."""
    if not _is_continuous(space):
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
        if not _is_discrete(space):
            raise ValueError(
                f"actions are {space}, which is neither Discrete nor a Box of floats: pass "
                "actions=[...] with the ones to choose from"
            )
        return _first(space) + np.arange(space.n, dtype=np.int32)
    if not isinstance(given, Sized) or getattr(given, "ndim", 1) == 0 or len(given) == 0:
        raise ValueError(f"actions must be a list of actions from {space}, got {given!r}")
    if _is_composite(space):
        return _composite_actions(space.spaces, given)
    if not _is_shaped(space):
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
