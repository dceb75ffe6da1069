"""`init`, `act` and `update`: pure functions for people who own the loop.

Given the same key and noise, they take the actions that `run` does, far more slowly.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.agents.base import Agent
from uccrl_jax.core import checks
from uccrl_jax.core.compiler.batching import one_by_one, opaque, update_where
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.core.pytree import namespace, select
from uccrl_jax.core.random import key_at
from uccrl_jax.core.status import Status, flag
from uccrl_jax.engine import learning
from uccrl_jax.engine.advance import ready
from uccrl_jax.engine.state import LearnerState
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.box import Box
from uccrl_jax.envs.spec import Spec


def init(
    agent: Agent, env: Env | Spec, key: jax.Array, total_steps: int | None = None
) -> LearnerState:
    """A learner that has seen nothing.

    Args:
        agent: settings such as `UCCRLKD()`.
        env: an environment, or its description from `make_spec`.
        key: for breaking ties.
        total_steps: the horizon T from which defaults are chosen. Not needed with `cells` or
            `doubling`.
    """
    checks.instance("agent", agent, Agent, "UCCRLKD()")
    if not isinstance(env, Spec):
        checks.instance("env", env, Env, "make_spec(...) or make_env(...)")
    if total_steps is None and agent.needs_total_steps:
        hint = "" if agent.is_episodic else ", or if that is unknown cells"
        hint += " or doubling=True" * hasattr(agent, "doubling")
        raise ValueError(f"{type(agent).__name__} needs total_steps{hint}")
    total = checks.integer("total_steps", 1 if total_steps is None else total_steps)
    reread_user_code()
    problem = env if isinstance(env, Spec) else ready(env, diagnostics=False)
    return _init(agent, problem, learning.typed_key(key), total)


def act(state: LearnerState, obs: ArrayLike) -> tuple[jax.Array, LearnerState]:
    """The action to play at `obs` [d], and the state, which holds a new plan if one was due.

    Values out of range are an error. Under `jit` they clear `state.ok`, and learning stops.
    """
    state = _alone(state)
    return act_unchecked(state, checked("obs", obs, state.spec.states), True)


def update(
    state: LearnerState, obs: ArrayLike, action: ArrayLike, reward: ArrayLike, next_obs: ArrayLike
) -> LearnerState:
    """Learn from one step. Values out of range are treated as in `act`."""
    state = _alone(state)
    spec = state.spec
    if checks.is_traced(action) and (
        jnp.shape(action) or not jnp.issubdtype(jnp.result_type(action), jnp.integer)
    ):
        raise ValueError("action must be one integer")
    action, is_action = checks.index("action", action, spec.num_actions)
    return update_unchecked(
        state,
        checked("obs", obs, spec.states),
        namespace(action).where(is_action, action, -1),
        checked("reward", reward, spec.rewards),
        checked("next_obs", next_obs, spec.states),
    )


def checked(name: str, value: Any, box: Box) -> Any:
    """In float32, with the box's shape and, if it is known yet, inside it."""
    x = checks.array(name, value)
    if x.shape != np.shape(box.low):
        raise ValueError(f"{name} must have shape {np.shape(box.low)}, got {x.shape}")
    if not checks.is_traced(x) and not box.contains(x):
        raise ValueError(f"{name} is {x!s}, which is not within {box.low} to {box.high}")
    return x


@compiled("total_steps")
def _init(agent: Agent, env: Env | Spec, key: jax.Array, total_steps: int) -> LearnerState:
    agent, env = opaque((agent, env))
    spec = one_by_one(lambda env: env if isinstance(env, Spec) else env.spec, env)
    state = learning.begin(agent, spec, key, total_steps)
    state = state.fail(learning.bad_spec(spec))
    return state if isinstance(env, Spec) else state.fail(learning.bad_settings(env))


@compiled()
def act_unchecked(
    state: LearnerState, obs: jax.Array, may_plan: Any
) -> tuple[jax.Array, LearnerState]:
    state = _plan_if_due(state.fail(learning.bad_state(state.spec, obs)), obs, may_plan)
    learner, key = state.agent.learner(state.spec), key_at(state.streams.act, state.t)
    seen = learning.perceive(learner, state.spec, obs)
    action = learning.choose(learner, state.live, seen, state.t, key)
    return action, state.fail(learning.bad_action(state.spec, action))


@compiled()
def update_unchecked(
    state: LearnerState, obs: jax.Array, action: jax.Array, reward: jax.Array, next_obs: jax.Array
) -> LearnerState:
    spec, learner = state.spec, state.agent.learner(state.spec)
    seen = learning.perceive(learner, spec, obs)
    step = learning.Step(obs, seen, action.astype(jnp.int32), reward, next_obs)
    if spec.horizon is not None:
        # Without a call to `act`, the last episode's log would be written over.
        state = _plan_if_due(state, step.obs, True)
    flags = learning.faults(spec, step) | learning.bad_state(spec, step.obs)
    is_last = state.t == checks.MAX_STEPS
    state = state._replace(t=state.t + (~is_last).astype(jnp.int32))
    state = state.fail(flags | flag(Status.TOO_LONG, is_last))
    transition = learning.scaled(spec, step)
    live = select(state.ok, learner.track(state.live, transition), state.live)
    batch = jax.tree.map(lambda x: x[None], transition)
    return learning.absorb(learner, state, live, batch, state.ok[None])


def _plan_if_due(state: LearnerState, obs: jax.Array, allowed: Any) -> LearnerState:
    def plan(state: LearnerState) -> LearnerState:
        # Asked for again in here, so that its tables are built only when they are needed.
        learner = state.agent.learner(state.spec)
        return learning.check_planned(learner, learning.replan(learner, state)[0], seen)

    learner = state.agent.learner(state.spec)
    seen = learning.perceive(learner, state.spec, obs)
    due = learner.due(state.live, seen, state.t)
    return update_where(allowed & state.ok & due, plan, state)


def _alone(state: LearnerState) -> LearnerState:
    """The learner's part of a run's state. The rest would go stale, and mislead `resume`."""
    learning.check_state(state)
    if type(state) is LearnerState:
        return state
    return LearnerState(*(getattr(state, f.name) for f in dataclasses.fields(LearnerState)))
