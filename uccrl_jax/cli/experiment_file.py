"""From a TOML file and flags to the arguments of `sweep`."""

import functools
import importlib
import inspect
import re
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from uccrl_jax import agents, envs
from uccrl_jax.cli import arguments
from uccrl_jax.estimation import kernels
from uccrl_jax.experiments.design import MAX_SEEDS, settings_of

KEYS = ("env", "agent", "grid", "seeds", "steps", "episodes", "record", "diagnostics", "out")
_FUNCTIONS = ("radius", "estimator", "metric", "profile", "kernel")
_NAMED = ("confidence", "boundary", "bandwidth", "form")
_KERNELS = ("epanechnikov", "biweight", "gaussian", "legendre")


def read(path: Path) -> dict[str, Any]:
    """A file's entries. Modules are looked for in its folder, and `out` starts there."""
    try:
        entries = _with_keys("key", tomllib.loads(path.read_text(encoding="utf-8-sig")), KEYS)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from error
    if not entries:
        raise ValueError(f"{path} is empty")
    sys.path.insert(0, str(path.parent.resolve()))
    if "out" in entries:
        entries["out"] = path.parent / Path(str(entries["out"])).expanduser()
    return entries


def to_sweep(entries: Mapping[str, Any]) -> dict[str, Any]:
    problems = _group("environment", entries.get("env", "cosine-tilt"), envs.BY_NAME)
    learners = _group("learner", entries.get("agent", []), agents.BY_NAME)
    known = ["steps", "episodes"]
    for kind, makers in (("env", problems), ("agent", learners or agents.BY_NAME)):
        known += [f"{kind}.{name}" for maker in makers.values() for name in settings_of(maker)]
    grid = _with_keys("grid key", _flatten(entries.get("grid", {})), known)

    found: dict[str, Any] = {}
    for name in ("steps", "episodes"):
        if isinstance(entries.get(name), list) and name not in grid:
            grid[name] = entries[name]
        elif name in entries:
            found[name] = arguments.count(name, entries[name])
    seeds = entries.get("seeds", 16)
    if isinstance(seeds, list):
        found["seeds"] = [arguments.count("a seed", seed, 0, 2**32 - 1) for seed in seeds]
    else:
        found["seeds"] = arguments.count("seeds", seeds, high=MAX_SEEDS)
    found["grid"] = {
        key: [_value(key, x) for x in values] if isinstance(values, list) else values
        for key, values in grid.items()
    }
    found |= {name: entries[name] for name in ("record", "diagnostics") if name in entries}
    found["env"] = problems if len(problems) != 1 else next(iter(problems.values()))
    return found | {"agents": {label: make() for label, make in learners.items()}}


def _group(kind: str, given: Any, table: Mapping[str, Any]) -> dict[str, Callable[..., Any]]:
    """Functions that make each environment or learner, by label."""
    if isinstance(given, dict) and given and all(isinstance(x, dict) for x in given.values()):
        pairs = list(given.items())
    else:
        pairs = [(None, item) for item in (given if isinstance(given, list) else [given])]
    made: dict[str, Callable[..., Any]] = {}
    for heading, item in pairs:
        settings = dict(item) if isinstance(item, dict) else {"name": item}
        own = {
            key.lower(): settings.pop(key)
            for key in list(settings)
            if key.lower() in ("name", "label")
        }
        if (name := own.get("name", heading)) is None:
            _with_keys(
                "key",
                settings,
                ["name", "label", *(s for x in table.values() for s in settings_of(x))],
            )
            raise ValueError(f"each {kind} needs a name, such as name = {next(iter(table))!r}")
        name = name if ":" in str(name) else arguments.match(kind, name, table)
        maker = table[name] if name in table else _import(name)
        if (label := str(own.get("label", heading or name))) in made:
            raise ValueError(f"the {kind} {label!r} is given twice: give each a label of its own")
        settings = _with_keys(f"setting of {name}", settings, settings_of(maker))
        settings = {key: _value(key, value) for key, value in settings.items()}
        made[label] = (
            functools.partial(maker, **settings)
            if inspect.isroutine(maker) or inspect.isclass(maker)
            else _constant(name, maker, settings)
        )
    return made


def _constant(name: str, thing: Any, settings: Mapping[str, Any]) -> Callable[..., Any]:
    if settings:
        raise ValueError(f"{name} is not a function or class, so it takes no settings")
    return lambda: thing


def _value(key: str, value: Any) -> Any:
    name = key.rpartition(".")[2]
    if key in ("steps", "episodes"):
        return arguments.count(key, value)
    if not isinstance(value, str):
        return value
    if name in _FUNCTIONS and ":" in value:
        return _import(value)
    if name == "kernel" and (call := re.fullmatch(r"\s*(\w+)\s*(?:\(\s*(\d+)\s*\))?\s*", value)):
        return getattr(kernels, arguments.match("kernel", call[1], _KERNELS))(int(call[2] or 2))
    return value.strip().lower() if name in _NAMED else value


def _import(name: str) -> Any:
    module, _, attribute = (part.strip() for part in name.partition(":"))
    if "" not in sys.path:
        sys.path.append("")
    try:
        return functools.reduce(
            getattr, attribute.split("."), importlib.import_module(module.removesuffix(".py"))
        )
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ValueError(f"cannot import {name!r}: {error}") from error


def _flatten(table: Any, prefix: str = "") -> dict[str, Any]:
    """TOML reads an unquoted agent.scale as a table inside a table."""
    if not isinstance(table, dict):
        raise ValueError(f"grid must be a table, such as [grid], got {table!r}")

    def items() -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            yield from (
                _flatten(value, f"{prefix}{key}.").items()
                if isinstance(value, dict)
                else [(prefix + key, value)]
            )

    return dict(items())


def _with_keys(kind: str, table: Mapping[str, Any], known: Iterable[str]) -> dict[str, Any]:
    names = list(known)
    found = {arguments.match(kind, key, names): value for key, value in table.items()}
    if len(found) < len(table):
        raise ValueError(f"one {kind} is given twice, in two spellings, among {list(table)}")
    return found
