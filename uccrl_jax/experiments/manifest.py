"""A sweep's description in plain values: all that is needed to lay out its results."""

import dataclasses
import importlib.metadata
import platform
from typing import Any

import jax
import numpy as np

from uccrl_jax.envs.protocol import spec_outline
from uccrl_jax.experiments.design import Design, Point, plain
from uccrl_jax.experiments.fingerprint import counted_by_program, fingerprint

FORMAT_VERSION = 1
MAX_VALUES = 2**28
"""Points × seeds × recorded steps. At 16 bytes each, that is 4 GiB."""


def describe(design: Design, diagnostics: bool) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "axes": design.axes,
        "diagnostics": diagnostics,
        "points": [_point(point) for point in design.points],
    }


def difference(old: dict[str, Any], new: dict[str, Any], functions: bool = True) -> str | None:
    """In words, the first thing that makes them two experiments, with or without `functions`."""
    if list(old["axes"].items()) != list(new["axes"].items()):
        return f"it has {old['axes']}, not {new['axes']}"
    if old["diagnostics"] != new["diagnostics"]:
        return f"it has diagnostics={old['diagnostics']}"
    pairs = zip(old["points"], new["points"], strict=True)
    return next(filter(None, (_difference(was, now, functions) for was, now in pairs)), None)


def _difference(was: dict[str, Any], now: dict[str, Any], functions: bool) -> str | None:
    """Equal keys are not enough, since another version may resolve a default otherwise."""
    is_same, own = was["key"] == now["key"], now.get("own", [])
    trusts_key = is_same or not functions
    before, after = _described(was), _described(now)
    for name in before:
        old, new = before[name], after.get(name)
        if is_same and name in (*own, "notes"):
            continue
        if name == "record" and old != new:
            return "it records other steps"
        # What is worked out in float32 may round otherwise on another device.
        if not _agree(old, new, tolerance=1e-4 if trusts_key else 0):
            return f"it has {name} = {old}, not {new}"
    if trusts_key:
        return None
    if own:
        return "a function or table of your own differs, or jax or uccrl_jax traces it anew"
    return "a table differs, or one of the two spells out a setting that the other leaves unset"


def _described(point: dict[str, Any]) -> dict[str, Any]:
    marks = point["marks"]
    first = {"steps": marks[-1], "record": marks, "environment": point["environment"]}
    return first | point["settings"] | {"optimal_gain": point["optimal_gain"]}


def _agree(a: Any, b: Any, tolerance: float) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        return bool(np.isclose(a, b, rtol=tolerance, atol=tolerance / 100, equal_nan=True))
    return bool(a == b)


def check_size(manifest: dict[str, Any], seeds: int) -> None:
    points, width = len(manifest["points"]), max(len(p["marks"]) for p in manifest["points"])
    if points * seeds * width > MAX_VALUES:
        raise ValueError(
            f"{points:,} points × {seeds:,} seeds × {width:,} recorded steps is over the limit of "
            f"{MAX_VALUES:,}: lower seeds or record"
        )


def provenance() -> dict[str, str]:
    versions = {
        f"{name.replace('-', '_')}_version": importlib.metadata.version(name)
        for name in ("uccrl-jax", "jax", "jaxlib", "numpy")
    }
    return {
        "device": jax.local_devices()[0].device_kind,
        "machine": platform.machine(),
        "python_version": platform.python_version(),
        **versions,
    }


def _point(point: Point) -> dict[str, Any]:
    agent, env, marks = point
    resolved: Any = agent.resolve(env.spec, int(marks[-1]))
    settings = {
        field.name: plain(getattr(resolved, field.name)) for field in dataclasses.fields(resolved)
    }
    notes = resolved.notes()
    if "max_span" in settings:
        span = settings["max_span"] = settings["max_span"] or None
        settings["told_span"] = span is not None and vars(agent)["max_span"] is None
        if span is not None:
            notes.append("told the span" if settings["told_span"] else f"span ≤ {span:g}")
    return {
        "key": fingerprint(point),
        "own": counted_by_program(point),
        "environment": env.describe(),
        "optimal_gain": float(env.optimal_gain),
        "gain_error": float(env.gain_error),
        "horizon": spec_outline(env).horizon,
        "settings": {"learner": type(agent).__name__, **settings, "notes": ", ".join(notes)},
        "marks": marks.tolist(),
    }
