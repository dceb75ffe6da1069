"""`init`, `act` and `update`: pure functions for people who own the loop.

Given the same key and noise, they take the actions that `run` does, far more slowly.
"""

from typing import cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.agents.base import Agent, Transition
from uccrl_jax.core import checks
from uccrl_jax.core.compiler.batching import one_by_one, opaque, update_where
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.core.pytree import namespace, select
from uccrl_jax.core.random import key_at, typed_key
from uccrl_jax.core.status import Status, flag
from uccrl_jax.engine import faults, learning
from uccrl_jax.engine.advance import ready
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.replay import update_many
from uccrl_jax.engine.state import LearnerState
from uccrl_jax.engine.steps import checked_steps
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.envs.box import Box
from uccrl_jax.envs.spec import Spec

_SHORTEST_BATCH = 256


def init(
    agent: Agent, env: Env | Spec, key: chex.PRNGKey, total_steps: int | None = None
) -> LearnerState:
    """Make the state of a learner that has seen nothing, for a loop of your own.

    `init`, `act` and `update` are pure functions, for a simulator or a device that JAX cannot run.
    With the same key and noise they take the same actions as `run`, which is far faster.

    Args:
        agent: a learner, such as `UCCRLKD()`.
        env: an environment, or the description of a problem from `make_spec`.
        key: one random key, for the learner's own draws.
        total_steps: the length T of the run, from which the learner chooses its defaults. If it is
            unknown, give the learner the settings that depend on T, which an error names: usually
            `cells` or `doubling=True`.

    Returns:
        The state to pass to `act` and `update`.
    """
    checks.instance("agent", agent, Agent, "UCCRLKD()")
    if not isinstance(env, Spec):
        checks.instance("env", env, Env, "make_spec(...) or make_env(...)")
    if total_steps is None and agent.needs_total_steps:
        hint = ", or if that is unknown cells" * hasattr(agent, "cells")
        hint += " or doubling=True" * hasattr(agent, "doubling")
        raise ValueError(f"{type(agent).__name__} needs total_steps{hint}")
    spec = env if isinstance(env, Spec) else spec_outline(env)
    if total_steps is None and (unset := agent._needs_total_steps_on(spec)):
        raise ValueError(
            f"with a box of actions, {type(agent).__name__} needs total_steps, or if that is "
            f"unknown {unset}"
        )
    total = checks.integer("total_steps", 1 if total_steps is None else total_steps)
    reread_user_code()
    problem = env if isinstance(env, Spec) else ready(env, diagnostics=False)
    return _init(agent, problem, typed_key(key), total)


def act(state: LearnerState, obs: ArrayLike) -> tuple[jax.Array, LearnerState]:
    """Choose an action, after making a new plan if one is due.

    Args:
        state: a state from `init`, `act` or `update`, or a run's `result.state`.
        obs: the present state `[d]` of the problem, in its own units. A value out of range raises a
            `ValueError`. Under `jit` it clears `state.ok` instead, and learning stops.

    Returns:
        The action, and the learner's new state. The action is an int32 index, or a float32 vector
            `[k]` if the actions are a box.
    """
    state = _alone(state)
    return act_unchecked(state, checked_state("obs", obs, state.spec), True)


def update(
    state: LearnerState,
    obs: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_obs: ArrayLike,
    *,
    terminated: ArrayLike = False,
    truncated: ArrayLike = False,
) -> LearnerState:
    """Learn from one step, or from a batch of N steps in order.

    A batch has arrays with a first axis `[N]`, in any form that `run` takes as `data`, and gives
    the result of N calls. Each step adds 1 to `state.t`. Without a horizon, no plan is made until
    the next `act`. With one, each plan that falls due before a step is made, and a batch may start
    or end within an episode. `jax.grad` works through one step, and only `jax.jvp` through a batch.

    A value out of range raises a `ValueError`. Under `jit` it clears `state.ok` instead, and the
    learner learns only from the steps before it.

    Args:
        state: a state from `init`, `act` or `update`, or a run's `result.state`.
        obs: the state `[d]` in which the action was taken, in the problem's units.
        action: the action's index. With a box of actions, its vector `[k]`, or a number if k = 1.
        reward: the reward, in the problem's units.
        next_obs: the state `[d]` to which the step led. After a termination, give the next
            episode's start.
        terminated: whether the task ended at this step.
        truncated: whether a time limit ended the episode. The end of a horizon needs no flag.

    Returns:
        The learner's new state.
    """
    state = _alone(state)
    if isinstance(reward, list | tuple) or np.ndim(reward):
        return _update_batch(state, obs, action, reward, next_obs, terminated, truncated)
    spec, action = state.spec, checked_action(action, state.spec)
    return update_unchecked(
        state,
        checked_state("obs", obs, spec),
        action,
        _checked("reward", reward, spec.rewards),
        checked_state("next_obs", next_obs, spec),
        _checked_flag("terminated", terminated),
        _checked_flag("truncated", truncated),
    )


