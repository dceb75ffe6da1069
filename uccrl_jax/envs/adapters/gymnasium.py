"""Gymnasium environments, made ready for the loop on the host."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.compiler.functions import check_callable
from uccrl_jax.envs.adapters import classic
from uccrl_jax.envs.adapters.interface import Mapped, as_vector
from uccrl_jax.envs.adapters.spaces import is_a

_HARMLESS = {
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "TimeLimit",
}
"""The wrappers that change neither observations, actions nor rewards."""


class Host:
    """An environment or a task's name, with the user's `observe` and `time_limit` applied."""

    def __init__(self, env: Any, observe: Callable[[Any], object] | None, time_limit: object):
        asked = None if time_limit is None else checks.integer("time_limit", time_limit)
        self.env = env = _made(env, asked) if isinstance(env, str) else env
        self.spaces = getattr(env, "observation_space", None), getattr(env, "action_space", None)
        if not all(hasattr(space, "contains") for space in self.spaces):
            raise TypeError(f"env must be a Gymnasium environment or its name, got {env!r}")
        if hasattr(env, "num_envs"):
            raise TypeError("env is a vector environment: pass a single one")
        if observe is not None:
            check_callable("observe", observe)
        own = _own_limit(env)
        if asked and own and asked > own:
            raise ValueError(
                f"time_limit is {asked:,}, but env stops itself after {own:,} steps: give "
                f"gymnasium.make max_episode_steps={asked}, or pass the task's name"
            )
        self.time_limit, self.task = asked or own, _task(env)
        self._observe, self._asked, self._age = observe, asked, 0

    def mapped(self, seed: int) -> Mapped | None:
        """What `observe` returns, going by the first observation."""
        return None if self._observe is None else Mapped(self.reset(seed=seed)[0].size)

    def reset(self, **options: int) -> tuple[Any, object]:
        raw, info = self.env.reset(**options)
        self._age = 0
        return self._seen(raw), info

    def step(self, action: object) -> tuple[Any, Any, bool, bool, object]:
        raw, reward, terminated, truncated, info = self.env.step(action)
        self._age += 1
        is_late = _flag("truncated", truncated) or self._age == self._asked
        return self._seen(raw), reward, _flag("terminated", terminated), is_late, info

    def _seen(self, raw: object) -> object:
        return raw if self._observe is None else as_vector(np, self._observe(raw))


def _flag(name: str, value: Any) -> bool:
    if type(value) is not bool and (np.size(value) != 1 or np.ravel(value)[0] not in (0, 1)):
        raise ValueError(f"step must return {name} as one boolean, got {value!r}")
    return value if type(value) is bool else bool(np.ravel(value)[0])


def _made(name: str, time_limit: int | None) -> Any:
    gymnasium = classic.library("gymnasium")
    try:
        return gymnasium.make(name, max_episode_steps=time_limit)
    except gymnasium.error.Error as error:
        raise ValueError(
            f"Gymnasium cannot make {name!r}: {error} These tasks need no keywords: "
            + ", ".join(classic.TASKS)
        ) from error


def _layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    yield env
    if is_a("Wrapper", env):
        yield from _layers(env.env)


def _own_limit(env: object) -> int | None:
    """`env.spec` has only the outermost limit, and an environment of the user's has no spec."""
    limits = [x._max_episode_steps for x in _layers(env) if _stock_name(x) == "TimeLimit"]
    return int(min(limits)) if limits and min(limits) <= checks.MAX_STEPS else None


def _task(env: object) -> classic.Task | None:
    """The classic task that this is, unless something may have changed its rewards or states."""
    *wrappers, core = _layers(env)
    if not _stock_name(core) or core.spec is None or core.spec.kwargs.get("sutton_barto_reward"):
        return None
    is_plain = set(map(_stock_name, wrappers)) <= _HARMLESS
    return classic.TASKS.get(core.spec.id) if is_plain else None


def _stock_name(layer: object) -> str | None:
    return type(layer).__name__ if type(layer).__module__.startswith("gymnasium.") else None
