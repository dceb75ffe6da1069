"""From the arguments of a sweep to its points: each a learner, an environment and a length."""

import dataclasses
import functools
import inspect
import itertools
import math
import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeGuard, TypeVar, cast

import numpy as np

from uccrl_jax import agents as learners
from uccrl_jax.agents.base import Agent
from uccrl_jax.core import checks
from uccrl_jax.core.compiler.functions import name_of
from uccrl_jax.core.pytree import in_full
from uccrl_jax.engine import recording
from uccrl_jax.engine.recording import Record
from uccrl_jax.engine.run import check_pair
from uccrl_jax.engine.steps import with_logged
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.sweeps import logs

Label: TypeAlias = int | float | str
"""A coordinate along one dimension of a sweep."""

Setting: TypeAlias = Label | None
"""A setting as JSON and netCDF can hold it."""

Item = TypeVar("Item")

MAX_SEEDS = 2**22
MAX_POINTS = 10_000
LENGTH_KEYS = "steps", "episodes"


class Point(NamedTuple):
    agent: Agent
    env: Env
    record_steps: np.ndarray  # the last is the length of the run
    origin: tuple[str, ...] = ()  # the labels and grid values that made the two
    log: logs.Log | None = None

    @property
    def total_steps(self) -> int:
        """The T from which the learner's defaults are chosen."""
        return with_logged(int(self.record_steps[-1]), self.log and self.log.steps)


class Variant(NamedTuple):
    """One label of the dimension `agent`: a learner, with one combination of its own grid."""

    family: str  # the user's label
    setting: str  # such as "scale=0.3, cells=8", or "" if it has no grid of its own
    agent: Agent  # as the user gave it
    chosen: dict[str, int]  # for each of its own grid keys, the index of the value


class Points(NamedTuple):
    axes: dict[str, list[Label]]  # each dimension's labels
    points: list[Point]  # in row-major order
    variants: dict[str, Variant]  # by label
    envs: dict[str, Any]  # as the user gave them, by label; a single one has the label ""


class _Values(NamedTuple):
    """What a grid key runs through."""

    values: list[object]
    names: list[Setting]  # the user's labels, or else the values in plain form
    labels: list[Label]  # the names, as numbers or else all as text


def expand(
    agents: object,
    env: object,
    steps: object,
    episodes: object,
    grid: Mapping[str, object] | None,
    record: Record,
    data: Any = None,
) -> Points:
    """Check the arguments of `sweep`, and make a point of each combination that they ask for."""
    if grid is not None:
        checks.instance("grid", grid, Mapping, '{"agent.scale": [0.5, 1]}')
    by_label = _labelled(agents)
    envs = _by_label("env", env.items()) if isinstance(env, Mapping) else {"": env}
    varied = {key: _values(key, values) for key, values in (grid or {}).items()}
    shared, own = grid_keys(by_label, envs)
    for key in varied:
        checks.choice("grid key", key, own if is_learners_own(str(key)) else shared)
    dims = {key: x.labels for key, x in varied.items() if not is_learners_own(key)}
    if sum(x is not None for x in (steps, episodes, *map(varied.get, LENGTH_KEYS))) != 1:
        raise ValueError(
            "give the length of the runs exactly once: either steps or episodes, and either "
            "directly or in the grid"
        )
    keys = {label: _own_keys(label, varied) for label in by_label}
    rows = sum(math.prod(len(varied[key].values) for key in one) for one in keys.values())
    if (count := len(envs) * rows * math.prod(map(len, dims.values()))) > MAX_POINTS:
        raise ValueError(f"the grid has {count:,} points, over the limit of {MAX_POINTS:,}")
    variants = _by_label(
        "agents",
        (x for name, agent in by_label.items() for x in _variants(name, agent, keys[name], varied)),
    )

    made: dict[Hashable, tuple[Agent | Env, str]] = {}

    def vary(kind: str, label: str, original: object, chosen: Mapping[str, int]) -> tuple[Any, str]:
        """A learner or environment with the grid's values for the settings that it has.

        Each is made once, so that it compiles once. Its origin is returned beside it.
        """
        given = {key.rpartition(".")[2]: key for key in chosen if key.startswith(f"{kind}.")}
        own = {name: given[name] for name in settings_of(original) if name in given}
        index = kind, label, *(chosen[key] for key in own.values())
        if index not in made:
            thing = changed(original, {x: varied[k].values[chosen[k]] for x, k in own.items()})
            maker = name_of(original) if isinstance(original, functools.partial) else ""
            origin = repr((label, maker, {x: varied[k].names[chosen[k]] for x, k in own.items()}))
            made[index] = thing.solved() if isinstance(thing, Env) else thing, origin
        return made[index]

    points, given, checked = [], logs.by_env(data, envs), {}
    for place, variant, *indices in itertools.product(
        envs, variants.values(), *(range(len(labels)) for labels in dims.values())
    ):
        chosen = dict(zip(dims, indices, strict=True)) | variant.chosen
        agent, agent_origin = vary("agent", variant.family, variant.agent, chosen)
        problem, env_origin = vary("env", place, envs[place], chosen)
        check_pair(agent, problem)
        lengths = {"steps": steps, "episodes": episodes}
        lengths |= {key: varied[key].values[chosen[key]] for key in lengths if key in chosen}
        horizon = spec_outline(problem).horizon
        end = _steps(horizon=horizon, **lengths)
        wanted = record
        if chosen.keys() & lengths.keys() and not recording.is_count(record):
            wanted = (listed := recording.listed(record))[listed <= end]
        record_steps = recording.record_steps(wanted, 0, end, horizon)
        if env_origin not in checked:
            checked[env_origin] = logs.checked_log(given[place], problem, place)
        origin = agent_origin, env_origin
        points.append(Point(agent, problem, record_steps, origin, checked[env_origin]))

    axes: dict[str, list[Label]] = {"env": list(envs)} if isinstance(env, Mapping) else {}
    axes["agent"] = list(variants)
    # A Dataset has a variable `episodes` already.
    axes |= {"total_episodes" if key == "episodes" else key: x for key, x in dims.items()}
    return Points(axes, points, variants, envs)


