"""A user's own problem, from plain functions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.envs.protocol import Box, Env, Spec, check_reward_range


def make_env(
    *,
    reset: Callable[..., Any],
    step: Callable[..., Any],
    num_actions: int,
    low: float | Sequence[float],
    high: float | Sequence[float],
    reward_range: tuple[float, float] = (0.0, 1.0),
    noise: Callable[..., Any] | None = None,
    mean_reward: Callable[..., Any] | None = None,
    optimal_gain: Scalar = None,
    span: Scalar = None,
    smoothness: Smoothness | Sequence[Scalar] | None = None,
    periodic: bool = False,
) -> Env:
    """Make an environment from functions that JAX can trace. Everything is in your own units.

    Args:
        reset: `reset(key) -> state`, of shape [d].
        step: `step(noise, state, action) -> (next_state, reward)`.
        num_actions: actions are the integers from 0 to `num_actions − 1`.
        low, high: the box that holds every state; one number, or one for each axis.
        reward_range: bounds on every reward.
        noise: `noise(key)` draws one step's randomness, which is faster than drawing it in
            `step`. Without it `step` gets the key itself.
        mean_reward: `mean_reward(state, action)`, for pseudo-regret.
        optimal_gain: ρ*, for regret.
        span: a bound on the span of the optimal bias.
        smoothness: a `Smoothness`, or (α, κ, L_r, L_s, L_κ).
        periodic: whether the next state's density is smooth across opposite edges.
    """
    functions = {"reset": reset, "step": step, "noise": noise, "mean_reward": mean_reward}
    for name, function in functions.items():
        if not callable(function) and (function is not None or name in ("reset", "step")):
            raise TypeError(f"{name} must be a function, got {function!r}")
    dim, dtype = _check_shapes(reset, step, noise, mean_reward)
    states = Box(_corner("low", low, dim), _corner("high", high, dim))
    states.check("the box from low to high")
    bottom, top = check_reward_range(reward_range)
    if optimal_gain is not None:
        optimal_gain = checks.number("optimal_gain", optimal_gain, f"[{bottom}, {top}]")
    return _Custom(
        reset_fn=reset,
        step_fn=step,
        noise_fn=noise,
        mean_fn=mean_reward,
        dtype=dtype,
        declared=Spec(
            states=states,
            num_actions=checks.integer("num_actions", num_actions),
            rewards=Box(bottom, top),
            periodic=checks.flag("periodic", periodic),
        ),
        gain=optimal_gain,
        span=None if span is None else checks.number("span", span, "[0, inf]"),
        smoothness=_as_smoothness(smoothness),
    )


class _Custom(Env):
    reset_fn: Callable[..., Any] = static()
    step_fn: Callable[..., Any] = static()
    noise_fn: Callable[..., Any] | None = static()
    mean_fn: Callable[..., Any] | None = static()
    dtype: np.dtype = static()
    declared: Spec = static()
    gain: Scalar
    span: Scalar
    smoothness: Smoothness | None

    @property
    def optimal_gain(self) -> Scalar:
        return math.nan if self.gain is None else self.gain

    @property
    def spec(self) -> Spec:
        states, rewards = self.declared.states, self.declared.rewards
        height = rewards.high - rewards.low
        constants = self.smoothness
        if constants is not None:
            widths = [high - low for low, high in zip(states.low, states.high, strict=True)]
            stretch = max(widths) ** constants.alpha
            constants = constants._replace(
                reward=constants.reward * (stretch / height),
                transition=constants.transition * stretch,
                density=constants.density * (math.prod(widths) * max(widths) ** constants.beta),
            )
        span = math.nan if self.span is None else self.span / height
        return self.declared._replace(span=span, smoothness=constants)

    def describe(self) -> str:
        return f"make_env(step={getattr(self.step_fn, '__name__', 'function')})"

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.asarray(self.reset_fn(key)).astype(self.dtype)

    def observe(self, state: jax.Array) -> jax.Array:
        return state.astype(jnp.float32)

    def noise(self, key: jax.Array) -> Any:
        return key if self.noise_fn is None else self.noise_fn(key)

    def step(
        self, noise: Any, state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        following, reward = self.step_fn(noise, state, action)
        return jnp.asarray(following).astype(self.dtype), jnp.asarray(reward).astype(jnp.float32)

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array | None:
        if self.mean_fn is None:
            return None
        return jnp.asarray(self.mean_fn(state, action)).astype(jnp.float32)


def _check_shapes(
    reset: Callable[..., Any],
    step: Callable[..., Any],
    noise: Callable[..., Any] | None,
    mean_reward: Callable[..., Any] | None,
) -> tuple[int, np.dtype]:
    """Trace the functions without running them. Returns the state's length and type."""
    key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
    action = jax.ShapeDtypeStruct((), jnp.int32)

    def stepped(key: jax.Array, state: jax.Array, action: jax.Array) -> list[jax.Array]:
        pair = step(key if noise is None else noise(key), state, action)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError("step must return a pair (next_state, reward)")
        return [jnp.asarray(part) for part in pair]

    state = _shape_of("reset", lambda key: jnp.asarray(reset(key)), key)
    if state.ndim != 1 or state.size == 0:
        raise ValueError(f"reset must return a state of shape [d], got shape {state.shape}")
    following, reward = _shape_of("step", stepped, key, state, action)
    if following.shape != state.shape:
        raise ValueError(
            f"step returns a state of shape {following.shape}, but reset one of {state.shape}"
        )
    rewards = {"step": reward}
    if mean_reward is not None:
        mean = _shape_of(
            "mean_reward", lambda *args: jnp.asarray(mean_reward(*args)), state, action
        )
        rewards["mean_reward"] = mean
    for name, value in rewards.items():
        if value.shape != ():
            raise ValueError(f"{name} must return a reward of shape (), got shape {value.shape}")
    # A start written as [0] must not truncate the states that follow.
    is_float = jnp.issubdtype(following.dtype, jnp.floating)
    return state.size, following.dtype if is_float else np.promote_types(
        state.dtype, following.dtype
    )


def _shape_of(name: str, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return jax.eval_shape(function, *args)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"JAX cannot trace {name}: use jax.numpy for NumPy and math, and jnp.where for `if`"
        ) from error


def _corner(name: str, value: Any, dim: int) -> tuple[float, ...]:
    if checks.is_traced(value):
        checks.constant(name, value)
    if np.isinf(checks.array(name, value)).any():
        raise ValueError(
            f"{name} is {value}, but the box must be bounded: clip the state in step, or "
            "squash it with a function such as tanh"
        )
    return tuple(checks.constant(name, x) for x in checks.for_each_axis(name, value, dim))


def _as_smoothness(value: Any) -> Smoothness | None:
    if value is None or isinstance(value, Smoothness):
        return value
    if not isinstance(value, tuple | list) or len(value) != 5:
        raise ValueError(f"smoothness must be (alpha, kappa, L_r, L_s, L_kappa), got {value!r}")
    return Smoothness(*value)
