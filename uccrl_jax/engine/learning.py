"""The learner's side of a run, shared by the schedules and the step-by-step interface."""

import dataclasses
from typing import TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.base import Agent, Transition
from uccrl_jax.agents.planning_agent import PlanSummary
from uccrl_jax.core import checks, fields
from uccrl_jax.core.compiler.batching import one_by_one
from uccrl_jax.core.random import key_at
from uccrl_jax.core.status import Status, flag
from uccrl_jax.engine import faults
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.state import LearnerState, Streams
from uccrl_jax.envs.spec import Spec

AnyState = TypeVar("AnyState", bound=LearnerState)


def begin(agent: Agent, spec: Spec, key: chex.PRNGKey, total_steps: int) -> LearnerState:
    """A learner that has seen nothing."""
    resolved, streams = resolve(agent, spec, total_steps), _streams(key)
    memory, stats = Learner.of(resolved, spec).init(key_at(streams.start, np.uint32(2**32 - 1)))
    zero = jnp.int32(0)
    state = LearnerState(
        agent=resolved,
        spec=spec,
        streams=streams,
        t=zero,
        live=memory,
        stats=stats,
        episodes=zero,
        unconverged=zero,
        status=zero,
        failed_at=jnp.int32(-1),
    )
    return state.fail(faults.bad_settings(agent))


def resolve(agent: Agent, spec: Spec, total_steps: int) -> Agent:
    """The learner with every setting chosen, unless it does not suit the problem."""
    name = type(agent).__name__
    if agent.is_episodic and spec.horizon is None:
        raise ValueError(
            f"{name} is for episodes, but the environment has no horizon: use a learner such as "
            "UCCRL, or make_env(horizon=...)"
        )
    if agent.is_episodic is False and spec.horizon is not None:
        raise ValueError(
            f"{name} is for continuing problems, but the environment has a horizon: use a learner "
            "such as KernelUCBVI" + ", or give time_limit in its place" * agent.understands_endings
        )
    fields.check_unbatched(agent)
    resolved = agent._resolved(spec, total_steps)
    checks.instance("what resolve returns", resolved, Agent, "dataclasses.replace(self, ...)")
    return resolved


def _streams(key: chex.PRNGKey) -> Streams:
    def draw(key: chex.PRNGKey) -> jax.Array:
        return jax.random.bits(key, (len(Streams._fields), 2), jnp.uint32)

    # Under `vmap`, JAX's rbg keys draw for the whole batch from its first key.
    return Streams(*(one_by_one(draw, key) if "rbg" in str(key.dtype) else draw(key)))


def is_due(learner: Learner, state: LearnerState, obs: jax.Array) -> jax.Array:
    due = learner.due(state.memory, learner.perceive(state.memory, obs), state.clock)
    return due if state.logged is None else due | state.logged.awaits_plan


def replan(
    learner: Learner, state: AnyState, needed: jax.Array | None = None
) -> tuple[AnyState, PlanSummary]:
    key = key_at(state.streams.plan, state.clock)
    memory, stats, summary = learner.plan(state.memory, state.stats, state.clock, key, needed)
    is_nan = jnp.isnan(summary.gain)
    missed = ~jnp.asarray(summary.converged) & ~is_nan
    state = state._replace(
        live=memory,
        stats=stats,
        episodes=state.episodes + 1 if learner.plans_begin_episodes else state.episodes,
        unconverged=state.unconverged + missed.astype(jnp.int32),
        status=state.status | flag(Status.NOT_CONVERGED, missed),
        logged=state.logged and state.logged._replace(awaits_plan=jnp.array(False)),
    )
    return state.fail(flag(Status.BAD_PLAN, is_nan)), summary


def check_planned(learner: Learner, state: AnyState, obs: jax.Array) -> AnyState:
    """Fail the run if the learner is still due after a plan, since it would never act."""
    return state.fail(flag(Status.BAD_PLAN, state.ok & is_due(learner, state, obs)))


def absorb(learner: Learner, state: AnyState, batch: Transition, valid: jax.Array) -> AnyState:
    """Add the `valid` [B] scaled transitions, which the memory has already been updated with."""
    if (horizon := learner.spec.horizon) and not learner.plans_begin_episodes:
        begun = (valid & (batch.t % horizon == 0)).sum(dtype=jnp.int32)
        state = state._replace(episodes=state.episodes + begun)
    return state._replace(
        stats=learner.absorb(state.stats, batch, valid),
        status=state.status | flag(Status.OUT_OF_ROOM, learner.out_of_room(state.memory)),
    )


def scaled(spec: Spec, step: Transition) -> Transition:
    """A step in the environment's units, as the learner gets it."""
    ends = ends_episode(spec, step.t)
    return step._replace(
        obs=spec.states.to_unit(step.obs),
        reward=spec.rewards.to_unit(step.reward),
        next_obs=spec.states.to_unit(step.next_obs),
        truncated=step.truncated | ends,
    )


def ends_episode(spec: Spec, t: jax.Array) -> jax.Array | bool:
    """Whether the step after t others reaches the horizon."""
    return spec.horizon is not None and t % spec.horizon == spec.horizon - 1


def alone(state: LearnerState) -> LearnerState:
    """The learner's part of a run's state."""
    if type(state) is LearnerState:
        return state
    return LearnerState(
        **{f.name: getattr(state, f.name) for f in dataclasses.fields(LearnerState)}
    )


def check_state(state: LearnerState) -> None:
    checks.instance("state", state, LearnerState, "result.state")
    if jnp.ndim(state.t):
        raise ValueError(f"state holds a batch of shape {state.t.shape}: use jax.vmap over it")
