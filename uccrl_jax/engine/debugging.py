"""Runs under `jax.disable_jit` and `jax.debug_nans`, with which people debug their own `step`.

The environment's functions are then called in plain Python. The learner stays compiled.
"""

import chex
import jax
import numpy as np

from uccrl_jax.agents.base import Seen
from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.batching import update_where
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.core.compiler.traced import thawed
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.engine import probes
from uccrl_jax.engine.advance import advance, result_of, set_up
from uccrl_jax.engine.rollout import Outcome, Progress, move
from uccrl_jax.engine.state import Result, State
from uccrl_jax.envs.base import Env


def advance_in_mode(
    state: State, env: Env, record_steps: chex.Array, stop: Scalar, schedule: str
) -> Result:
    """`advance`, in the way that JAX's debugging modes ask for, if one is on."""
    if not modes.is_debugging() or checks.is_traced(state, env, stop):
        return advance(state, env, record_steps, stop, schedule)
    if modes.is_eager():
        return _step_by_step(state, env, record_steps, stop)
    result = advance(state, env, record_steps, stop, schedule)
    if (failed_at := int(result.failed_at)) > int(state.t):
        # The step that failed is taken again in Python, where JAX can point to the line.
        before = advance(state, env, record_steps, np.int32(failed_at - 1), schedule).state
        assert isinstance(before, State)
        _step_by_step(before, env, record_steps, np.int32(failed_at))
    return result


def _step_by_step(state: State, env: Env, record_steps: chex.Array, stop: Scalar) -> Result:
    plain, progress = thawed(env), _first_records(state, env, record_steps)
    while progress.state.ok and progress.state.t < stop:
        progress, seen, action = _decide(progress, env, record_steps, stop)
        if (state := progress.state).ok:
            noise = plain.noise(state.noise_key)
            outcome = move(plain, noise, state.env_state, seen, action, state.t)
            progress = _learn(progress, env, record_steps, stop, outcome)
    return _close(progress, env, record_steps, stop)


def _probe(progress: Progress, env: Env, *_: object) -> list[jax.Array]:
    return probes.whole_run(progress.state, env)


@compiled()
def _first_records(state: State, env: Env, record_steps: chex.Array) -> Progress:
    return Progress(state, set_up(state, env, record_steps, state.t).recorder.blank(state))


@compiled(probe=_probe)
def _decide(
    progress: Progress, env: Env, record_steps: chex.Array, stop: Scalar
) -> tuple[Progress, Seen, jax.Array]:
    rollout, state = set_up(progress.state, env, record_steps, stop), progress.state
    if rollout.learner.plans:
        state = update_where(rollout.due(state), rollout.plan, state)
    draws = rollout.draws(state, 1)._replace(noise=rollout.noise(state, 1))
    carry = rollout.start_block(state, 1)
    action = rollout.act(jax.tree.map(lambda x: x[0], draws), carry)
    return progress._replace(state=state), carry.seen, action


@compiled(probe=_probe)
def _learn(
    progress: Progress, env: Env, record_steps: chex.Array, stop: Scalar, outcome: Outcome
) -> Progress:
    rollout, state = set_up(progress.state, env, record_steps, stop), progress.state
    draws = jax.tree.map(lambda x: x[0], rollout.draws(state, 1))
    carry = rollout.arrive(draws, rollout.start_block(state, 1), outcome)
    state, paid = rollout.end_block(state, carry, jax.tree.map(lambda x: x[None], outcome))
    return Progress(state, rollout.recorder.record(progress.records, paid, state))


@compiled()
def _close(progress: Progress, env: Env, record_steps: chex.Array, stop: Scalar) -> Result:
    return result_of(set_up(progress.state, env, record_steps, stop), progress)
