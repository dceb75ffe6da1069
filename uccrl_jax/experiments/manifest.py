"""A sweep's description in plain values: all that is needed to lay out its results."""

import dataclasses
import importlib.metadata
import platform
from typing import Any

import jax

from uccrl_jax.envs.protocol import spec_outline
from uccrl_jax.experiments.design import Design, Point, plain
from uccrl_jax.experiments.fingerprint import fingerprint

FORMAT_VERSION = 1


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
    for was, now in zip(old["points"], new["points"], strict=True):
        if was["key"] != now["key"]:
            before, after = (
                {"steps": p["marks"][-1], "record": p["marks"], "env": p["environment"]}
                | p["settings"]
                for p in (was, now)
            )
            for name in before:
                if before[name] != after.get(name):
                    return (
                        "it records other steps"
                        if name == "record"
                        else f"it has {name} = {before[name]}, not {after.get(name)}"
                    )
            if functions:
                return "a function or table of your own differs, or jax or uccrl_jax traces it anew"
    return None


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
        "environment": env.describe(),
        "optimal_gain": float(env.optimal_gain),
        "gain_error": float(env.gain_error),
        "horizon": spec_outline(env).horizon,
        "settings": {"learner": type(agent).__name__, **settings, "notes": ", ".join(notes)},
        "marks": marks.tolist(),
    }
