"""How two sweeps, or two of their points, differ.

Each function returns the first difference in words, or None. The words call the older one "it".
"""

from collections.abc import Iterable, Mapping

import numpy as np

from uccrl_jax.sweeps.points import Setting
from uccrl_jax.sweeps.store import layout
from uccrl_jax.sweeps.store.manifest import UNNAMED
from uccrl_jax.sweeps.store.schema import Manifest, PointEntry, Source

_RETRACED = "or this version of jax or uccrl_jax traces it differently"


def difference(old: Manifest, new: Manifest, functions: bool = True) -> str | None:
    """Between two sweeps, at the points that have the same labels or the same fingerprint.

    Without `functions` the fingerprints may differ, as those of a user's tables can on another
    device, and only the settings are compared.
    """
    if old["diagnostics"] != new["diagnostics"]:
        return f"it has diagnostics={old['diagnostics']}"
    if old["gap_regret"] != new["gap_regret"]:
        return f"it has gap_regret={old['gap_regret']}"
    for option, value in old["seeding"].items():
        if new["seeding"][option] != value:
            return f"its seeds were drawn with {option}={value}, not {new['seeding'][option]}"
    if old["version"] is not None and new["version"] not in (None, old["version"]):
        if str(new["version"]).startswith(UNNAMED):
            return (
                "callbacks cannot be compared: if yours have not changed, give "
                f'version="{old["version"]}"'
            )
        return f"it has version = {old['version']!r}, not {new['version']!r}"
    # Between releases only revisions tell whether numbers have changed. Within one, code does.
    by_code = old["traced_by"] == new["traced_by"]
    by_place, by_key = layout.located(new), layout.by_key(new)
    for place, was in layout.located(old).items():
        now = by_place.get(place) or by_key.get(was["key"])
        if now and (
            reason := _revised(was, now)
            or _point_difference(was, now, functions)
            or (by_code and _edited(was, now))
        ):
            return f"at {layout.describe(place)}, {reason}"
    return None


def learner_difference(was: PointEntry, now: PointEntry) -> str | None:
    """Between the learners of two points that have other environments or grid values."""
    before, after = ({"learner": _names(x)["learner"], **x["given"]} for x in (was, now))
    return (
        _settings_difference(before, after)
        or _revised(was, now, ["learner"])
        or _source_difference(was.get("source"), now.get("source"))
    )


def maker_difference(was: PointEntry, now: PointEntry) -> str | None:
    """Between the environments of two points that have other values of their grid."""
    if (old := was.get("maker")) is None or (new := now.get("maker")) is None:
        return None
    reason = _settings_difference(old["given"], new["given"])
    return reason or _source_difference(old["source"], new["source"])


def choice_difference(was: PointEntry, now: PointEntry) -> str | None:
    """Between the grid values of two points that have the same labels for their learners."""
    return _settings_difference(was["chosen"], now["chosen"])


def _settings_difference(before: Mapping[str, Setting], after: Mapping[str, Setting]) -> str | None:
    for name in before:
        if name in after and not _agree(before[name], after[name], 0, None):
            return f"it has {name} = {before[name]}, not {after[name]}"
    return None


def _source_difference(old: Source | None, new: Source | None) -> str | None:
    if old is None or new is None or old["python"] != new["python"]:
        return None
    for name, digest in old["digests"].items():
        if new["digests"].get(name, digest) != digest:
            return (
                f"the code of your {name} has been edited; if it still computes the same, include "
                "this point too, so that its program can be compared"
            )
    return None


def env_difference(was: PointEntry, now: PointEntry, functions: bool) -> str | None:
    """Between the environments of two points that have other learners or lengths."""
    if reason := _data_difference(was, now):
        return reason
    old, new = was.get("env_key"), now.get("env_key")
    if (old is None or old != new) and was["environment"] != now["environment"]:
        return f"it has environment = {was['environment']}, not {now['environment']}"
    span = now.get("reward_span") or was.get("reward_span")
    if not _agree(was["optimal_gain"], now["optimal_gain"], 1e-4, span):
        return f"it has optimal_gain = {was['optimal_gain']}, not {now['optimal_gain']}"
    if old is None or new is None:
        if any("environment" in point.get("own", []) for point in (was, now)):
            return "format 1 can compare an environment of your own only under the same learner"
    elif functions and old != new:
        return f"a function or table of the environment differs, {_RETRACED}"
    return _revised(was, now, ["environment"])


def length_difference(was: PointEntry, now: PointEntry) -> str | None:
    if (old := was["marks"][-1]) != (new := now["marks"][-1]):
        return f"it has steps = {old}, not {new}"
    return None if np.array_equal(was["marks"], now["marks"]) else "it records other steps"


def _data_difference(was: PointEntry, now: PointEntry) -> str | None:
    old, new = was.get("data"), now.get("data")
    return None if old == new else f"it has data = {old}, not {new}"


def _revised(
    was: PointEntry, now: PointEntry, parts: Iterable[str] = ("learner", "environment")
) -> str | None:
    for part in parts:
        name, old, new = _names(now)[part], was["revisions"][part], now["revisions"][part]
        if old != new and name == _names(was)[part]:
            return describe_revision(name, old, new)
    return None


def describe_revision(name: str, old: int, new: int) -> str:
    return f"the numbers of {name} have changed, from revision {old} to {new}"


def _names(point: PointEntry) -> dict[str, str]:
    return {"learner": str(point["settings"]["learner"]), "environment": point["environment"]}


def _edited(was: PointEntry, now: PointEntry) -> str | None:
    if (old := was.get("code")) is None or (new := now.get("code")) is None:
        return None
    is_same = old["operations"] == new["operations"]
    if is_same and np.allclose(old["tables"], new["tables"], 1e-4, 1e-6):
        return None
    return "the package's code for {learner} or {environment} has been edited".format(**_names(now))


def _point_difference(was: PointEntry, now: PointEntry, functions: bool) -> str | None:
    """Equal keys are not enough, since another version may resolve a default otherwise."""
    is_same, own = was["key"] == now["key"], now.get("own", [])
    trusts_key = is_same or not functions
    if reason := length_difference(was, now) or _data_difference(was, now):
        return reason
    before, after = _described(was), _described(now)
    for name in before:
        old, new = before[name], after.get(name)
        if is_same and name in (*own, "notes", "told_span"):
            continue
        # What is worked out in float32 may round otherwise on another device.
        size = now.get("reward_span") if name == "optimal_gain" else None
        if not _agree(old, new, 1e-4 if trusts_key else 0, size):
            return f"it has {name} = {old}, not {new}"
    if trusts_key:
        return None
    if now.get("calls_out") and not was.get("calls_out"):
        return "this sweep has a callback, and the folder names no version of one"
    if own:
        return f"a function or table of your own differs, {_RETRACED}"
    return "a table differs, or one of the two spells out a setting that the other leaves unset"


def _described(point: PointEntry) -> dict[str, object]:
    first = {"environment": point["environment"]}
    return {**first, **point["settings"], "optimal_gain": point["optimal_gain"]}


def _agree(a: object, b: object, tolerance: float, size: float | None) -> bool:
    """To within a share of `size`, or if that is None of the numbers themselves."""
    if isinstance(a, float) and isinstance(b, float):
        relative, absolute = (tolerance, 0.0) if size is None else (0.0, tolerance * size)
        return bool(np.isclose(a, b, relative, absolute, equal_nan=True))
    return bool(a == b)
