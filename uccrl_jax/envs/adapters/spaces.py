"""From the spaces of gymnax and Gymnasium to a box of states and numbered actions."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any, Protocol, TypeAlias, TypeGuard

import chex
import jax
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Pytree, Scalar, namespace, static
from uccrl_jax.core.types import Array, SameArray, Truth
from uccrl_jax.envs.gain import Gain, check_gain
from uccrl_jax.envs.spec import Spec, finite_spec, make_spec

_UNBOUNDED = 1e30
"""Both libraries also write "no bound" as the largest float32."""

Tables: TypeAlias = "Array | tuple[Tables, ...] | dict[str | int, Tables]"
"""[A, ...], what each action stands for. A Tuple or Dict space has a table for each part."""


class _Discrete(Protocol):
    n: int


class _Shaped(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype

    def contains(self, x: np.ndarray) -> Truth: ...


class _Composite(Protocol):
    spaces: Sequence[object] | Mapping[str, object]


class Interface(Pytree):
    """Translates between a foreign environment and a learner, in NumPy or JAX."""

    spec: Spec
    actions: Tables
    terminal_reward: Scalar
    optimal_gain: Gain | None
    clips: bool = static()

    def observe(self, raw: SameArray) -> SameArray:
        xp = namespace(raw)
        obs = xp.ravel(xp.asarray(raw)).astype(xp.float32)
        dim = self.spec.dim
        rule = f"an observation has {obs.size} numbers, but observation_space has {dim}"
        with checks.returned(rule, obs):
            chex.assert_shape(obs, (dim,))
        bounds = (xp.asarray(x, xp.float32) for x in (self.spec.states.low, self.spec.states.high))
        return xp.clip(obs, *bounds) if self.clips else obs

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
    reward_range: tuple[float, float],
    terminal_reward: Scalar = 0.0,
    low: float | Sequence[float] | None = None,
    high: float | Sequence[float] | None = None,
    actions: object = None,
    optimal_gain: Scalar | None = None,
    span: Scalar | None = None,
) -> Interface:
    """The arguments after the two spaces are those of `from_gymnax`."""
    table = _actions(action_space, actions)
    count = len(jax.tree.leaves(table)[0])
    if _is_discrete(observations):
        if low is not None or high is not None:
            raise ValueError("low and high are for Box observations, but these are Discrete")
        spec = finite_spec(int(observations.n), count, reward_range, span, _first(observations))
    elif _is_box(observations):
        spec = make_spec(
            num_actions=count,
            low=_bound("low", low, observations),
            high=_bound("high", high, observations),
            reward_range=reward_range,
            span=span,
        )
    else:
        raise ValueError(
            f"observations are {observations}, but must be a Box or Discrete: wrap the "
            "environment to return a few numbers, as Gymnasium's TransformObservation can"
        )
    return Interface(
        spec,
        table,
        checks.number("terminal_reward", terminal_reward),
        None if optimal_gain is None else check_gain(optimal_gain, spec.rewards),
        clips=low is not None or high is not None,
    )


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


def _bound(name: str, given: object, space: _Shaped) -> tuple[float, ...]:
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
    if (unbounded := np.flatnonzero(abs(declared.astype(float)) > _UNBOUNDED)).size:
        raise ValueError(
            f"observations are unbounded along axes {unbounded.tolist()}: pass low=[...] and "
            "high=[...], and they will be clipped to that box"
        )
    return tuple(declared.tolist())


def _actions(space: object, given: object) -> Tables:
    if given is None:
        if not _is_discrete(space):
            raise ValueError(
                f"actions are {space}, but these learners need a finite number: pass "
                "actions=[...] with the ones to choose from, such as actions=[-1.0, 0.0, 1.0]"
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
