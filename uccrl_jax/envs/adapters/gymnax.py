"""gymnax environments, as continuing problems that run inside `run`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import chex
import jax
import jax.numpy as jnp

from uccrl_jax.core import checks, reprs
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.traced import Traced, trace
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.core.random import fixed_key
from uccrl_jax.envs.adapters.spaces import Interface, interface
from uccrl_jax.envs.base import Env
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
    env: GymnaxEnv,
    params: object = None,
    *,
    reward_range: tuple[float, float],
    terminal_reward: Scalar = 0.0,
    low: float | Sequence[float] | None = None,
    high: float | Sequence[float] | None = None,
    actions: object = None,
    optimal_gain: Scalar | None = None,
    span: Scalar | None = None,
) -> Env:
    """Wrap what `gymnax.make` returns.

    An average-reward learner never stops. Termination is part of the problem: a jump to a fresh
    start, which the learner sees. A time limit is not: the learner learns where the step really
    led, and carries on from the fresh start.

    Args:
        env, params: the environment and its parameters, which can be vmapped. Stacked parameters
            give a stack of environments, for `jax.vmap`.
        reward_range: bounds on every reward, `terminal_reward` included.
        terminal_reward: added on termination. Without it, a task that pays the same at every
            step, as CartPole and MountainCar do, has nothing to learn.
        low, high: clip observations to this box. Needed if they are unbounded.
        actions: the actions to choose from. Needed if they are continuous.
        optimal_gain, span: as in `make_env`.
    """
    if not all(hasattr(env, name) for name in ("step_env", "default_params")):
        raise TypeError(
            f"env must be a gymnax environment, as in env, params = gymnax.make(...), got {env!r}"
        )
    params = env.default_params if params is None else params

    def wrap(params: object) -> Env:
        with jax.ensure_compile_time_eval():
            translator = interface(
                env.observation_space(params),
                env.action_space(params),
                reward_range=reward_range,
                terminal_reward=terminal_reward,
                low=low,
                high=high,
                actions=actions,
                optimal_gain=optimal_gain,
                span=span,
            )
        key = jax.eval_shape(fixed_key)
        reset = trace("reset", env.reset, key, params)
        action = jax.tree.map(lambda table: table[0], translator.actions)
        step = trace("step", env.step, key, reset.shapes[1], action, params, then=_needed)
        return _Gymnax(env.name, reset, step, params, translator)

    axes = _stacked_axes(params, env.default_params)
    return jax.vmap(wrap, [axes])(params) if jax.tree.leaves(axes) else wrap(params)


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
        obs, no = self.interface.observe(raw), jnp.array(False)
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
        chosen = jax.tree.map(lambda table: jnp.asarray(table)[action], self.interface.actions)
        raw, inner, reward, terminated, truncated, last = self.traced_step(
            noise, state.inner, chosen, self.params
        )
        obs, final = map(self.interface.observe, (raw, last))
        # The engine checks arrivals only, so a fresh start outside the box is passed on as one.
        final = jnp.where(self.spec.states.contains(obs), final, obs)
        reward, arrival = self.interface.outcome(reward.astype(jnp.float32), terminated, final, obs)
        endings = (x.reshape(()).astype(bool) for x in (terminated, truncated))
        return _State(inner, obs, arrival, *endings), reward
