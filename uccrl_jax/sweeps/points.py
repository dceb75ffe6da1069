"""From the arguments of a sweep to its points: each a learner, an environment and a length."""

import dataclasses
import functools
import inspect
import itertools
import math
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from uccrl_jax import agents as learners
from uccrl_jax.agents.base import Agent
from uccrl_jax.core import checks
from uccrl_jax.core.compiler.functions import name_of
from uccrl_jax.engine import recording
from uccrl_jax.engine.recording import Record
from uccrl_jax.engine.run import check_pair
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.estimation.kernels import Kernel

Label: TypeAlias = int | float | str
"""A coordinate along one dimension of a sweep."""

Setting: TypeAlias = Label | None
"""A setting as JSON and netCDF can hold it."""

Item = TypeVar("Item")

MAX_SEEDS = 2**22
MAX_POINTS = 10_000


class Point(NamedTuple):
    agent: Agent
    env: Env
    record_steps: np.ndarray  # the recorded steps
    origin: tuple[str, ...] = ()  # the labels and grid values that made the two


class Points(NamedTuple):
    axes: dict[str, list[Label]]  # each dimension's labels
    points: list[Point]  # in row-major order


def expand(
    agents: object,
    env: object,
    steps: object,
    episodes: object,
    grid: Mapping[str, object] | None,
    record: Record,
) -> Points:
    if grid is not None:
        checks.instance("grid", grid, Mapping, '{"agent.scale": [0.5, 1]}')
    by_label = _labelled(agents)
    envs = _by_label("env", env.items()) if isinstance(env, Mapping) else {"": env}
    varied = {key: _values(key, values) for key, values in (grid or {}).items()}
    known = [f"agent.{name}" for agent in by_label.values() for name in settings_of(agent)]
    known += [f"env.{name}" for one in envs.values() for name in settings_of(one)]
    for key in varied:
        checks.choice("grid key", key, dict.fromkeys(["steps", "episodes", *known]))
    if (
        sum(x is not None for x in (steps, episodes, varied.get("steps"), varied.get("episodes")))
        != 1
    ):
        raise ValueError("give either steps or episodes, once: on its own or in the grid")
    if (count := len(envs) * len(by_label) * math.prod(map(len, varied.values()))) > MAX_POINTS:
        raise ValueError(f"the grid has {count:,} points, over the limit of {MAX_POINTS:,}")

    made: dict[Hashable, tuple[Agent | Env, str]] = {}

    def vary(kind: str, label: str, original: object, chosen: Mapping[str, int]) -> tuple[Any, str]:
        """One that lacks a setting stays as it is. Each is made once, so that it compiles once."""
        own = {name: key for name in settings_of(original) if (key := f"{kind}.{name}") in chosen}
        index = kind, label, *(chosen[key] for key in own.values())
        if index not in made:
            changes = {name: varied[key][chosen[key]] for name, key in own.items()}
            thing = changed(original, changes)
            maker = name_of(original) if isinstance(original, functools.partial) else ""
            origin = repr((label, maker, {name: plain(x) for name, x in changes.items()}))
            made[index] = thing.solved() if isinstance(thing, Env) else thing, origin
        return made[index]

    points = []
    for place, label, *indices in itertools.product(
        envs, by_label, *(range(len(v)) for v in varied.values())
    ):
        chosen = dict(zip(varied, indices, strict=True))
        agent, agent_origin = vary("agent", label, by_label[label], chosen)
        problem, env_origin = vary("env", place, envs[place], chosen)
        check_pair(agent, problem)
        lengths = {"steps": steps, "episodes": episodes}
        lengths |= {key: varied[key][chosen[key]] for key in lengths if key in chosen}
        horizon = spec_outline(problem).horizon
        end = _steps(horizon=horizon, **lengths)
        wanted = record
        if chosen.keys() & lengths.keys() and not recording.is_count(record):
            wanted = (listed := recording.listed(record))[listed <= end]
        record_steps = recording.record_steps(wanted, 0, end, horizon)
        points.append(Point(agent, problem, record_steps, (agent_origin, env_origin)))

    axes: dict[str, list[Label]] = {"env": list(envs)} if isinstance(env, Mapping) else {}
    axes["agent"] = list(by_label)
    # A Dataset has a variable `episodes` already.
    axes |= {
        "total_episodes" if key == "episodes" else key: _labels(key, v) for key, v in varied.items()
    }
    return Points(axes, points)


