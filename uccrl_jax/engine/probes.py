"""Functions that call every method of a learner or an environment once.

They are traced and never run. That is quicker than tracing a run, and shows the same changes.
"""

from typing import Any

import jax
import jax.numpy as jnp

from uccrl_jax.agents.base import Agent, Transition
from uccrl_jax.core.compiler.functions import has_live_code
from uccrl_jax.core.random import fixed_key
from uccrl_jax.engine import learning
from uccrl_jax.engine.state import LearnerState, State
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.base import Env


def whole_run(state: State, env: Env) -> list[Any]:
    """Those of the two that hold users' code."""
    found = []
    if has_live_code(jax.tree.structure(state.agent)):
        found += learner(state, state.diagnostics is not None)
    if has_live_code(jax.tree.structure(env)):
        found += environment(env, jnp.int32(0), state.t)
    return found


def learner(state: LearnerState, diagnostics: bool) -> list[Any]:
    fitted: Any = state.agent.learner(state.spec)
    due = fitted.due(state.live, fitted.perceive(jnp.zeros(state.spec.dim, jnp.float32)), state.t)
    sets = fitted.confidence_set(state.stats, state.t) if diagnostics else None
    return jax.tree.leaves((plan_and_step(state), due, sets))


def plan_and_step(state: LearnerState) -> list[Any]:
    """Enough to call every function among a stock learner's settings."""
    fitted: Any = state.agent.learner(state.spec)
    obs = jnp.zeros(state.spec.dim, jnp.float32)
    state = learning.replan(fitted, state)[0]
    action = learning.choose(fitted, state.live, fitted.perceive(obs), state.t, state.noise_key)
    step = Transition(fitted.perceive(obs), action, obs[0], obs)
    live, batch = fitted.track(state.live, step), jax.tree.map(lambda x: x[None], step)
    return jax.tree.leaves(learning.absorb(fitted, state, live, batch, state.ok[None]))


def first_state(agent: Agent, env: Env, steps: int) -> LearnerState:
    return learning.begin(agent, env.spec, fixed_key(), steps)


def environment(env: Env, action: jax.Array, t: jax.Array) -> list[Any]:
    key, spec = fixed_key(), env.spec
    state, edges = env.reset(key), exact_model.edges(spec, spec.cells(2))
    following, reward = env.step(env.noise(key), state, action, t)
    masses = env.masses(env.observe(state), action, *edges)
    known = env.mean_reward(state, action, t), env.precise_gain, env.gain_error, env.gain_at(t)
    return jax.tree.leaves(
        (following, reward, env.observe(following), env.arrival(following), masses, known, spec)
    )
