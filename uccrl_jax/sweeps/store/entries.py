"""Each point of a sweep in plain values, as its manifest holds it."""

import inspect
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from uccrl_jax.agents.average_reward.base import CellAgent
from uccrl_jax.agents.base import Agent
from uccrl_jax.agents.grid_agent import action_note
from uccrl_jax.agents.reference import Uniform
from uccrl_jax.envs.actions import BoxActions
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.gain import rounding_error
from uccrl_jax.envs.spec import Spec
from uccrl_jax.sweeps.points import Label, Point, Points, plain, settings_of
from uccrl_jax.sweeps.store import layout
from uccrl_jax.sweeps.store.identity import counted_by_program, fingerprint, stock_code
from uccrl_jax.sweeps.store.schema import Maker, PointEntry, Source
from uccrl_jax.sweeps.store.sources import source


def describe(
    point: Point,
    planned: Points,
    labels: dict[str, Label],
    diagnostics: bool,
    gap_regret: bool,
    version: str,
) -> PointEntry:
    (agent, env, record_steps, _, log), spec = point, point.env.spec
    resolved = agent._resolved(spec, point.total_steps)
    settings = _plain_settings(resolved, spec)
    if "learner" in settings:  # a user's own setting must not hide the name of the class
        settings["setting_learner"] = settings.pop("learner")
    notes = [*resolved.notes(), *action_note(resolved)]
    if isinstance(agent, CellAgent):
        span = settings["max_span"] = settings["max_span"] or None
        is_bound = span is not None and span != math.inf
        is_declared = agent.max_span is None and span == plain(spec.span)
        is_used = type(agent).span_bound is CellAgent.span_bound
        settings["told_span"] = is_bound and is_declared and is_used
        if settings["told_span"] or (is_bound and not is_declared):
            notes.append("told the span" if settings["told_span"] else f"span ≤ {span:g}")
    if log:
        settings["logged_steps"] = len(log.steps.obs)
        notes.append(f"after {len(log.steps.obs):,} logged steps")
    gain = float(env.optimal_gain)
    key, calls_out = fingerprint(point, diagnostics, version, gap_regret)
    own = counted_by_program(point)
    variant = planned.variants[str(labels["agent"])]
    varied = [x.rpartition(".")[2] for x in (*labels, *variant.chosen) if x.startswith("agent.")]
    given = _plain_settings(agent, spec)
    env_dims = [f"env.{name}" for name in settings_of(planned.envs[str(labels.get("env", ""))])]
    entry: PointEntry = {
        "key": key,
        "calls_out": calls_out,
        "revisions": {"learner": agent.revision, "environment": type(env).revision},
        "own": own,
        "environment": env.describe(),
        "optimal_gain": gain,
        "gain_error": float(env.gain_error) + (not math.isnan(gain)) * rounding_error(spec.rewards),
        "is_error_estimated": env.is_error_estimated,
        "reward_span": spec.rewards.high - spec.rewards.low,
        "horizon": spec.horizon,
        "settings": {"learner": type(agent).__name__, **settings, "notes": ", ".join(notes)},
        "marks": record_steps.astype(np.int64),
        "family": variant.family,
        "setting": variant.setting,
        "given": {name: x for name, x in given.items() if name not in (*own, *varied)},
        "chosen": {name: None if name in own else x for name, x in given.items() if name in varied},
        "lacks": [dim for dim in planned.axes if dim.startswith("env.") and dim not in env_dims],
    }
    return {**entry, "data": log.name} if log else entry


def _plain_settings(agent: Agent, spec: Spec) -> dict[str, Any]:
    """The settings to store. Those for a box of actions are left out on a problem without one.

    `Pytree.__repr__` knows no problem, and hides them when they are None. That would not do here:
    with a box None is stored, so that a later call which gives a value is seen to differ.
    """
    has_box = isinstance(spec.actions, BoxActions)
    shown = (one for one in agent.settings() if has_box or not one.metadata.get("is_for_boxes"))
    return {one.name: plain(getattr(agent, one.name)) for one in shown}


def add_identities(
    entries: list[PointEntry], planned: Points, gap_regret: bool, version: str
) -> None:
    """Add what a folder needs to compare the parts of points that are not the same as a whole."""
    by_env = {point.origin[1]: point for point in planned.points}
    env_keys = {origin: _env_key(point, gap_regret, version) for origin, point in by_env.items()}
    makers = {label: _maker(env, planned.axes) for label, env in planned.envs.items()}
    sources: dict[str, Source] = {}
    for entry, point, place, code in zip(
        entries,
        planned.points,
        layout.places(planned.axes),
        stock_code(planned.points),
        strict=True,
    ):
        if (family := entry["family"]) not in sources:
            parts = vars(point.agent) | {"learner": type(point.agent)}
            own = [x for x in entry["own"] if x not in ("environment", *entry["chosen"])]
            sources[family] = source({name: parts[name] for name in own})
        entry["code"], entry["env_key"] = code, env_keys[point.origin[1]]
        entry["source"] = sources[family]
        if maker := makers[str(dict(place).get("env", ""))]:
            entry["maker"] = maker


def _maker(env: Env | Callable[..., Env], dims: Collection[str]) -> Maker | None:
    """None if no grid varies the environment, whose own fingerprint then says it all."""
    fixed = [name for name in settings_of(env) if f"env.{name}" not in dims]
    if len(fixed) == len(settings_of(env)):
        return None
    code: object
    if isinstance(env, Env):
        code, given = type(env), {name: getattr(env, name) for name in fixed}
    else:
        code, parameters = getattr(env, "func", env), inspect.signature(env).parameters
        given = {name: parameters[name].default for name in fixed}
    return {
        "given": {name: plain(x) for name, x in ({"environment": code} | given).items()},
        "source": source({"environment": code}),
    }


def _env_key(point: Point, gap_regret: bool, version: str) -> str:
    """The environment's fingerprint, which is that of a point with nothing else to it."""
    bare = Point(Uniform(), point.env, np.ones(1), point.origin[1:], point.log)
    return fingerprint(bare, False, version, gap_regret).key
