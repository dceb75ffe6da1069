"""gymnax environments, as continuing problems that run inside `run`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core import checks, reprs
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.traced import Traced, trace
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.core.random import fixed_key
from uccrl_jax.envs.adapters import classic
from uccrl_jax.envs.adapters.interface import Interface, Mapped, as_vector, interface
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.box import Bound
from uccrl_jax.envs.gain import UNKNOWN, Gain
from uccrl_jax.envs.spec import Spec

_Stepped: TypeAlias = tuple[
    jax.Array, object, jax.Array, jax.Array, jax.Array, dict[str, jax.Array]
]
"""The observation, state, reward, termination, truncation and info."""


class GymnaxEnv(Protocol):
    """The part of gymnax's `Environment` that the adapter uses."""

    @property
    def name(self) -> str: ...
    @property
    def default_params(self) -> object: ...
    @property
    def reset(self) -> Callable[..., tuple[jax.Array, object]]: ...
    @property
    def step(self) -> Callable[..., _Stepped]: ...
    @property
    def observation_space(self) -> Callable[..., object]: ...
    @property
    def action_space(self) -> Callable[..., object]: ...


@modes.without_debugging()
def from_gymnax(
    env: GymnaxEnv | str,
    params: object = None,
    *,
    reward_range: tuple[float, float] | None = None,
    terminal_reward: Scalar | None = None,
    low: float | Sequence[float] | None = None,
    high: float | Sequence[float] | None = None,
    actions: object = None,
    action_low: Bound | None = None,
    action_high: Bound | None = None,
    observe: Callable[[Any], object] | None = None,
    time_limit: int | None = None,
    optimal_gain: Scalar | None = None,
    span: Scalar | None = None,
) -> Env:
    """Make an environment from a gymnax environment, or from the name of a gymnax task.

    It needs the extra `gymnax`. The classic tasks CartPole-v1, MountainCar-v0, Acrobot-v1,
    Pendulum-v1 and MountainCarContinuous-v0 need no keywords. Any other task needs at least
    `reward_range`, as does a subclass or a wrapper that could change a classic one.

    The episodes make one endless run. After a termination the learner sees a jump to a fresh start.
    At a time limit it sees where the step really led, and then plays on from a fresh start.

    Args:
        env: the environment that `gymnax.make` returns, or the name of a task.
        params: its parameters, or a dict of those to change. They can be vmapped, and stacked
            parameters give a stack of environments for `jax.vmap`. Any bounds that depend on them
            must then be given as keywords.
        reward_range: bounds on every reward, with `terminal_reward` added.
        terminal_reward: a number that is added to the reward on termination; 0 by default. Without
            it, an average-reward learner has nothing to learn from a task that pays the same at
            every step, as CartPole and MountainCar do.
        low: the lower corner of a box to which observations are clipped. It is needed with
            `observe`, and if observations are unbounded, except in CartPole.
        high: the upper corner of that box.
        actions: a list of the actions to choose from, such as `[-2, 0, 2]`, or
            `[(0, 1.5), (1, 0.0)]` for a `Tuple` space. A policy returns an index into the list. If
            it is unset, the space must be `Discrete`, or a `Box` of floats, which is flattened into
            a box of actions. The two continuous classic tasks get three forces, unless it is
            `"box"`.
        action_low: the lower corner of a box of actions within the space. It is needed if the
            space is unbounded.
        action_high: the upper corner of that box.
        observe: a function that JAX can trace, from an observation to a few numbers. `low` and
            `high` then bound those numbers, and policies and `data` take them. Without it,
            observations must be a `Box`, which is flattened, or `Discrete`, whose values are then
            the cells.
        time_limit: the most steps of an episode, in place of the task's own limit.
            `spec.time_limit` has the limit, or None if that is traced or differs within a stack.
        optimal_gain: as in `make_env`, for a task that ends.
        span: as in `make_env`.

    Returns:
        An environment for `run` and `sweep`.
    """
    inner = _made(env) if isinstance(env, str) else env
    if not all(hasattr(inner, name) for name in ("step_env", "default_params")):
        raise TypeError(
            "env must be a gymnax environment, as in env, params = gymnax.make(...), or its name, "
            f"got {env!r}"
        )
    params = _with_changes(inner, params, time_limit)
    # A subclass or a wrapper keeps the name, and may change anything else.
    is_stock = type(inner).__module__.startswith("gymnax.environments.classic_control.")
    limit = _limit(inner, params)

    def wrap(params: object) -> Env:
        key = jax.eval_shape(fixed_key)
        reset, seen = trace("reset", inner.reset, key, params), None
        if observe is not None:
            seen = trace("observe", observe, reset.shapes[0], then=_as_vector)
        with jax.ensure_compile_time_eval():
            translator = interface(
                inner.observation_space(params),
                inner.action_space(params),
                task=classic.TASKS.get(inner.name) if is_stock else None,
                is_named=isinstance(env, str),
                mapped=None if seen is None else Mapped(seen.shapes.size),
                time_limit=limit,
                reward_range=reward_range,
                terminal_reward=terminal_reward,
                low=low,
                high=high,
                actions=actions,
                action_low=action_low,
                action_high=action_high,
                optimal_gain=optimal_gain,
                span=span,
            )
        action = jax.tree.map(lambda table: table[0], translator.actions)
        step = trace("step", inner.step, key, reset.shapes[1], action, params, then=_needed)
        return _Gymnax(inner.name, reset, step, params, translator, seen)

    axes = _stacked_axes(params, inner.default_params)
    return jax.vmap(wrap, [axes])(params) if jax.tree.leaves(axes) else wrap(params)


