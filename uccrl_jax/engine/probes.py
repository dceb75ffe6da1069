"""Functions that call every method of a learner or an environment once.

They are traced and never run. That is quicker than tracing a run, and shows the same changes.
"""

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.agents.average_reward.base import CellAgent
from uccrl_jax.agents.base import Agent, Transition
from uccrl_jax.core.compiler.functions import has_live_code, is_ours
from uccrl_jax.core.pytree import Tree
from uccrl_jax.core.random import fixed_key
from uccrl_jax.engine import learning
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.state import LearnerState, State
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.base import Env


def whole_run(state: State, env: Env) -> list[jax.Array]:
    """Probe the learner and the environment, if they hold users' code."""
    found = []
    if has_live_code(jax.tree.structure(state.agent)):
        found += learner(state, state.diagnostics is not None)
    if has_live_code(jax.tree.structure(env)):
        found += environment(env, state.spec.actions.blank(), state.t)
        if state.gap_total is not None:
            found += action_gap(env, state.spec.actions.blank(), state.t)
    return found


def learner(state: LearnerState, diagnostics: bool) -> list[jax.Array]:
    state = _unknown(state)
    prepared, memory = Learner.of(state.agent, state.spec), state.memory
    step = _unknown(prepared.some_transition(memory))
    updated = state._replace(live=prepared.update(memory, step))
    found = [
        (memory, state.stats, step.seen),
        prepared.due(memory, step.seen, state.t),
        prepared.act(memory, step.seen, state.t, state.noise_key),
        learning.absorb(prepared, updated, jax.tree.map(lambda x: x[None], step), state.ok[None]),
        learning.replan(prepared, state) if prepared.plans else None,
        learning.replan(prepared, state, state.ok) if prepared.masks_plans else None,
        prepared.confidence_set(state.stats, state.t) if diagnostics else None,
        prepared.flush(memory) if state.logged and prepared.flushes else None,
    ]
    return jax.tree.leaves(found)


def plan_and_step(state: LearnerState) -> list[jax.Array]:
    """Enough to call every function among the settings of a stock learner that plans.

    Stored folders are keyed by these very operations, so they must stay as they are.
    """
    prepared, agent = Learner.of(state.agent, state.spec), state.agent
    obs, t = jnp.zeros(state.spec.dim, jnp.float32), state.t

    def seen() -> jax.Array:
        is_on_cells = isinstance(agent, CellAgent)
        return prepared.partition().cell(obs).astype(jnp.uint32) if is_on_cells else obs

    state = learning.replan(prepared, state)[0]
    action = prepared.act(state.memory, seen(), state.t, state.noise_key)
    # None of them reads the other fields.
    read = {"seen": seen(), "action": action, "reward": obs[0], "next_obs": obs}
    unread = dict.fromkeys(("obs", "t", "terminated", "truncated"), t)
    state = state._replace(live=prepared.update(state.memory, Transition(**read, **unread)))
    batch = Transition(**{name: x[None] for name, x in read.items()}, **unread)
    return jax.tree.leaves(learning.absorb(prepared, state, batch, state.ok[None]))


def first_state(agent: Agent, env: Env, steps: int) -> LearnerState:
    return learning.begin(agent, env.spec, fixed_key(), steps)


def environment(env: Env, action: jax.Array, t: jax.Array) -> list[jax.Array]:
    key, spec = fixed_key(), env.spec
    state, edges = env.reset(key), exact_model.edges(spec, spec.cells(2))
    noise, is_users = env.noise(key), not is_ours(type(env))
    if is_users:
        state, noise, action, t = _unknown((state, noise, action, t))
    following, reward = env.step(noise, state, action, t)
    if is_users:
        following = _unknown(following)
    masses = env.masses(env.observe(state), action, *edges)
    known = env.mean_reward(state, action, t), env.precise_gain, env.gain_error, env.gain_at(t)
    seen = env.observe(following), env.arrival(following)
    # Stored folders of the package's own kinds of environment are keyed by the others alone.
    more = (state, env.observe(state), env.ended(following)) if is_users else None
    bonus = env.termination_bonus() if is_users else None
    return jax.tree.leaves((following, reward, seen, masses, known, spec, more, bonus))


def action_gap(env: Env, action: jax.Array, t: jax.Array) -> list[jax.Array]:
    step = _unknown((jnp.zeros(env.spec.dim, jnp.float32), action, t))
    return jax.tree.leaves(env.action_gap(*step))


def _unknown(tree: Tree) -> Tree:
    """The same values, traced. Python would work out a product with a start of 0, and hide it."""
    return lax.optimization_barrier(jax.tree.map(jnp.asarray, tree))