def grid_keys(
    agents: Mapping[str, object], envs: Mapping[str, object]
) -> tuple[list[str], list[str]]:
    """The keys that a grid may have: those that add a dimension, and those of one learner."""
    shared = [f"agent.{name}" for agent in agents.values() for name in settings_of(agent)]
    shared += [f"env.{name}" for env in envs.values() for name in settings_of(env)]
    own = [f"agent.{label}.{name}" for label, x in agents.items() for name in settings_of(x)]
    return [*LENGTH_KEYS, *dict.fromkeys(shared)], own


def is_learners_own(key: str) -> bool:
    """Whether a grid key is "agent.LABEL.NAME". The label may hold dots, but the name cannot."""
    return key.startswith("agent.") and key.count(".") > 1


def first_env(env: object, grid: Mapping[str, object]) -> object:
    """The first point's environment. A function may need the grid's values to make it."""
    first = next(iter(env.values()), None) if isinstance(env, Mapping) else env
    keys = {name: key for name in settings_of(first) if (key := f"env.{name}") in grid}
    return changed(first, {name: _values(key, grid[key]).values[0] for name, key in keys.items()})


def are_listed(seeds: object) -> TypeGuard[Iterable[int]]:
    """Whether these are the seeds themselves, and not a count of them."""
    return isinstance(seeds, Iterable) and getattr(seeds, "ndim", 1) != 0


def seed_numbers(seeds: object) -> np.ndarray:
    if not are_listed(seeds):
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
    with in_full():
        return stable_repr(value)


def stable_repr(value: object) -> str:
    """`repr` without memory addresses, which differ in each process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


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


def _own_keys(label: str, grid: Collection[str]) -> list[str]:
    keys = [key for key in grid if key.rpartition(".")[0] == f"agent.{label}"]
    for key in keys:
        if (shared := f"agent.{key.rpartition('.')[2]}") in grid:
            raise ValueError(f"the grid has both {shared!r} and {key!r}: keep one of them")
    return keys


def _variants(
    family: str, agent: Agent, keys: list[str], varied: Mapping[str, _Values]
) -> Iterator[tuple[str, Variant]]:
    for indices in itertools.product(*(range(len(varied[key].values)) for key in keys)):
        chosen = dict(zip(keys, indices, strict=True))
        setting = ", ".join(
            f"{key.rpartition('.')[2]}={varied[key].labels[i]}" for key, i in chosen.items()
        )
        yield f"{family} ({setting})" if keys else family, Variant(family, setting, agent, chosen)


def _values(key: str, given: object) -> _Values:
    """From a list, or from a dict by label. Lengths are their own labels."""
    is_length, is_labelled = key in LENGTH_KEYS, isinstance(given, Mapping)
    is_one = isinstance(given, str) or getattr(given, "shape", None) == ()
    is_list = isinstance(given, Iterable) and not is_one and not (is_length and is_labelled)
    listed = list(itertools.islice(cast(Iterable, given), MAX_POINTS + 1)) if is_list else []
    if not listed:
        raise ValueError(f"grid key {key!r} needs a list of values, got {given!r}")
    if is_length:
        listed = [checks.integer(key, x) for x in listed]
    names = [plain(x) for x in listed]
    labels: list[Label] = [x for x in names if isinstance(x, int | float)]
    if len(labels) < len(names):
        labels = [str(x) for x in names]
    if len(set(labels)) < len(labels):
        raise ValueError(
            f"grid key {key!r} has two values that read the same, among {labels}: if they differ, "
            "give them as a dict by label"
        )
    values = [given[label] for label in listed] if isinstance(given, Mapping) else listed
    return _Values(values, names, labels)


def _steps(steps: object, episodes: object, horizon: int | None) -> int:
    if episodes is None:
        return checks.integer("steps", steps)
    if horizon is None:
        raise ValueError("episodes is given, but the environment has no horizon: give steps")
    return horizon * checks.integer("episodes", episodes, high=checks.MAX_STEPS // horizon)
