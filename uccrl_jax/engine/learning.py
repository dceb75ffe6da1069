"""The learner's side of a run, shared by the schedules and the step-by-step interface."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.base import Agent, Learner, PlanSummary, Transition
from uccrl_jax.core import checks
from uccrl_jax.core.compiler.batching import one_by_one
from uccrl_jax.core.compiler.traced import Traced
from uccrl_jax.core.random import key_at
from uccrl_jax.core.status import Status, flag
from uccrl_jax.engine.state import LearnerState, Streams
from uccrl_jax.envs.spec import Spec
from uccrl_jax.envs.tabular import Solution

AnyState = TypeVar("AnyState", bound=LearnerState)


class Step(NamedTuple):
    """One step, in the environment's units."""

    obs: jax.Array
    seen: Any  # what the learner made of `obs`
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    mean: jax.Array | None = None


def begin(agent: Agent, spec: Spec, key: jax.Array, total_steps: int) -> LearnerState:
    name = type(agent).__name__
    if agent.is_episodic and spec.horizon is None:
        raise ValueError(
            f"{name} is for episodes, but the environment has no horizon: use a learner such as "
            "UCCRL, or make_env(horizon=...)"
        )
    if spec.horizon is not None and not agent.is_episodic:
        raise ValueError(
            f"{name} is for continuing problems, but the environment has a horizon: use a learner "
            "such as KernelUCBVI"
        )
    resolved = agent.resolve(spec, total_steps)
    streams = _streams(key)
    live, stats = resolved.learner(spec).init(key_at(streams.start, np.uint32(2**32 - 1)))
    zero = jnp.int32(0)
    state = LearnerState(
        agent=resolved,
        spec=spec,
        streams=streams,
        t=zero,
        live=live,
        stats=stats,
        episodes=zero,
        unconverged=zero,
        status=zero,
        failed_at=jnp.int32(-1),
    )
    return state.fail(bad_settings(agent))


def _streams(key: jax.Array) -> Streams:
    def draw(key: jax.Array) -> jax.Array:
        return jax.random.bits(key, (len(Streams._fields), 2), jnp.uint32)

    # Under `vmap`, JAX's rbg keys draw for the whole batch from its first key.
    return Streams(*(one_by_one(draw, key) if "rbg" in str(key.dtype) else draw(key)))


def replan(learner: Learner, state: AnyState) -> tuple[AnyState, PlanSummary]:
    key = key_at(state.streams.plan, state.t)
    live, stats, summary = learner.plan(state.live, state.stats, state.t, key)
    is_nan = jnp.isnan(summary.gain)
    missed = ~summary.converged & ~is_nan
    state = state._replace(
        live=live,
        stats=stats,
        episodes=state.episodes + 1,
        unconverged=state.unconverged + missed.astype(jnp.int32),
        status=state.status | flag(Status.NOT_CONVERGED, missed),
    )
    return state.fail(flag(Status.BAD_PLAN, is_nan)), summary


def check_planned(learner: Learner, state: AnyState, seen: jax.Array) -> AnyState:
    """A learner that is still due after a plan would never act."""
    return state.fail(flag(Status.BAD_PLAN, state.ok & learner.due(state.live, seen, state.t)))


def absorb(
    learner: Learner, state: AnyState, live: Any, batch: Transition, valid: jax.Array
) -> AnyState:
    return state._replace(
        live=live,
        stats=learner.absorb(state.stats, live, batch, valid),
        status=state.status | flag(Status.OUT_OF_ROOM, learner.out_of_room(live)),
    )


def perceive(learner: Learner, spec: Spec, obs: jax.Array) -> jax.Array:
    return learner.perceive(spec.states.rescale(obs))


def scaled(spec: Spec, step: Step) -> Transition:
    """What the learner sees of a step."""
    next_obs = spec.states.to_unit(step.next_obs)
    return Transition(step.seen, step.action, spec.rewards.to_unit(step.reward), next_obs)


def faults(spec: Spec, step: Step) -> jax.Array:
    paid = spec.rewards.contains(step.reward)
    if step.mean is not None:
        paid &= spec.rewards.contains(step.mean)
    flags = flag(Status.BAD_REWARD, ~paid) | bad_state(spec, step.next_obs)
    flags |= bad_action(spec, step.action)
    return flags if spec.horizon is None else flags | bad_state(spec, step.obs)  # it may be a start


def bad_state(spec: Spec, obs: jax.Array) -> jax.Array:
    return flag(Status.BAD_STATE, ~spec.states.contains(obs))


def bad_action(spec: Spec, action: jax.Array) -> jax.Array:
    return flag(Status.BAD_ACTION, (action < 0) | (action >= spec.num_actions))


def bad_spec(spec: Spec) -> jax.Array:
    """Its span is NaN if it is unknown, so `make_spec` marks a bad one as negative."""
    is_negative = jnp.asarray(False if spec.span is None else spec.span < 0)
    return bad_settings(spec.smoothness) | flag(Status.BAD_SETTING, is_negative)


def choose(learner: Learner, live: Any, seen: jax.Array, t: jax.Array, key: jax.Array) -> jax.Array:
    """The learner's action, as an int32."""
    action = jnp.asarray(learner.act(live, seen, t, key))
    if action.shape or jnp.issubdtype(action.dtype, jnp.inexact):
        raise ValueError(f"act must return one integer, got {action.dtype}{list(action.shape)}")
    return action.astype(jnp.int32)


def bad_settings(settings: Any) -> jax.Array:
    """Constructors turn a traced setting that is out of range into NaN."""

    def is_derived(node: Any) -> bool:
        return isinstance(node, Traced | Solution)

    leaves = jax.tree.leaves(settings, is_leaf=is_derived)
    is_nan = [jnp.isnan(leaf).any() for leaf in leaves if not is_derived(leaf)]
    return flag(Status.BAD_SETTING, jnp.array(is_nan, bool).any())


def typed_key(key: jax.Array) -> jax.Array:
    """One typed key, from either of JAX's two kinds."""
    dtype = getattr(key, "dtype", None)
    if dtype == jnp.uint32 and key.shape[-1:] == (2,):
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
    elif dtype is None or not jnp.issubdtype(dtype, jax.dtypes.prng_key):
        raise TypeError(f"key must be a JAX key such as jax.random.key(0), got {key!r}")
    if key.shape:
        raise ValueError(f"key must be one key, got shape {key.shape}: use jax.vmap for several")
    return key


def check_state(state: LearnerState) -> None:
    checks.instance("state", state, LearnerState, "result.state")
    if jnp.ndim(state.t):
        raise ValueError(f"state holds a batch of shape {state.t.shape}: use jax.vmap over it")