def _update_batch(state: LearnerState, *columns: ArrayLike) -> LearnerState:
    names = "obs", "action", "reward", "next_obs", "terminated", "truncated"
    steps = checked_steps(names, columns, state.spec)
    if not (count := len(steps.obs)):
        return state
    # Filled up to a power of two, so that batches of many lengths share a few programs.
    extra = 0, max(_SHORTEST_BATCH, 1 << (count - 1).bit_length()) - count
    steps = jax.tree.map(lambda x: namespace(x).pad(x, [extra] + [(0, 0)] * (x.ndim - 1)), steps)
    try:
        return update_many(state, steps, cast(jax.Array, np.int32(count)))
    except ValueError as error:
        if "reverse-mode" not in str(error).lower():
            raise
        raise ValueError(
            "jax.grad cannot pass through a batch in update, whose loop has no fixed length: use "
            "jax.jvp, or give update one step at a time in a lax.scan"
        ) from error


def checked_state(name: str, value: ArrayLike, spec: Spec) -> jax.Array:
    """A state in float32, refused if it is known already and is not one of the problem's."""
    x = _checked(name, value, spec.states)
    if not checks.is_traced(x) and not spec.contains(x):
        raise ValueError(f"{name} is {x!s}, but a discrete axis has only whole numbers")
    return x


def _checked(name: str, value: ArrayLike, box: Box) -> jax.Array:
    x = cast(jax.Array, checks.array(name, value))  # on the host, NumPy's arrays are quicker
    if x.shape != np.shape(box.low):
        raise ValueError(f"{name} must have shape {np.shape(box.low)}, got {x.shape}")
    if not checks.is_traced(x) and not box.contains(x):
        raise ValueError(f"{name} is {x!s}, which is not within {box.low} to {box.high}")
    return x


def checked_action(action: ArrayLike, spec: Spec) -> jax.Array:
    if not isinstance(spec.actions, FiniteActions):
        given = checks.array("action", action)
        is_bare = len(spec.actions.box.low) == 1 and not given.ndim
        return _checked("action", given[None] if is_bare else given, spec.actions.box)
    if checks.is_traced(action) and (
        jnp.shape(action) or not jnp.issubdtype(jnp.result_type(action), jnp.integer)
    ):
        raise ValueError("action must be one integer")
    index, is_action = checks.index("action", action, spec.num_actions)
    return namespace(index).where(is_action, index, -1)


def _checked_flag(name: str, value: ArrayLike) -> jax.Array:
    x = namespace(value).asarray(value)
    if x.shape or x.dtype != bool:
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return x


@compiled("total_steps")
def _init(agent: Agent, env: Env | Spec, key: chex.PRNGKey, total_steps: int) -> LearnerState:
    agent, env = opaque((agent, env))
    spec = one_by_one(lambda env: env if isinstance(env, Spec) else env.spec, env)
    state = learning.begin(agent, spec, key, total_steps)
    state = state.fail(faults.bad_spec(spec))
    return state if isinstance(env, Spec) else state.fail(faults.bad_settings(env))


@compiled()
def act_unchecked(
    state: LearnerState, obs: jax.Array, may_plan: ArrayLike
) -> tuple[jax.Array, LearnerState]:
    state = _plan_if_due(state.fail(faults.bad_state(state.spec, obs)), obs, may_plan)
    learner, key = Learner.of(state.agent, state.spec), key_at(state.streams.act, state.t)
    action = learner.act(state.memory, learner.perceive(state.memory, obs), state.clock, key)
    return action, state.fail(faults.bad_action(state.spec, action))


@compiled()
def update_unchecked(
    state: LearnerState,
    obs: jax.Array,
    action: jax.Array,
    reward: jax.Array,
    next_obs: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
) -> LearnerState:
    spec, learner = state.spec, Learner.of(state.agent, state.spec)
    if spec.horizon is not None:
        # Without a call to `act`, the last episode's log would be written over.
        state = _plan_if_due(state, obs, True)
    action, seen = action.astype(spec.actions.blank().dtype), learner.perceive(state.memory, obs)
    step = Transition(obs, action, reward, next_obs, state.clock, terminated, truncated, seen)
    flags = faults.bad_step(spec, step) | faults.bad_state(spec, obs)
    is_last = state.clock == checks.MAX_STEPS
    state = state._replace(t=state.t + (~is_last).astype(jnp.int32))
    state = state.fail(flags | flag(Status.TOO_LONG, is_last))
    step = learning.scaled(spec, step)
    state = state._replace(live=select(state.ok, learner.update(state.memory, step), state.memory))
    return learning.absorb(learner, state, jax.tree.map(lambda x: x[None], step), state.ok[None])


def _plan_if_due(state: LearnerState, obs: jax.Array, allowed: ArrayLike) -> LearnerState:
    def plan(state: LearnerState) -> LearnerState:
        # Prepared again in here, so that its tables are built only when they are needed.
        learner = Learner.of(state.agent, state.spec)
        return learning.check_planned(learner, learning.replan(learner, state)[0], obs)

    learner = Learner.of(state.agent, state.spec)
    if not learner.plans:
        return state
    return update_where(state.ok & allowed & learning.is_due(learner, state, obs), plan, state)


def _alone(state: LearnerState) -> LearnerState:
    """The learner's part of a run's state. The rest would go stale, and mislead `resume`."""
    learning.check_state(state)
    return learning.alone(state)