def first_env(env: object, grid: Mapping[str, object]) -> object:
    """The first point's environment. A function may need the grid's values to make it."""
    first = next(iter(env.values()), None) if isinstance(env, Mapping) else env
    keys = {name: key for name in settings_of(first) if (key := f"env.{name}") in grid}
    return changed(first, {name: _values(key, grid[key])[0] for name, key in keys.items()})


def seed_numbers(seeds: object) -> np.ndarray:
    if not isinstance(seeds, Iterable) or getattr(seeds, "ndim", 1) == 0:
        return np.arange(checks.integer("seeds", seeds, high=MAX_SEEDS), dtype=np.uint32)
    listed = list(itertools.islice(seeds, MAX_SEEDS + 1))
    checks.integer("the number of seeds", len(listed), high=MAX_SEEDS)
    numbers = np.array([checks.integer("a seed", s, 0, checks.MAX_SEED) for s in listed], np.uint32)
    unique, counts = np.unique(numbers, return_counts=True)
    if (counts > 1).any():
        raise ValueError(f"seeds has {unique[counts > 1][0]} more than once")
    return numbers


def settings_of(thing: object) -> list[str]:
    """The keywords of a learner, an environment, or a class or function that makes one."""
    if isinstance(thing, Env) and not thing.has_settings:
        return []
    if isinstance(thing, Agent | Env):
        return [field.name for field in dataclasses.fields(thing) if field.init]
    parameters = inspect.signature(thing).parameters.values() if callable(thing) else []
    return [p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]


def plain(value: object) -> Setting:
    """A setting as a number, as text, or as None."""
    if isinstance(value, tuple | list):
        return plain(value[0]) if len(value) == 1 else "×".join(str(plain(x)) for x in value)
    if hasattr(value, "dtype") and getattr(value, "ndim", None) == 0:
        number = np.asarray(value)[()]
        # 0.05, and not float32's 0.05000000074505806.
        return float(str(number)) if number.dtype.kind == "f" else number.item()
    if callable(value) and not isinstance(value, Kernel):
        return name_of(value)
    if value is None or isinstance(value, int | float | str):
        return value
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))  # an address differs in each process


def changed(original: object, changes: Mapping[str, object]) -> Any:
    """A learner or environment with other settings, or what a function makes of them."""
    if isinstance(original, Agent | Env):
        return dataclasses.replace(original, **changes) if changes else original
    return original(**changes) if callable(original) else original


def _labelled(agents: object) -> dict[str, Agent]:
    if isinstance(agents, Mapping):
        return _by_label("agents", agents.items())
    names = {kind: name for name, kind in learners.BY_NAME.items()}
    listed: Iterable[Any] = agents if isinstance(agents, list | tuple) else [agents]
    for agent in listed:
        checks.instance("agent", agent, Agent, "UCCRLKD()")
    return _by_label("agents", ((names.get(type(a), type(a).__name__), a) for a in listed))


def _by_label(name: str, pairs: Iterable[tuple[object, Item]]) -> dict[str, Item]:
    found: dict[str, Item] = {}
    for label, item in pairs:
        if str(label) in found:
            raise ValueError(f"{name} has two labelled {label!r}: give each a label of its own")
        found[str(label)] = item
    if not found:
        raise ValueError(f"{name} is empty")
    return found


def _values(key: str, values: object) -> list[object]:
    is_one = isinstance(values, str | Mapping) or getattr(values, "shape", None) == ()
    listed = (
        list(itertools.islice(values, MAX_POINTS + 1))
        if isinstance(values, Iterable) and not is_one
        else []
    )
    if not listed:
        raise ValueError(f"grid key {key!r} needs a list of values, got {values!r}")
    return [checks.integer(key, x) for x in listed] if key in ("steps", "episodes") else listed


def _labels(key: str, values: list[object]) -> list[Label]:
    settings = [plain(value) for value in values]
    labels: list[Label] = [x for x in settings if isinstance(x, int | float)]
    if len(labels) < len(settings):
        labels = [str(x) for x in settings]
    if len(set(labels)) < len(labels):
        raise ValueError(f"grid key {key!r} has two values that read the same: {labels}")
    return labels


def _steps(steps: object, episodes: object, horizon: int | None) -> int:
    if episodes is None:
        return checks.integer("steps", steps)
    if horizon is None:
        raise ValueError("episodes is given, but the environment has no horizon: give steps")
    return horizon * checks.integer("episodes", episodes, high=checks.MAX_STEPS // horizon)
