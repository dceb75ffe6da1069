"""What the five classic control tasks leave undeclared, in gymnax and Gymnasium alike.

Whatever depends on a task's parameters is read from its spaces, so that it follows them.
"""

import importlib
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Scalar

Range: TypeAlias = tuple[float, float]


class _Rewards(NamedTuple):
    ordinary: Range
    terminating: Range | None


class Task(NamedTuple):
    name: str
    description: str
    rewards: Callable[[Any, Any], _Rewards]  # from the spaces of observations and of actions
    reach: tuple[float, ...] | None = None  # on each unbounded axis, the most that a state can be
    useful_terminal_reward: int | None = None  # for a task that pays the same at every step

    def reward_range(self, observations: object, actions: object, terminal_reward: Scalar) -> Range:
        """The least range that holds every reward, and the 0 that follows a termination."""
        ordinary, terminating = self.rewards(observations, actions)
        extra = _known("reward_range", terminal_reward)
        ends = [0.0, *ordinary, *(x + extra for x in terminating or ())]
        return min(ends), max(ends)

    def actions(self, space: Any) -> list[float]:
        """For a continuous task: full force either way, and none."""
        return [_known("actions", space.low), 0.0, _known("actions", space.high)]

    def advice(self) -> str | None:
        """What a learner that ignores endings must be told, if it would have nothing to learn."""
        if self.useful_terminal_reward is None:
            return None
        return (
            f"{self.name} pays the same at every step, so it has nothing to learn there. Give the "
            f"environment terminal_reward={self.useful_terminal_reward} (in a TOML file, under "
            "[env]), or choose a learner whose understands_endings is True"
        )


def _pendulum(observations: Any, actions: Any) -> _Rewards:
    speed, torque = (_known("reward_range", x.high) for x in (observations, actions))
    cost = math.pi**2 + 0.1 * speed**2 + 0.001 * torque**2
    return _Rewards((-math.ceil(10 * cost) / 10, 0), None)


def _continuous_car(observations: Any, actions: Any) -> _Rewards:
    cost = 0.1 * max(_known("reward_range", x) ** 2 for x in (actions.low, actions.high))
    return _Rewards((-cost, 0), (100 - cost, 100))


def _known(keyword: str, value: Any) -> float:
    """A number, or the last of an array."""
    if checks.is_traced(value):
        raise ValueError(
            f"the default of {keyword} depends on traced values: pass {keyword}= to suit them all"
        )
    return float(np.ravel(value)[-1])


_TASKS = (
    Task(
        "CartPole-v1",
        "Balance a pole on a cart.",
        lambda *_: _Rewards((1, 1), (1, 1)),
        # A search that pushed the reachable states outwards found speeds of 5.7 and 3.6.
        reach=(8.0, 5.0),
        useful_terminal_reward=-1,
    ),
    Task(
        "MountainCar-v0",
        "Drive a weak car up a hill.",
        lambda *_: _Rewards((-1, -1), (-1, -1)),
        useful_terminal_reward=1,
    ),
    Task("Acrobot-v1", "Swing two links above a line.", lambda *_: _Rewards((-1, -1), (0, 0))),
    Task("Pendulum-v1", "Swing a pendulum up, and hold it there.", _pendulum),
    Task("MountainCarContinuous-v0", "Drive up the hill with little force.", _continuous_car),
)
TASKS = {task.name: task for task in _TASKS}


def library(name: str) -> ModuleType:
    """gymnax or gymnasium, which are extras."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError(
            f'{name} is not installed: pip install ".[{name}]" adds it, with the tasks '
            + ", ".join(TASKS),
            name=name,
        ) from None
