"""The identity of a point, which says when two are the same experiment.

The package's own parts count by their settings. A user's functions count by what they compute:
the program that JAX makes of them, with its constants and without its names. No program shows
what a callback does, so a point that has one counts by the user's version and by its place too.
"""

import hashlib
import re
from collections.abc import Callable, Hashable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax import agents, envs
from uccrl_jax.agents.base import Agent
from uccrl_jax.agents.planning_agent import PlanningAgent
from uccrl_jax.core.compiler import tuned
from uccrl_jax.core.compiler.programs import Compiled, compiled
from uccrl_jax.core.compiler.signature import constants_in, digest, signature
from uccrl_jax.engine import probes
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.envs.gains.gap_methods import outdating_change
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.sweeps.points import Point
from uccrl_jax.sweeps.store.schema import Code

_STOCK = (*agents.BY_NAME.values(), *envs.BY_NAME.values(), envs.Tabular)


class Fingerprint(NamedTuple):
    key: str
    calls_out: bool  # whether the results depend on a callback


class _Program(NamedTuple):
    pieces: list[object]
    calls_out: bool


def fingerprint(
    point: Point, diagnostics: bool, version: str, gap_regret: bool = False
) -> Fingerprint:
    agent, env, record_steps, origin, log = point
    pieces, programs = [record_steps.tolist(), *_settings(agent), *_settings(env)], []
    pieces += ["gap_regret"] * gap_regret
    if _has_own_parts(env):
        spec = spec_outline(env)
        programs.append(_program(_env_step, env, spec.actions.blank(), np.int32(0)))
        if gap_regret:
            programs.append(_program(_env_gap, env, spec.actions.blank(), np.int32(0)))
            pieces += ["no gaps"] * bool(outdating_change(env))
        pieces += [
            spec.states,
            spec.rewards,
            spec.num_actions if isinstance(spec.actions, FiniteActions) else spec.actions,
            spec.periodic,
            spec.num_states,
            spec.horizon,
        ]
        pieces.append(spec.smoothness and (spec.smoothness.alpha, spec.smoothness.kappa))
        pieces += [spec.discrete] * (spec.dim > 1 and bool(spec.discrete))
    if _has_own_parts(agent):
        programs.append(_program(_agent_step, agent, env, point.total_steps, diagnostics))
    pieces += [program.pieces for program in programs] + ([log.name] if log else [])
    if calls_out := any(program.calls_out for program in programs):
        pieces += [version, origin]
    return Fingerprint(_hash(pieces), calls_out)


def stock_code(points: list[Point]) -> list[Code]:
    """For each point, what the package's own learner and environment compute.

    That is a digest of their operations, and a checksum of each of their tables. The checksums
    are numbers, to be compared loosely, since another device may round a table otherwise.
    """
    found: dict[Hashable, tuple[str, list[float]]] = {}

    def of(
        probe: Callable[..., object], trees: tuple[Agent | Env, ...], *settings: int
    ) -> tuple[str, list[float]]:
        if _has_own_parts(trees[0]):
            return "", []  # its fingerprint has that
        shapes = tuple(map(np.shape, jax.tree.leaves(trees)))
        if (outline := (jax.tree.structure(trees), shapes, settings)) not in found:
            program = jax.make_jaxpr(lambda *xs: probe(*xs, *settings))(*trees)
            found[outline] = signature(program).text, list(map(_checksum, program.consts))
        return found[outline]

    def code(agent: Agent, env: Env, steps: int) -> Code:
        learner = of(_stock_agent, (agent, env), steps)
        problem = of(_stock_env, (env,))
        return {"operations": _hash([learner[0], problem[0]]), "tables": learner[1] + problem[1]}

    return [code(point.agent, point.env, point.total_steps) for point in points]


def _checksum(table: chex.Array) -> float:
    entries = np.nan_to_num(np.ravel(table).astype(np.float64), posinf=1, neginf=1)
    weights = 1 + np.arange(len(entries)) * 0.6180339887 % 1  # so that their order counts
    return float((abs(entries) + entries / 2) @ weights)


def _hash(pieces: list[object]) -> str:
    return hashlib.sha256(repr(pieces).encode()).hexdigest()[:20]


def _fields(thing: Agent | Env) -> dict[str, object]:
    return {f.name: getattr(thing, f.name) for f in thing.settings()}


def _is_own(value: object) -> bool:
    return callable(value) and not (isinstance(value, Kernel) and value.is_constant)


def _has_own_parts(thing: Agent | Env) -> bool:
    return type(thing) not in _STOCK or any(map(_is_own, _fields(thing).values()))


def counted_by_program(point: Point) -> list[str]:
    """The settings, and "environment", whose text at a point is only a name of the user's."""
    agent, env, *_ = point
    own = [name for name, value in _fields(agent).items() if _is_own(value)]
    return own + ["learner"] * (type(agent) not in _STOCK) + ["environment"] * _has_own_parts(env)


def _settings(thing: Agent | Env) -> list[object]:
    """The settings that are not at their defaults, so that a later version may add more."""
    if type(thing) not in _STOCK:
        return _digests(thing) + _static_settings(thing)
    if isinstance(thing, agents.KernelUCBVI):  # 0.1.0 planned every episode, with no such setting
        thing = thing._replace(growth=thing.growth_per_plan or None)
    found: list[object] = [type(thing).__name__]
    for field in thing.settings():
        value = getattr(thing, field.name)
        if _is_own(value) or np.ndim(value) or bool(value != field.default):
            is_text = field.metadata.get("static") or (callable(value) and not _is_own(value))
            found.append((field.name, repr(value) if is_text else _digests(value)))
    return found


def _static_settings(thing: Agent | Env) -> list[object]:
    """The plain ones of a user's subclass, even if no method that is traced reads them."""
    if type(thing).__module__.startswith("uccrl_jax."):
        return []
    values = [getattr(thing, f.name) for f in thing.settings() if f.metadata.get("static")]
    return [x for x in jax.tree.leaves(values) if isinstance(x, int | float | str)]


def _digests(tree: object) -> list[object]:
    return [digest(leaf) for leaf in jax.tree.leaves(tree)]


def _program(function: Compiled, *args: object) -> _Program:
    with tuned.plain_forms():
        traced, names = function.trace(*args), dict[str, int]()
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    text = re.sub(
        r'@("[^"]*"|[\w.$-]+)', lambda name: f"@{names.setdefault(name[0], len(names))}", text
    )
    constants = _digests(traced.jaxpr.consts), list(map(digest, constants_in(traced.jaxpr)))
    return _Program([text, *constants], signature(traced.jaxpr).calls_out)


_env_step = compiled(keep_unused=True)(probes.environment)
_env_gap = compiled(keep_unused=True)(probes.action_gap)


@compiled("steps", "diagnostics", keep_unused=True)
def _agent_step(agent: Agent, env: Env, steps: int, diagnostics: bool) -> list[jax.Array]:
    state = probes.first_state(agent, env, steps)
    if type(agent) in _STOCK and isinstance(agent, PlanningAgent):
        return probes.plan_and_step(state)
    return probes.learner(state, diagnostics)


def _stock_env(env: Env) -> list[jax.Array]:
    return probes.environment(env, env.spec.actions.blank(), jnp.int32(0))


def _stock_agent(agent: Agent, env: Env, steps: int) -> list[jax.Array]:
    return probes.learner(probes.first_state(agent, env, steps), diagnostics=False)
