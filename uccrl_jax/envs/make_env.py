"""A user's own problem, from plain functions."""

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence

import chex
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.functions import check_callable, live
from uccrl_jax.core.compiler.traced import shapes_of, trace
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.random import fixed_key
from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.box import Bound, corner
from uccrl_jax.envs.endings import Restarting, check_ending, one_flag
from uccrl_jax.envs.from_functions import Continuing, Functions
from uccrl_jax.envs.gain import Gain, Solved, check_gain, is_left_unknown
from uccrl_jax.envs.gains.certified import certified_gain
from uccrl_jax.envs.gains.discrete import exact_gain
from uccrl_jax.envs.gains.estimated import estimated_gain
from uccrl_jax.envs.spec import Spec, make_spec


@modes.without_debugging()
def make_env(
    *,
    reset: Callable[[jax.Array], ArrayLike],
    step: Callable[..., Sequence[ArrayLike]],
    low: Bound,
    high: Bound,
    num_actions: int | None = None,
    actions: ArrayLike | None = None,
    action_low: Bound | None = None,
    action_high: Bound | None = None,
    reward_range: tuple[float, float] = (0.0, 1.0),
    discrete: bool | Sequence[bool] = False,
    noise: Callable[[jax.Array], object] | None = None,
    mean_reward: Callable[[jax.Array, jax.Array], ArrayLike] | None = None,
    masses: Callable[..., ArrayLike] | None = None,
    action_gap: Callable[[jax.Array, jax.Array, jax.Array], ArrayLike] | None = None,
    optimal_gain: Scalar | None = None,
    gain_error: Scalar = 0.0,
    is_error_estimated: bool = False,
    span: Scalar | None = None,
    smoothness: Smoothness | Sequence[Scalar] | None = None,
    periodic: bool = False,
    horizon: int | None = None,
    time_limit: int | None = None,
) -> Env:
    """Make an environment from functions that JAX can trace.

    States, actions, rewards and every constant are in your own units. Give exactly one of
    `num_actions`, `actions`, or `action_low` with `action_high`. A state or reward that is NaN or
    out of range stops a run and clears `result.ok`. A value within four float32 ulps of a bound
    counts as on it, and a range narrower than 256 ulps of its bounds is rejected.

    A task ends if `step` returns `terminated`, or if it has a `time_limit`. Such a task restarts by
    itself, and takes neither `horizon` nor `masses`, which would leave out the restarts. Its
    `optimal_gain` is the best reward per step of a run that continues through the restarts, and not
    a return. Its `span`, `smoothness`, `periodic` and `action_gap` likewise describe the problem in
    which a termination is a jump to a fresh start.

    Args:
        reset: `reset(key)` returns the first state, of shape `[d]`.
        step: `step(noise, state, action)` returns `(next_state, reward)`, or in a task that ends
            `(next_state, reward, terminated)`. The reward is one number, and `terminated` one
            boolean. After a termination `next_state` is dropped, so it may lie outside the box.
        low: the lower corner of a bounded box that holds every state: one number, or one for each
            axis. Keep the box tight, and equal to any clip, since a cell that cannot be reached
            stays optimistic and slows learning.
        high: the upper corner of that box.
        num_actions: the number of actions, which are then int32 indices from 0.
        actions: a list of numbers or of vectors. Your functions get the listed value, while
            learners and policies use its index.
        action_low: the lower corner of a box of actions with k axes: one number, or one for each
            axis. Your functions then get a float32 vector `[k]`. The box must lie within ±10^30.
        action_high: the upper corner of that box.
        reward_range: bounds on every reward. Loose bounds slow learning. They must include 0 if
            `step` returns `terminated`.
        discrete: whether states are whole numbers, from `low` to `high` inclusive: one flag, or one
            for each axis. Along a discrete axis each state is a cell.
        noise: `noise(key)` draws one step's randomness. Without it, `step` gets the key itself.
            Either way the engine makes the draws of many steps at once.
        mean_reward: `mean_reward(state, action)` returns the mean of the reward. Without it,
            pseudo-regret is NaN.
        masses: `masses(state, action, *edges)` returns the next state's probability of each cell,
            given one array of the cells' edges for each axis. If every axis is discrete, it may be
            written as `masses(state, action)`. It needs `mean_reward` too.
        action_gap: `action_gap(state, action, t)` returns max Q*(s, ·) − Q*(s, a) after t steps of
            the run, for gap regret. If it is unset, the gaps are worked out from `masses`, unless
            the actions are a box.
        optimal_gain: the optimal reward per step, ρ*. Without ρ*, regret is NaN. If it is unset, it
            is worked out from `masses`, unless the actions are a box: exactly if every axis is
            discrete, by `certified_gain` with `smoothness` and no horizon, and otherwise by
            `estimated_gain`. `math.nan` skips that, and leaves it unknown.
        gain_error: a bound on the error of the `optimal_gain` that you give.
        is_error_estimated: whether that `gain_error` is only an estimate, and not a proved bound.
        span: a bound on the span of the optimal bias. It matters as much as the confidence radii.
        smoothness: a `Smoothness`, or the tuple (α, κ, L_r, L_s, L_κ). The confidence sets
            `"certified"` and `"paper"` need it.
        periodic: whether the next state's density is smooth across opposite edges of the box.
        horizon: the number H of steps in every episode, after which `reset` is called again.
            `optimal_gain` is then V*/H: the optimal expected return, divided by H.
        time_limit: the most steps of an episode, after which it is truncated and `reset` is called
            again. Unlike a horizon it is no part of the problem, and no policy sees the time.

    Returns:
        An environment for `run` and `sweep`. `check_env` tests it.
    """
    if masses is not None and mean_reward is None:
        raise ValueError("masses needs mean_reward too: together they are the model")
    start = shapes_of("reset", reset, jax.eval_shape(fixed_key), then=_first_state)
    spec = make_spec(
        num_actions=num_actions,
        actions=actions,
        action_low=action_low,
        action_high=action_high,
        discrete=discrete,
        low=corner("low", low, start.size),
        high=corner("high", high, start.size),
        reward_range=reward_range,
        span=span,
        smoothness=smoothness,
        periodic=periodic,
        horizon=horizon,
        time_limit=time_limit,
    )
    functions = _trace_all(spec, start, reset, step, noise, mean_reward, masses, action_gap)
    error = checks.number("gain_error", gain_error, "[0, inf)")
    is_estimated = checks.flag("is_error_estimated", is_error_estimated)
    terminates = len(functions.step.shapes) == 3
    if ends := terminates or time_limit is not None:
        check_ending(spec, terminates, has_masses=masses is not None)
    env = (Restarting if ends else Continuing)(functions, spec, None, error)
    if is_left_unknown(optimal_gain):
        return env
    if optimal_gain is not None:
        return env.with_gain(Solved(check_gain(optimal_gain, spec.rewards), error, is_estimated))
    if masses is not None and isinstance(spec.actions, FiniteActions):
        return env.with_gain(_solve(env))
    return env


