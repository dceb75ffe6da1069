"""Runs under `jax.disable_jit` and `jax.debug_nans`, with which people debug their own `step`.

The environment's functions are then called in plain Python. The learner stays compiled.
"""

from typing import NamedTuple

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
from uccrl_jax.engine.window import Window
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.gaps import Gaps


def advance_in_mode(
    state: State,
    env: Env,
    record_steps: chex.Array,
    stop: Scalar,
    schedule: str,
    window: Window | None = None,
    gaps: Gaps | None = None,
) -> Result:
    """`advance`, in the way that JAX's debugging modes ask for, if one is on."""
    if not modes.is_debugging() or checks.is_traced(state, env, stop):
        return advance(state, env, record_steps, stop, schedule, window, gaps)
    if modes.is_eager():
        return _step_by_step(state, env, _Task(record_steps, stop, window, gaps))
    result = advance(state, env, record_steps, stop, schedule, window, gaps)
    if (failed_at := int(result.failed_at)) > int(state.t):
        # The step that failed is taken again in Python, where JAX can point to the line.
        last = np.int32(failed_at - 1)
        before = advance(state, env, record_steps, last, schedule, window, gaps).state
        assert isinstance(before, State)
        _step_by_step(before, env, _Task(record_steps, np.int32(failed_at), None, gaps))
    return result


class _Task(NamedTuple):
    """The last arguments of `set_up`."""

    record_steps: chex.Array
    stop: Scalar
    window: Window | None
    gaps: Gaps | None


def _step_by_step(state: State, env: Env, task: _Task) -> Result:
    plain, progress = thawed(env), _begin(state, env, task)
    while progress.state.ok and progress.state.t < task.stop:
        progress, seen, action = _decide(progress, env, task)
        if (state := progress.state).ok:
            noise = plain.noise(state.noise_key)
            outcome = move(plain, noise, state.env_state, seen, action, state.t)
            progress = _learn(progress, env, task, outcome)
    return _close(progress, env, task)


def _probe(progress: Progress, env: Env, *_: object) -> list[jax.Array]:
    return probes.whole_run(progress.state, env)


@compiled()
def _begin(state: State, env: Env, task: _Task) -> Progress:
    return set_up(state, env, *task).begin(state)


@compiled(probe=_probe)
def _decide(progress: Progress, env: Env, task: _Task) -> tuple[Progress, Seen, jax.Array]:
    rollout, state = set_up(progress.state, env, *task), progress.state
    if rollout.learner.plans:
        state = update_where(rollout.due(state), rollout.plan, state)
    draws = rollout.draws(state, 1)._replace(noise=rollout.noise(state, 1))
    carry = rollout.start_block(state, 1)
    action = rollout.act(jax.tree.map(lambda x: x[0], draws), carry)
    return progress._replace(state=state), carry.seen, action


@compiled(probe=_probe)
def _learn(progress: Progress, env: Env, task: _Task, outcome: Outcome) -> Progress:
    rollout, state = set_up(progress.state, env, *task), progress.state
    draws = jax.tree.map(lambda x: x[0], rollout.draws(state, 1))
    carry = rollout.arrive(draws, rollout.start_block(state, 1), outcome)
    outcomes = jax.tree.map(lambda x: x[None], outcome)
    state, counted = rollout.end_block(state, carry, outcomes)
    kept = rollout.keep(progress.kept, outcomes.step, counted.t, state)
    return Progress(state, rollout.recorder.record(progress.records, counted, state), kept)


@compiled()
def _close(progress: Progress, env: Env, task: _Task) -> Result:
    return result_of(set_up(progress.state, env, *task), progress)
