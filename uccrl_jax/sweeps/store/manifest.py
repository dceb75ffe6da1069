"""A sweep's description in plain values: all that is needed to lay out its results."""

import functools
import importlib.metadata
import math
import platform
import uuid

import jax
import numpy as np

from uccrl_jax.agents.average_reward.base import CellAgent
from uccrl_jax.core.version import __version__
from uccrl_jax.envs.gain import rounding_error
from uccrl_jax.sweeps.points import Point, Points, plain
from uccrl_jax.sweeps.store.identity import counted_by_program, fingerprint, stock_code
from uccrl_jax.sweeps.store.schema import Code, Manifest, PointEntry

FORMAT_VERSION = 2
MAX_VALUES = 2**28
"""Points × seeds × recorded steps. At 16 bytes each, that is 4 GiB."""

_UNNAMED = "unnamed-"
_SEEDING = {
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_random_seed_offset": 0,
}
"""The options of JAX that decide what a seed means, with their defaults."""

_TRACING = "jax_enable_x64", "jax_default_matmul_precision", "jax_numpy_dtype_promotion"


def describe(planned: Points, diagnostics: bool, version: str | None, is_stored: bool) -> Manifest:
    """Callbacks with no `version` get one of their own, which is equal to no other."""
    name = f"{_UNNAMED}{uuid.uuid4().hex[:8]}" if version is None else version
    points = [_point(point, diagnostics, name) for point in planned.points]
    if is_stored:
        for point, code in zip(points, stock_code(planned.points), strict=True):
            point["code"] = code
    options = jax.config.values
    return {
        "format_version": FORMAT_VERSION,
        "axes": planned.axes,
        "diagnostics": diagnostics,
        "version": name if any(point["calls_out"] for point in points) else version,
        "seeding": {option: options[option] for option in _SEEDING},
        "traced_by": [__version__, jax.__version__, *(str(options[x]) for x in _TRACING)],
        "points": points,
    }


def check_named(manifest: Manifest, version: str | None) -> None:
    """Shards are made by separate calls, so only a name can say that they belong together."""
    if manifest["version"] != version:
        raise ValueError(
            "this sweep has a callback, which cannot be compared between shards: name its code, "
            'as in version="1"'
        )


def upgraded(stored: Manifest) -> Manifest:
    """In the present format. Format 1 did not record seeding, so JAX's defaults are assumed."""
    stored.setdefault("version", None)
    stored.setdefault("seeding", dict(_SEEDING))
    stored.setdefault("traced_by", None)
    for point in stored["points"]:
        point["marks"] = np.asarray(point["marks"], np.int64)
        point.setdefault("is_error_estimated", False)
        point.setdefault("revisions", {"learner": 1, "environment": 1})
        for name in ("optimal_gain", "gain_error"):
            point[name] = math.nan if point[name] is None else point[name]
    return {**stored, "format_version": FORMAT_VERSION}


def difference(old: Manifest, new: Manifest, functions: bool = True) -> str | None:
    """In words, the first thing that makes them two experiments, with or without `functions`."""
    if list(old["axes"].items()) != list(new["axes"].items()):
        return f"it has {old['axes']}, not {new['axes']}"
    if old["diagnostics"] != new["diagnostics"]:
        return f"it has diagnostics={old['diagnostics']}"
    for option, value in old["seeding"].items():
        if new["seeding"][option] != value:
            return f"its seeds were drawn with {option}={value}, not {new['seeding'][option]}"
    if old["version"] != new["version"]:
        return _other_version(old["version"], new["version"])
    for was, now in zip(old["points"], new["points"], strict=True):
        if reason := _revised(was, now) or _difference(was, now, functions):
            return reason
        # Between releases only revisions tell whether numbers have changed. Within one, code does.
        if old["traced_by"] == new["traced_by"] and not _is_same_code(was["code"], now["code"]):
            names = _names(now)
            return "the package's code for {learner} or {environment} has been edited".format(
                **names
            )
    return None


def _other_version(old: str | None, new: str | None) -> str:
    if new is None or not new.startswith(_UNNAMED):
        return f"it has version = {old!r}, not {new!r}"
    if old is None:
        return "this sweep has a callback, and the folder names no version of one"
    return f'its callbacks count as others unless you give version="{old}"'


