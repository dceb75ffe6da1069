"""What makes two points the same experiment.

The package's own parts count by their settings. A user's functions count by what they compute:
the program that JAX makes of them, with its constants and without its names.
"""

import dataclasses
import functools
import hashlib
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax import agents, envs
from uccrl_jax.agents.protocol import Agent, Transition
from uccrl_jax.core.functions import digest, embedded
from uccrl_jax.engine import learning
from uccrl_jax.envs import truth
from uccrl_jax.envs.protocol import Env, spec_outline
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.experiments.design import Point

_STOCK = (*agents.BY_NAME.values(), *envs.BY_NAME.values(), envs.Tabular)


def fingerprint(point: Point) -> str:
    agent, env, marks = point
    pieces = [marks.tolist(), *_settings(agent), *_settings(env)]
    if _has_own_parts(env):
        spec = spec_outline(env)
        pieces += [
            spec.states,
            spec.rewards,
            spec.num_actions,
            spec.periodic,
            spec.num_states,
            spec.horizon,
        ]
        pieces += [
            spec.smoothness and (spec.smoothness.alpha, spec.smoothness.kappa),
            _program(_env_step, env, np.int32(0), np.int32(0)),
        ]
    if _has_own_parts(agent):
        pieces.append(_program(_agent_step, agent, env, int(marks[-1])))
    return hashlib.sha256(repr(pieces).encode()).hexdigest()[:20]


def _fields(thing: Any) -> dict[str, Any]:
    return {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}


def _is_own(value: Any) -> bool:
    return callable(value) and not (isinstance(value, Kernel) and value.is_constant)


def _has_own_parts(thing: Agent | Env) -> bool:
    return type(thing) not in _STOCK or any(map(_is_own, _fields(thing).values()))


def counted_by_program(point: Point) -> list[str]:
    """Those of a point's settings and of "environment" whose text is only a name of the user's."""
    agent, env, _ = point
    own = [name for name, value in _fields(agent).items() if _is_own(value)]
    return own + ["learner"] * (type(agent) not in _STOCK) + ["environment"] * _has_own_parts(env)


def _settings(thing: Agent | Env) -> list[Any]:
    """Those left at their defaults are not listed, so that a later version may add more."""
    if type(thing) not in _STOCK:
        return _digests(thing)
    found: list[Any] = [type(thing).__name__]
    for field in dataclasses.fields(thing):
        value = getattr(thing, field.name)
        if _is_own(value) or np.ndim(value) or bool(value != field.default):
            is_text = field.metadata.get("static") or (callable(value) and not _is_own(value))
            found.append((field.name, repr(value) if is_text else _digests(value)))
    return found


def _digests(tree: Any) -> list[Any]:
    return [digest(leaf) for leaf in jax.tree.leaves(tree)]


def _program(function: Any, *args: Any) -> list[Any]:
    traced, names = function.trace(*args), dict[str, int]()
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    text = re.sub(
        r'@("[^"]*"|[\w.$-]+)', lambda name: f"@{names.setdefault(name[0], len(names))}", text
    )
    return [text, _digests(traced.jaxpr.consts), embedded(traced.jaxpr)]


@functools.partial(jax.jit, keep_unused=True)
def _env_step(env: Env, action: jax.Array, t: jax.Array) -> Any:
    key, spec = jax.random.key(0), env.spec
    state, edges = env.reset(key), truth.edges(spec, (spec.num_states or 2,) * spec.dim)
    following, reward = env.step(env.noise(key), state, action, t)
    masses = env.masses(env.observe(state), action, *edges)
    known = env.mean_reward(state, action, t), env.optimal_gain, env.gain_error, env.gain_at(t)
    return jax.tree.leaves(
        (following, reward, env.observe(following), env.arrival(following), masses, known, spec)
    )


@functools.partial(jax.jit, keep_unused=True, static_argnums=2)
def _agent_step(agent: Agent, env: Env, steps: int) -> Any:
    state = learning.begin(agent, env.spec, jax.random.key(0), steps)
    learner, obs = state.agent.learner(state.spec), jnp.zeros(state.spec.dim, jnp.float32)
    state = learning.replan(learner, state)[0]
    action = learner.act(state.live, learner.perceive(obs), state.t, state.noise_key)
    step = Transition(learner.perceive(obs), action, obs[0], obs)
    live, batch = learner.track(state.live, step), jax.tree.map(lambda x: x[None], step)
    return jax.tree.leaves(learning.absorb(learner, state, live, batch, state.ok[None]))
