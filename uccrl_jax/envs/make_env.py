"""A user's own problem, from plain functions."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.functions import live
from uccrl_jax.core.compiler.traced import Traced, shapes_of, trace
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.random import fixed_key
from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.envs.actions import ActionSpace, action_space
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.box import Bound, corner
from uccrl_jax.envs.certified import certified_gain
from uccrl_jax.envs.gain import UNKNOWN, Gain, check_gain
from uccrl_jax.envs.spec import Spec, make_spec


@modes.without_debugging()
def make_env(
    *,
    reset: Callable[..., Any],
    step: Callable[..., Any],
    low: Bound,
    high: Bound,
    num_actions: int | None = None,
    actions: ArrayLike | None = None,
    action_low: Bound | None = None,
    action_high: Bound | None = None,
    reward_range: tuple[float, float] = (0.0, 1.0),
    discrete: bool | Sequence[bool] = False,
    noise: Callable[..., Any] | None = None,
    mean_reward: Callable[..., Any] | None = None,
    masses: Callable[..., Any] | None = None,
    optimal_gain: Scalar = None,
    gain_error: Scalar = 0.0,
    span: Scalar = None,
    smoothness: Smoothness | Sequence[Scalar] | None = None,
    periodic: bool = False,
    horizon: int | None = None,
) -> Env:
    """Make an environment from functions that JAX can trace. Everything is in your own units.

    Args:
        reset: `reset(key) -> state`, of shape [d].
        step: `step(noise, state, action) -> (next_state, reward)`.
        low, high: the box that holds every state; one number, or one for each axis.
        num_actions: actions are the integers from 0 to `num_actions − 1`.
        actions: in its place, a list of numbers or of vectors. Your functions get the listed
            value, while learners and policies use its index.
        action_low, action_high: in its place, a box. An action is then a float32 vector in it.
        reward_range: bounds on every reward.
        discrete: whether states are whole numbers; once, or for each axis. They are then the cells.
        noise: `noise(key)` draws one step's randomness. Without it `step` gets the key itself.
        mean_reward: `mean_reward(state, action)`, for pseudo-regret.
        masses: `masses(state, action, *edges)`, the next state's probability of each cell, given
            the cells' edges along each axis. Diagnostics use it.
        optimal_gain: ρ*, for regret. If it is unset, and `masses` and `smoothness` are given,
            it comes from `certified_gain`.
        gain_error: a bound on the error of the `optimal_gain` given.
        span: a bound on the span of the optimal bias.
        smoothness: a `Smoothness`, or (α, κ, L_r, L_s, L_κ).
        periodic: whether the next state's density is smooth across opposite edges.
        horizon: the steps of an episode, after which `reset` is called again. `optimal_gain` is
            then V*/H: the optimal expected return of an episode, divided by its steps.
    """
    if masses is not None and mean_reward is None:
        raise ValueError("masses needs mean_reward too: together they are the model")
    space = action_space(num_actions, actions, action_low, action_high)
    functions = _trace_all(reset, step, noise, mean_reward, masses, space)
    dim = functions.reset.shapes.size
    spec = make_spec(
        num_actions=num_actions,
        actions=actions,
        action_low=action_low,
        action_high=action_high,
        discrete=discrete,
        low=corner("low", low, dim),
        high=corner("high", high, dim),
        reward_range=reward_range,
        span=span,
        smoothness=smoothness,
        periodic=periodic,
        horizon=horizon,
    )
    error = checks.number("gain_error", gain_error, "[0, inf)")
    env = _Custom(functions, spec, None, error)
    if optimal_gain is not None:
        return env._replace(gain=check_gain(optimal_gain, spec.rewards))
    if masses is not None and smoothness is not None and horizon is None:
        bound = certified_gain(env)
        return env._replace(gain=Gain.of(bound.gain, spec.rewards), error=bound.error)
    return env


class _Functions(NamedTuple):
    reset: Traced
    noise: Traced
    step: Traced
    mean_reward: Traced | None
    masses: Traced | None  # on two cells an axis, to notice a later change
    live_masses: Callable[..., Any] | None  # the edges vary in number, so it cannot be frozen


class _Custom(Env):
    has_settings = False

    functions: _Functions
    declared: Spec
    gain: Gain | None
    error: Scalar

    @property
    def spec(self) -> Spec:
        return self.declared

    @property
    def optimal_gain(self) -> Scalar:
        return self.precise_gain.total

    @property
    def precise_gain(self) -> Gain:
        return self.gain or UNKNOWN

    @property
    def gain_error(self) -> Scalar:
        return self.error

    def without_masses(self) -> Self:
        return self._replace(functions=self.functions._replace(masses=None, live_masses=None))

    def describe(self) -> str:
        return f"make_env(step={self.functions.step.program.name})"

    def reset(self, key: jax.Array) -> jax.Array:
        return self.functions.reset(key)

    def observe(self, state: jax.Array) -> jax.Array:
        return state.astype(jnp.float32)

    def noise(self, key: jax.Array) -> Any:
        return self.functions.noise(key)

    def step(
        self, noise: Any, state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        return self.functions.step(noise, state, self.spec.actions.value(action))

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array | None:
        mean = self.functions.mean_reward
        return None if mean is None else mean(state, self.spec.actions.value(action))

    def masses(self, obs: jax.Array, action: jax.Array, *edges: jax.Array) -> jax.Array | None:
        frozen, masses = self.functions.masses, self.functions.live_masses
        if frozen is None or masses is None:
            return None
        if not frozen.is_current():
            raise ValueError("masses has changed since make_env saw it: call make_env again")
        return _float(masses(obs, self.spec.actions.value(action), *edges))


def _trace_all(
    reset: Any, step: Any, noise: Any, mean_reward: Any, masses: Any, space: ActionSpace
) -> _Functions:
    """Trace the functions, and check what they return."""
    key = jax.eval_shape(fixed_key)
    action = jax.eval_shape(lambda: space.value(space.blank()))
    draw = trace("noise", _the_key if noise is None else noise, key)
    start = shapes_of("reset", reset, key, then=jnp.asarray)
    if start.ndim != 1 or start.size == 0:
        raise ValueError(f"reset must return a state of shape [d], got shape {start.shape}")

    def check_step(pair: Any, dtype: Any = None) -> tuple[jax.Array, jax.Array]:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError("step must return a pair (next_state, reward)")
        if (following := jnp.asarray(pair[0], dtype)).shape != start.shape:
            raise ValueError(
                f"step returns a state of shape {following.shape}, but reset of {start.shape}"
            )
        return following, _reward("step", pair[1])

    # A start written as [0] must not truncate the states that follow.
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "scatter inputs have incompatible types")
        try:
            following, _ = shapes_of("step", step, draw.shapes, start, action, then=check_step)
        except FutureWarning as error:
            raise ValueError(
                f"step stores numbers in a state of {start.dtype}, which would truncate them: "
                "have reset return floats, such as [0.0]"
            ) from error
    with jax.numpy_dtype_promotion("standard"):
        state = jax.ShapeDtypeStruct(start.shape, jnp.promote_types(start.dtype, following.dtype))

    if mean_reward is not None:
        then = functools.partial(_reward, "mean_reward")
        mean_reward = trace("mean_reward", mean_reward, state, action, then=then)
    model: tuple[Any, Any] = None, None
    if masses is not None:
        obs, edges = (jax.ShapeDtypeStruct((size,), jnp.float32) for size in (state.size, 3))
        model = trace("masses", masses, obs, action, *[edges] * state.size), live(masses)
    reset = trace("reset", reset, key, then=lambda x: jnp.asarray(x, state.dtype))
    step = trace(
        "step", step, draw.shapes, state, action, then=lambda x: check_step(x, state.dtype)
    )
    return _Functions(reset, draw, step, mean_reward, *model)


def _the_key(key: jax.Array) -> jax.Array:
    return key


def _reward(name: str, value: Any) -> jax.Array:
    if (reward := _float(value)).shape:
        raise ValueError(f"{name} must return a reward of shape (), got shape {reward.shape}")
    return reward


def _float(value: Any) -> jax.Array:
    return jnp.asarray(value).astype(jnp.float32)
