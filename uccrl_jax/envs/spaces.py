"""From the spaces of gymnax and Gymnasium to a box of states and numbered actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Pytree, Scalar, namespace, static
from uccrl_jax.envs.spec import Spec, check_gain, finite_spec, make_spec

_UNBOUNDED = 1e30
"""Both libraries also write "no bound" as the largest float32."""


class Interface(Pytree):
    """Translates between a foreign environment and a learner, in NumPy or JAX."""

    spec: Spec
    actions: Any  # [A, ...], what each of the learner's actions stands for
    terminal_reward: Scalar
    optimal_gain: Scalar  # or None
    first_state: int = static()  # of a discrete space
    clips: bool = static()

    def observe(self, raw: Any) -> Any:
        xp = namespace(raw)
        obs = xp.ravel(xp.asarray(raw)).astype(xp.float32) - self.first_state
        bounds = (xp.asarray(x, xp.float32) for x in (self.spec.states.low, self.spec.states.high))
        return xp.clip(obs, *bounds) if self.clips else obs

    def outcome(self, reward: Any, terminated: Any, final: Any, following: Any) -> tuple[Any, Any]:
        """The reward and the next state to learn from. `following` is where the run goes on.

        Termination is a jump to a fresh start. A time limit is no part of the problem.
        """
        xp = namespace(terminated, final)
        bonus = xp.where(terminated, self.terminal_reward, 0)
        return reward + bonus, xp.where(terminated, following, final)


def interface(
    observations: Any,
    action_space: Any,
    *,
    reward_range: tuple[float, float],
    terminal_reward: Scalar = 0.0,
    low: float | Sequence[float] | None = None,
    high: float | Sequence[float] | None = None,
    actions: Any = None,
    optimal_gain: Scalar = None,
    span: Scalar = None,
) -> Interface:
    """The arguments after the two spaces are those of `from_gymnax`."""
    table = _actions(action_space, actions)
    is_discrete = type(observations).__name__ == "Discrete"
    if is_discrete:
        if low is not None or high is not None:
            raise ValueError("low and high are for Box observations, but these are Discrete")
        spec = finite_spec(int(observations.n), len(table), reward_range, span)
    elif type(observations).__name__ == "Box":
        spec = make_spec(
            num_actions=len(table),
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
        None if optimal_gain is None else check_gain(optimal_gain, spec),
        first_state=int(getattr(observations, "start", 0)) if is_discrete else 0,
        clips=low is not None or high is not None,
    )


def _bound(name: str, given: Any, space: Any) -> tuple[float, ...]:
    declared = np.broadcast_to(getattr(space, name), space.shape).ravel()
    if given is not None:
        return checks.for_each_axis(
            name, np.squeeze(checks.array(name, given)).tolist(), len(declared)
        )
    if (unbounded := np.flatnonzero(abs(declared.astype(float)) > _UNBOUNDED)).size:
        raise ValueError(
            f"observations are unbounded along axes {unbounded.tolist()}: pass low=[...] and "
            "high=[...], and they will be clipped to that box"
        )
    return tuple(declared.tolist())


def _actions(space: Any, given: Any) -> np.ndarray:
    if given is None:
        if type(space).__name__ != "Discrete":
            raise ValueError(
                f"actions are {space}, but these learners need a finite number: pass "
                "actions=[...] with the ones to choose from, such as actions=[-1.0, 0.0, 1.0]"
            )
        return int(getattr(space, "start", 0)) + np.arange(space.n, dtype=np.int32)
    values, size = checks.array("actions", given), int(np.prod(space.shape))
    if values.ndim == 0 or len(values) == 0 or values.size != len(values) * size:
        raise ValueError(f"actions must list actions of shape {space.shape}, got {given!r}")
    table = values.reshape(-1, *space.shape).astype(space.dtype)
    for asked, action in zip(values.reshape(table.shape), table, strict=True):
        if not (np.all(space.contains(action)) and np.allclose(asked, action)):
            raise ValueError(f"actions has {asked!s}, which is not in {space}")
    return table
