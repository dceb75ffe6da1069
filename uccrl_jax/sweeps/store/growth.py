"""The union of two sweeps' points, in which each label still stands for one thing."""

import itertools
import math
from collections.abc import Callable, Hashable

from uccrl_jax.sweeps.points import MAX_POINTS, Label
from uccrl_jax.sweeps.store import differences
from uccrl_jax.sweeps.store.layout import (
    LENGTH_DIMS,
    Axes,
    Place,
    along,
    describe,
    laid_out,
    located,
)
from uccrl_jax.sweeps.store.schema import Manifest, PointEntry

_RELABEL = "give a changed learner or environment a new label, or "


class ConflictError(ValueError):
    """Two sweeps cannot share a folder. The message speaks of the older one as "it"."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.remedy = remedy


def grown(old: Manifest, new: Manifest, functions: bool = True) -> Manifest:
    """What a folder holds once a sweep is added to it.

    A sweep that has all of the folder's points lays them out its own way, perhaps relabelled.
    """
    was, now = located(old), located(new)
    relabelled = {point["key"] for place, point in now.items() if place not in was}
    if all(place in now or point["key"] in relabelled for place, point in was.items()):
        _check_points(*_comparable(old, new), functions)
        whole: Manifest = {**new, "version": _version(old, new)}
    else:
        whole = union(old, new, functions)
    if "first_layout" in old:
        whole["first_layout"] = old["first_layout"]
    return whole


def union(old: Manifest, new: Manifest, functions: bool = True) -> Manifest:
    """Every label of both sweeps. Places that neither has are holes."""
    old, new = _comparable(old, new)
    _check_points(old, new, functions)
    axes = _joint_axes(old["axes"], new["axes"])
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise ConflictError(f"together they have {count:,} points, over {MAX_POINTS:,}")
    was, now = _repeated(_placed(old, new), axes), _repeated(_placed(new, old), axes)
    _check_points(laid_out(old, axes, was), laid_out(new, axes, now), functions)

    # Learners that never met in one call must still have met the same problem.
    _check_groups(
        was,
        now,
        lambda place, _: along(place, "env"),
        lambda a, b: differences.env_difference(a, b, functions),
    )
    _check_groups(
        was,
        now,
        lambda place, x: (along(place, *LENGTH_DIMS), x["horizon"]),
        differences.length_difference,
    )
    if old["traced_by"] != new["traced_by"]:  # code is compared only within one release
        was = {place: point.copy() for place, point in was.items()}
        for point in was.values():
            point.pop("code", None)
    return laid_out({**new, "version": _version(old, new)}, axes, was | now)


def _version(old: Manifest, new: Manifest) -> str | None:
    return old["version"] if new["version"] is None else new["version"]


def _check_points(old: Manifest, new: Manifest, functions: bool) -> None:
    if reason := differences.difference(old, new, functions):
        raise ConflictError(reason, _RELABEL * reason.startswith("at "))
    was, now = located(old), located(new)
    _check_groups(was, now, lambda _, x: x["family"], differences.learner_difference)
    _check_groups(was, now, lambda place, _: along(place, "agent"), differences.choice_difference)
    _check_groups(was, now, lambda place, _: dict(place).get("env"), differences.maker_difference)


def _check_groups(
    was: dict[Place, PointEntry],
    now: dict[Place, PointEntry],
    group: Callable[[Place, PointEntry], Hashable],
    difference: Callable[[PointEntry, PointEntry], str | None],
) -> None:
    """Compare the points that must have some part in common, unless a whole point is shared."""
    others = {group(place, point): point for place, point in now.items()}
    keys = {(group(place, point), point["key"]) for place, point in now.items()}
    for place, point in was.items():
        if (group(place, point), point["key"]) in keys:
            others.pop(group(place, point), None)
    for place, point in was.items():
        if (other := others.get(group(place, point))) and (reason := difference(point, other)):
            raise ConflictError(f"at {describe(place)}, {reason}", _RELABEL)


def _comparable(old: Manifest, new: Manifest) -> tuple[Manifest, Manifest]:
    """A dimension's labels are all numbers, or all text."""
    pairs = *old["axes"].items(), *new["axes"].items()
    texts = {dim for dim, labels in pairs if isinstance(labels[0], str)}

    def with_text(axes: Axes) -> Axes:
        return {dim: [str(x) if dim in texts else x for x in xs] for dim, xs in axes.items()}

    return {**old, "axes": with_text(old["axes"])}, {**new, "axes": with_text(new["axes"])}


def _joint_axes(old: Axes, new: Axes) -> Axes:
    """In the new order wherever that has everything. Ascending numbers stay so."""
    dims = list(new if new.keys() >= old.keys() else old | new)
    axes = {}
    for dim in sorted(dims, key=lambda dim: (dim != "env", dim != "agent")):
        was, now = old.get(dim, []), new.get(dim, [])
        labels = now if set(now) >= set(was) else list(dict.fromkeys([*was, *now]))
        is_ascending = not isinstance(labels[0], str) and was == sorted(was) and now == sorted(now)
        axes[dim] = sorted(labels) if is_ascending else labels
    return axes


def _placed(own: Manifest, other: Manifest) -> dict[Place, PointEntry]:
    """A sweep's points, each with its labels along the dimensions that only the other one has."""
    dims = [dim for dim in other["axes"] if dim not in own["axes"]]
    alike: dict[tuple[str, str | None], set[Label]] = {}
    for (place, point), dim in itertools.product(located(other).items(), dims):
        for key in (point["key"], point.get("env_key") if dim.startswith("env") else None):
            if key:
                alike.setdefault((dim, key), set()).add(dict(place)[dim])

    def labels(dim: str, place: Place, point: PointEntry) -> set[Label]:
        found = alike.get((dim, point["key"])) or alike.get((dim, point.get("env_key")))
        if not (found := found or _matching(dim, other["axes"][dim], point)):
            raise ConflictError(
                f"only one of the two has the dimension {dim}, and the point at {describe(place)} "
                f"is none of {other['axes'][dim]}",
                "give that dimension with a label for this point, or ",
            )
        return found

    return {
        place | frozenset(zip(dims, more, strict=True)): point
        for place, point in located(own).items()
        for more in itertools.product(*(labels(dim, place, point) for dim in dims))
    }


def _repeated(points: dict[Place, PointEntry], axes: Axes) -> dict[Place, PointEntry]:
    """A point that lacks a setting is at every label of its dimension, whichever call gave it."""
    for dim, labels in axes.items():
        rests = {
            place - {(dim, dict(place)[dim])}: point
            for place, point in points.items()
            if _lacks(point, dim)
        }
        points = {
            rest | {(dim, x)}: point for rest, point in rests.items() for x in labels
        } | points
    return points


def _lacks(point: PointEntry, dim: str) -> bool:
    if dim.startswith("agent."):
        return dim.removeprefix("agent.") not in point["settings"]
    return dim in point["lacks"]


def _matching(dim: str, labels: list[Label], point: PointEntry) -> set[Label]:
    """The labels that a point's own length or setting has. Without the setting it has them all."""
    if dim in LENGTH_DIMS:
        unit = 1 if dim == "steps" else point["horizon"] or math.nan
        return {label for label in labels if label == point["marks"][-1] / unit}
    if _lacks(point, dim):
        return set(labels)
    values = [value for name, value in point["given"].items() if dim == f"agent.{name}"]
    return {label for label in labels for value in values if label in (value, str(value))}