def advice_on(env: Env) -> str | None:
    """Why a learner that ignores endings is refused on this environment, if it is."""
    return env.interface.advice if isinstance(env, _Gymnax) else None


def task_names() -> list[str]:
    """The names of gymnax's tasks, the classic ones first."""
    return list(dict.fromkeys([*classic.TASKS, *classic.library("gymnax").registered_envs]))


def _made(name: str) -> GymnaxEnv:
    return classic.library("gymnax").make(checks.choice("gymnax task", name, task_names()))[0]


def _with_changes(env: GymnaxEnv, params: Any, time_limit: object) -> object:
    """The parameters in gymnax's own form, with any time limit among them."""
    defaults: Any = env.default_params
    if params is None:
        params = defaults
    elif isinstance(params, Mapping) and dataclasses.is_dataclass(defaults):
        known = [one.name for one in dataclasses.fields(defaults)]
        changes = {
            checks.choice(f"parameter of {env.name}", k, known): x for k, x in params.items()
        }
        arrays = {k: jnp.asarray(x) for k, x in changes.items() if isinstance(x, list)}
        params = cast(Any, defaults).replace(**changes | arrays)
    if time_limit is None:
        return params
    if not _has_usual_limit(env, params):
        raise ValueError(f"time_limit cannot be given, since {env.name} has its own rule for that")
    return params.replace(max_steps_in_episode=checks.integer("time_limit", time_limit))


def _has_usual_limit(env: object, params: object) -> bool:
    rule = getattr(getattr(env, "is_truncated", None), "__qualname__", None)
    return rule == "Environment.is_truncated" and hasattr(params, "max_steps_in_episode")


def _limit(env: GymnaxEnv, params: Any) -> int | None:
    """The time limit, if that is one whole number, known before tracing."""
    if not _has_usual_limit(env, params) or checks.is_traced(params.max_steps_in_episode):
        return None
    first, *others = np.unique(np.ceil(np.asarray(params.max_steps_in_episode, np.float64)))
    return int(first) if 1 <= first <= checks.MAX_STEPS and not others else None


def _as_vector(returned: object) -> jax.Array:
    return as_vector(jnp, returned)


def _needed(returned: _Stepped) -> tuple[object, ...]:
    raw, inner, reward, terminated, truncated, info = returned
    for name, flag in {"terminated": terminated, "truncated": truncated}.items():
        with checks.returned(f"{name} must be one flag", flag):
            chex.assert_size(jnp.asarray(flag), 1)
    return raw, inner, reward, terminated, truncated, info["final_observation"]


def _stacked_axes(params: object, defaults: object) -> object:
    """For `vmap`: 0 where a parameter has one more axis than its default."""
    if len({jax.tree.structure(params), jax.tree.structure(defaults)}) > 1:
        return None
    return jax.tree.map(lambda x, one: 0 if jnp.ndim(x) > jnp.ndim(one) else None, params, defaults)


class _State(NamedTuple):
    inner: object
    obs: jax.Array
    arrival: jax.Array
    terminated: jax.Array
    truncated: jax.Array


class _Gymnax(Env):
    has_settings = False

    name: str = static()
    traced_reset: Traced
    traced_step: Traced
    params: object
    interface: Interface
    traced_observe: Traced | None

    @property
    def spec(self) -> Spec:
        return self.interface.spec

    @property
    def optimal_gain(self) -> Scalar:
        return self.precise_gain.total

    @property
    def precise_gain(self) -> Gain:
        return self.interface.optimal_gain or UNKNOWN

    def describe(self) -> str:
        return f"gymnax {self.name}"

    def _summary(self) -> str:
        return reprs.call("from_gymnax", env=reprs.Text(self.name), **self.spec.keywords())

    def reset(self, key: jax.Array) -> _State:
        raw, inner = self.traced_reset(key, self.params)
        obs, no = self._seen(raw), jnp.array(False)
        return _State(inner, obs, obs, no, no)

    def observe(self, state: _State) -> jax.Array:
        return state.obs

    def arrival(self, state: _State) -> jax.Array:
        return state.arrival

    def ended(self, state: _State) -> tuple[jax.Array, jax.Array]:
        return state.terminated, state.truncated

    def termination_bonus(self) -> Scalar:
        return self.interface.terminal_reward

    def step(
        self, noise: jax.Array, state: _State, action: jax.Array, t: Scalar = 0
    ) -> tuple[_State, jax.Array]:
        chosen = self.interface.foreign(jnp.asarray(action))
        raw, inner, reward, terminated, truncated, last = self.traced_step(
            noise, state.inner, chosen, self.params
        )
        obs, final = map(self._seen, (raw, last))
        # The engine checks arrivals only, so a fresh start outside the box is passed on as one.
        final = jnp.where(self.spec.states.contains(obs), final, obs)
        reward, arrival = self.interface.outcome(reward.astype(jnp.float32), terminated, final, obs)
        endings = (x.reshape(()).astype(bool) for x in (terminated, truncated))
        return _State(inner, obs, arrival, *endings), reward

    def _seen(self, raw: jax.Array) -> jax.Array:
        mapped = raw if self.traced_observe is None else self.traced_observe(raw)
        return self.interface.observe(mapped)
