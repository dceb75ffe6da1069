"""From a TOML file and flags to the arguments of `sweep`."""

import functools
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from uccrl_jax import agents, envs
from uccrl_jax.cli import arguments, user_code
from uccrl_jax.core.checks import MAX_SEED
from uccrl_jax.engine.advance import SCHEDULES
from uccrl_jax.envs.actions import BoxActions
from uccrl_jax.envs.adapters import classic, gymnax
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.estimation import kernels
from uccrl_jax.sweeps.points import (
    LENGTH_KEYS,
    MAX_SEEDS,
    changed,
    first_env,
    grid_keys,
    is_learners_own,
    settings_of,
)

Value = TypeVar("Value")

KEYS = (
    "env",
    "agent",
    "grid",
    "seeds",
    "steps",
    "episodes",
    "record",
    "diagnostics",
    "gap_regret",
    "schedule",
    "version",
    "out",
)
_FUNCTIONS = ("radius", "estimator", "metric", "profile", "kernel", "policy", "observe")
_PER_AXIS = ("cells", "bins", "tiles")
_KERNELS = ("epanechnikov", "biweight", "gaussian", "legendre", "boxes")


def experiment(
    file: Path | None, out: Path | None, flags: Mapping[str, object]
) -> tuple[dict[str, Any], Path]:
    """The arguments of `sweep`, and its folder. Flags override the file's entries."""
    entries = {} if file is None else read(file)
    flags = {name: value for name, value in flags.items() if value is not None}
    if flags.keys() & LENGTH_KEYS:
        entries = {key: value for key, value in entries.items() if key not in LENGTH_KEYS}
        grid = _table(entries.get("grid", {}))
        entries["grid"] = {key: x for key, x in grid.items() if key.lower() not in LENGTH_KEYS}
    settings = to_sweep(entries | flags, file and file.parent, "agent" not in flags)
    if (folder := out or entries.get("out")) is None:
        raise ValueError("say where the results go, with --out DIR")
    return _with_defaults(settings), folder.expanduser()