def _solve(env: Env) -> Solved:
    """ρ* from the environment's model, by the surest method that applies."""
    spec = env.spec
    if spec.num_states:
        return exact_gain(env)
    is_provable = spec.smoothness is not None and spec.horizon is None
    gain, error = certified_gain(env) if is_provable else estimated_gain(env)
    return Solved(Gain.of(gain, spec.rewards), error, is_error_estimated=not is_provable)


def _trace_all(
    spec: Spec,
    start: jax.ShapeDtypeStruct,
    reset: Callable[..., ArrayLike],
    step: Callable[..., Sequence[ArrayLike]],
    noise: Callable[..., object] | None,
    mean_reward: Callable[..., ArrayLike] | None,
    masses: Callable[..., ArrayLike] | None,
    action_gap: Callable[..., ArrayLike] | None,
) -> Functions:
    """Trace the functions, and check what they return. `start` is the shape of `reset`'s state."""
    key = jax.eval_shape(fixed_key)
    action = jax.eval_shape(lambda: spec.actions.value(spec.actions.blank()))
    draw = trace("noise", _the_key if noise is None else noise, key)

    # A start written as [0] must not truncate the states that follow.
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "scatter inputs have incompatible types")
        try:
            then = functools.partial(_outcome, start.shape, None)
            following = shapes_of("step", step, draw.shapes, start, action, then=then)[0]
        except FutureWarning as error:
            raise ValueError(
                f"step stores numbers in a state of {start.dtype}, which would truncate them: "
                "have reset return floats, such as [0.0]"
            ) from error
    with jax.numpy_dtype_promotion("standard"):
        state = jax.ShapeDtypeStruct(start.shape, jnp.promote_types(start.dtype, following.dtype))

    mean = frozen_masses = live_masses = gap = None
    if mean_reward is not None:
        as_reward = functools.partial(checks.reward, "mean_reward")
        mean = trace("mean_reward", mean_reward, state, action, then=as_reward)
    if masses is not None:
        masses = _taking_edges(masses, spec)
        obs = jax.eval_shape(lambda: exact_model.as_state(jnp.zeros(spec.dim, "f4"), state.dtype))
        edges = jax.eval_shape(lambda: exact_model.edges(spec, spec.cells(2)))
        frozen_masses, live_masses = trace("masses", masses, obs, action, *edges), live(masses)
    if action_gap is not None:
        checked = functools.partial(checks.one_number, "action_gap")
        gap = trace("action_gap", action_gap, state, action, jnp.int32(0), then=checked)
    first = trace("reset", reset, key, then=functools.partial(jnp.asarray, dtype=state.dtype))
    then = functools.partial(_outcome, state.shape, state.dtype)
    move = trace("step", step, draw.shapes, state, action, then=then)
    return Functions(first, draw, move, mean, frozen_masses, live_masses, gap)