def _revised(was: PointEntry, now: PointEntry) -> str | None:
    for part, name in _names(now).items():
        old, new = was["revisions"][part], now["revisions"][part]
        if old != new and name == _names(was)[part]:
            return f"the numbers of {name} have changed, from revision {old} to {new}"
    return None


def _names(point: PointEntry) -> dict[str, str]:
    return {"learner": str(point["settings"]["learner"]), "environment": point["environment"]}


def _is_same_code(old: Code, new: Code) -> bool:
    return old["operations"] == new["operations"] and np.allclose(
        old["tables"], new["tables"], 1e-4, 1e-6
    )


def _difference(was: PointEntry, now: PointEntry, functions: bool) -> str | None:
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
        size = now.get("reward_span") if name == "optimal_gain" else None
        if not _agree(old, new, 1e-4 if trusts_key else 0, size):
            return f"it has {name} = {old}, not {new}"
    if trusts_key:
        return None
    if own:
        return "a function or table of your own differs, or jax or uccrl_jax traces it anew"
    return "a table differs, or one of the two spells out a setting that the other leaves unset"


def _described(point: PointEntry) -> dict[str, object]:
    record_steps = point["marks"]
    first = {
        "steps": record_steps[-1],
        "record": record_steps.tobytes(),
        "environment": point["environment"],
    }
    return {**first, **point["settings"], "optimal_gain": point["optimal_gain"]}


def _agree(a: object, b: object, tolerance: float, size: float | None) -> bool:
    """To within a share of `size`, or if that is None of the numbers themselves."""
    if isinstance(a, float) and isinstance(b, float):
        relative, absolute = (tolerance, 0.0) if size is None else (0.0, tolerance * size)
        return bool(np.isclose(a, b, relative, absolute, equal_nan=True))
    return bool(a == b)


def check_size(manifest: Manifest, seeds: int) -> None:
    points, width = len(manifest["points"]), max(len(p["marks"]) for p in manifest["points"])
    if points * seeds * width > MAX_VALUES:
        raise ValueError(
            f"{points:,} points × {seeds:,} seeds × {width:,} recorded steps is over the limit of "
            f"{MAX_VALUES:,}: lower seeds or record"
        )


@functools.cache
def provenance() -> dict[str, str]:
    versions = {
        f"{name}_version": importlib.metadata.version(name) for name in ("jax", "jaxlib", "numpy")
    }
    return {
        "device": jax.local_devices()[0].device_kind,
        "machine": platform.machine(),
        "python_version": platform.python_version(),
        "uccrl_jax_version": __version__,
        **versions,
    }


def _point(point: Point, diagnostics: bool, version: str) -> PointEntry:
    (agent, env, record_steps, _), spec = point, point.env.spec
    resolved = agent.resolve(spec, int(record_steps[-1]))
    settings = {field.name: plain(getattr(resolved, field.name)) for field in resolved.settings()}
    if "learner" in settings:  # of the user's
        settings["setting_learner"] = settings.pop("learner")
    notes = list(resolved.notes())
    if isinstance(agent, CellAgent):
        span = settings["max_span"] = settings["max_span"] or None
        settings["told_span"] = span is not None and agent.max_span is None
        if span is not None:
            notes.append("told the span" if settings["told_span"] else f"span ≤ {span:g}")
    gain, (key, calls_out) = float(env.optimal_gain), fingerprint(point, diagnostics, version)
    return {
        "key": key,
        "calls_out": calls_out,
        "revisions": {"learner": agent.revision, "environment": type(env).revision},
        "own": counted_by_program(point),
        "environment": env.describe(),
        "optimal_gain": gain,
        "gain_error": float(env.gain_error) + (not math.isnan(gain)) * rounding_error(spec.rewards),
        "is_error_estimated": env.is_error_estimated,
        "reward_span": spec.rewards.high - spec.rewards.low,
        "horizon": spec.horizon,
        "settings": {"learner": type(agent).__name__, **settings, "notes": ", ".join(notes)},
        "marks": record_steps.astype(np.int64),
    }