def read(path: Path) -> dict[str, Any]:
    """A file's entries. A relative `out` is taken to be beside the file."""
    try:
        entries = _with_keys("key", tomllib.loads(path.read_text(encoding="utf-8-sig")), KEYS)
    except FileNotFoundError:
        raise FileNotFoundError(f"there is no experiment file {path}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from error
    if not entries:
        raise ValueError(f"{path} is empty")
    if "out" in entries:
        if not isinstance(entries["out"], str):
            raise ValueError(f"out must be a folder's name in quotes, got {entries['out']!r}")
        entries["out"] = path.parent / Path(entries["out"]).expanduser()
    return entries


def to_sweep(entries: Mapping[str, Any], folder: Path | None, own_grids: bool) -> dict[str, Any]:
    """Turn a file's entries into the arguments of `sweep`.

    Modules are looked for in `folder` first. Without `own_grids` the keys "agent.LABEL.NAME" are
    dropped, as they must be when `--agent` has replaced the learners that they name.
    """
    problems, _ = _group("environment", entries.get("env", "cosine-tilt"), envs.BY_NAME, folder)
    makers, inner = _group("learner", entries.get("agent", []), agents.BY_NAME, folder)
    learners = {label: make() if callable(make) else make for label, make in makers.items()}
    grid = _grid(entries.get("grid", {}), problems, learners or agents.BY_NAME, own_grids)
    if twice := sorted(grid.keys() & inner.keys()):
        raise ValueError(f"{twice[0]} is given twice: under [grid], and in the learner's table")
    grid |= inner

    found: dict[str, Any] = {}
    for name in LENGTH_KEYS:
        if name in entries and name in grid:
            raise ValueError(f"{name} is given twice: on its own, and in the grid")
        if isinstance(entries.get(name), list):
            grid[name] = entries[name]
        elif name in entries:
            found[name] = arguments.count(name, entries[name])
    seeds = entries.get("seeds", 16)
    if isinstance(seeds, list):
        found["seeds"] = [arguments.count("a seed", seed, 0, MAX_SEED) for seed in seeds]
    else:
        found["seeds"] = arguments.count("seeds", seeds, high=MAX_SEEDS)
    kinds = {f"agent.{label}": [type(x)] for label, x in learners.items()}
    every = [*map(type, learners.values())] or [*agents.BY_NAME.values()]
    found["grid"] = {
        key: _grid_values(key, values, folder, kinds.get(key.rpartition(".")[0], every))
        for key, values in grid.items()
    }
    as_given = "record", "diagnostics", "gap_regret", "version"
    found |= {name: entries[name] for name in as_given if name in entries}
    if "schedule" in entries:
        found["schedule"] = arguments.match("schedule", entries["schedule"], SCHEDULES)
    found["env"] = problems if len(problems) != 1 else next(iter(problems.values()))
    return found | {"agents": learners}


def _with_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Add the learners and the length that suit the first environment, if they are not given."""
    has_length = any(key in settings or key in settings["grid"] for key in LENGTH_KEYS)
    if has_length and settings["agents"]:
        return settings
    first = first_env(settings["env"], settings["grid"])
    spec = spec_outline(first) if isinstance(first, Env) else None
    is_episodic = spec is not None and spec.horizon is not None
    is_control = isinstance(first, Env) and first.has_endings and not is_episodic
    if is_episodic:
        names = "kernel-ucbvi", "ucbvi"
    elif is_control:
        names = "local-ucrl", "sarsa"
    elif spec is not None and isinstance(spec.actions, BoxActions):
        names = "kernel-ucrl", "uccrl"
    else:
        names = "uccrl-kd", "uccrl"
    learners = settings["agents"] or {name: agents.BY_NAME[name]() for name in names}
    is_short = is_control and all(getattr(x, "understands_endings", 0) for x in learners.values())
    steps = {"steps": 30_000 if is_short else 10**6}
    length = {} if has_length else {"episodes": 1000} if is_episodic else steps
    return settings | length | {"agents": learners}


def _group(
    kind: str, given: object, table: Mapping[str, object], folder: Path | None
) -> tuple[dict[str, object], dict[str, object]]:
    """Each environment or learner, or a function that makes it, by label; and their own grids."""
    if isinstance(given, dict) and given and all(isinstance(x, dict) for x in given.values()):
        pairs = list(given.items())
    else:
        pairs = [(None, item) for item in (given if isinstance(given, list) else [given])]
    made: dict[str, object] = {}
    grids: dict[str, object] = {}
    for heading, item in pairs:
        settings = dict(item) if isinstance(item, dict) else {"name": item}
        own = {
            key.lower(): settings.pop(key)
            for key, value in list(settings.items())
            if key.lower() in ("name", "label")
            or (key.lower() == "grid" and kind == "learner" and isinstance(value, dict))
        }
        if (name := own.get("name", heading)) is None:
            _with_keys(
                "key",
                settings,
                ["name", "label", *(s for x in table.values() for s in settings_of(x))],
            )
            raise ValueError(f"each {kind} needs a name, such as name = {next(iter(table))!r}")
        name, maker = _named(kind, name, table, folder)
        if (label := str(own.get("label", heading or name))) in made:
            raise ValueError(f"the {kind} {label!r} is given twice: give each a label of its own")
        settings = _with_keys(f"setting of {name}", settings, settings_of(maker))
        prefix = "agent" if kind == "learner" else "env"
        kinds = [maker if isinstance(maker, type) else type(maker)]
        settings = {
            key: _value(f"{prefix}.{key}", value, folder, kinds) for key, value in settings.items()
        }
        if name in table:
            _refuse_lists(prefix, label, settings)
        made[label] = (
            functools.partial(maker, **settings) if callable(maker) else changed(maker, settings)
        )
        if "grid" in own:
            learner = changed(made[label], {})
            grid = _with_keys(f"setting of {name}", own["grid"], settings_of(learner))
            grids |= {f"agent.{label}.{key}": values for key, values in grid.items()}
    return made, grids


def _named(
    kind: str, typed: object, table: Mapping[str, object], folder: Path | None
) -> tuple[str, Any]:
    """The name that was meant, and what it stands for."""
    prefix, colon, task = str(typed).partition(":")
    if kind == "environment":
        if colon and arguments.alike(prefix, ["gymnax"]):
            task = arguments.match("gymnax task", task, gymnax.task_names())
            return f"gymnax:{task}", functools.partial(envs.from_gymnax, task)
        if meant := arguments.alike(str(typed).removeprefix("gymnasium:"), classic.TASKS):
            raise ValueError(f"unknown {kind} {typed!r}: did you mean gymnax:{meant[0]}?")
    if colon and isinstance(typed, str):
        return typed, user_code.find(typed, folder)
    name = arguments.match(kind, typed, table)
    return name, table[name]


def _refuse_lists(prefix: str, label: str, settings: Mapping[str, object]) -> None:
    for key, value in settings.items():
        if isinstance(value, list) and key not in _PER_AXIS:
            alone = f", or for {label} alone, put grid.{key} in its table" * (prefix == "agent")
            raise ValueError(
                f"{key} takes one value, not a list: to try each, put {prefix}.{key} under "
                f"[grid]{alone}"
            )


def _grid(
    table: object, problems: Mapping[str, object], learners: Mapping[str, object], own_grids: bool
) -> dict[str, object]:
    """The table [grid], with the keys that `sweep` takes."""
    shared, own = grid_keys(learners, problems)
    found: dict[str, object] = {}
    for typed, values in _flatten(_table(table), shared + own):
        is_own = is_learners_own(typed.lower())
        if is_own and not own_grids:
            continue
        if (key := arguments.match("grid key", typed, own if is_own else shared)) in found:
            raise ValueError(f"the grid key {key} is given twice, in two spellings")
        found[key] = values
    return found


def _grid_values(key: str, values: object, folder: Path | None, kinds: list[type]) -> object:
    if isinstance(values, dict):
        return {label: _value(key, x, folder, kinds) for label, x in values.items()}
    return [_value(key, x, folder, kinds) for x in values] if isinstance(values, list) else values


def _value(key: str, value: object, folder: Path | None, kinds: list[type]) -> object:
    """Convert a value from the file to what these classes take. Other text stays as it is."""
    name = key.rpartition(".")[2]
    if key in LENGTH_KEYS:
        return arguments.count(key, value)
    if not isinstance(value, str):
        return value
    if name in _FUNCTIONS and ":" in value:
        return user_code.find(value, folder)
    if key.startswith("env."):
        return value
    call = re.fullmatch(r"\s*(\w+)\s*(?:\(\s*(\d+)\s*\))?\s*", value)
    if name == "kernel" and call and any(issubclass(kind, agents.UCCRLKD) for kind in kinds):
        return getattr(kernels, arguments.match("kernel", call[1], _KERNELS))(int(call[2] or 2))
    fields = (x for kind in kinds if issubclass(kind, agents.Agent) for x in kind.settings())
    is_choice = any(x.name == name and x.metadata.get("is_choice") for x in fields)
    return value.strip().lower() if is_choice else value


def _table(given: object) -> dict[str, object]:
    if not isinstance(given, dict):
        raise ValueError(f"grid must be a table, such as [grid], got {given!r}")
    return given


def _flatten(
    table: Mapping[str, object], known: list[str], prefix: str = ""
) -> Iterator[tuple[str, object]]:
    """TOML reads an unquoted agent.scale as a table inside a table.

    A table at a whole key holds its values by label, unless a learner has that key's name.
    """
    for name, value in table.items():
        key = prefix + name
        if isinstance(value, dict) and (
            not arguments.alike(key, known)
            or any(arguments.alike(f"{key}.{x}", known) for x in value)
        ):
            yield from _flatten(value, known, f"{key}.")
        else:
            yield key, value


def _with_keys(kind: str, table: Mapping[str, Value], known: Iterable[str]) -> dict[str, Value]:
    names = list(known)
    found = {arguments.match(kind, key, names): value for key, value in table.items()}
    if len(found) < len(table):
        raise ValueError(f"one {kind} is given twice, in two spellings, among {list(table)}")
    return found
