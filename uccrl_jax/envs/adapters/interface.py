"""Translating between a gymnax or Gymnasium environment and a learner."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import chex
import jax
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Pytree, Scalar, namespace, static
from uccrl_jax.core.types import SameArray
from uccrl_jax.envs.actions import BoxActions
from uccrl_jax.envs.adapters.action_tables import Tables, action_choices
from uccrl_jax.envs.adapters.classic import TASKS, Task
from uccrl_jax.envs.adapters.spaces import (
    first_value,
    is_box,
    is_discrete,
)
from uccrl_jax.envs.box import UNBOUNDED, Bound
from uccrl_jax.envs.gain import Gain, check_gain, is_left_unknown
from uccrl_jax.envs.spec import Spec, make_spec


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
    """The arguments from `time_limit` on are `from_gymnax`'s. A classic `task` gives defaults."""
    needs_advice = terminal_reward is None and (is_named or reward_range is None)
    bonus = checks.number("terminal_reward", 0.0 if terminal_reward is None else terminal_reward)
    if reward_range is None:
        if task is None:
            raise ValueError(
                "pass reward_range=(low, high), which bounds every reward. It is known only for "
                f"these tasks, with no wrapper or subclass that could change it: {', '.join(TASKS)}"
            )
        reward_range = task.reward_range(observations, action_space, bonus)
    table, described = action_choices(action_space, task, actions, action_low, action_high)
    if mapped is not None and (low is None or high is None):
        raise ValueError(
            f"observe needs low=[...] and high=[...], the box for its {mapped.size} numbers"
        )
    states: dict[str, Any]
    if mapped is None and is_discrete(observations):
        if low is not None or high is not None:
            raise ValueError("low and high are for Box observations, but these are Discrete")
        first = first_value(observations)
        states = {"low": first, "high": first + int(observations.n) - 1, "discrete": True}
    elif mapped is not None or is_box(observations):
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
        advice=task.advice() if task is not None and needs_advice else None,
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