def _taking_edges(masses: Callable[..., ArrayLike], spec: Spec) -> Callable[..., ArrayLike]:
    """`masses` as a function of the edges too, which that of a discrete problem may leave out."""
    check_callable("masses", masses)
    try:
        inspect.signature(masses).bind("state", "action", *["edges"] * spec.dim)
    except TypeError:
        if spec.num_states:
            return lambda state, action, *edges: masses(state, action)
        raise TypeError(
            f"masses must take the state, the action and {spec.dim} more: the edges of the cells "
            "along each axis. Only with discrete=True can it do without them"
        ) from None
    return masses


def _the_key(key: jax.Array) -> jax.Array:
    return key


def _first_state(returned: ArrayLike) -> jax.Array:
    state = jnp.asarray(returned)
    with checks.returned("reset must return a state of shape [d]", state):
        chex.assert_rank(state, 1)
        chex.assert_axis_dimension_gt(state, 0, 0)
    return state


def _outcome(
    shape: tuple[int, ...], dtype: DTypeLike | None, returned: Sequence[ArrayLike]
) -> tuple[jax.Array, ...]:
    """The result of `step`: a state of this shape and type, a reward, and any `terminated`."""
    count = len(returned) if isinstance(returned, tuple | list) else 0
    if count not in (2, 3):
        hint = f", not {count} values: give time_limit= in place of truncated, and drop any info"
        raise ValueError(
            "step must return a pair (next_state, reward), or (next_state, reward, terminated)"
            + hint * (count > 3)
        )
    state = jnp.asarray(returned[0], dtype)
    with checks.returned(f"step must return a state of shape {list(shape)}, as reset does", state):
        chex.assert_shape(state, shape)
    return state, checks.reward("step", returned[1]), *map(one_flag, returned[2:])
