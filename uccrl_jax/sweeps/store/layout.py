"""Where a manifest's points lie along its dimensions. In a grown folder some places are holes."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import TypeAlias

from uccrl_jax.sweeps.points import Label
from uccrl_jax.sweeps.store.schema import Manifest, PointEntry

Axes: TypeAlias = dict[str, list[Label]]

Place: TypeAlias = frozenset[tuple[str, Label]]
"""A label along each dimension, whatever the order of the dimensions."""

HOLE = "-"
"""The key of a place that has no point."""

LENGTH_DIMS = ("steps", "total_episodes")


def places(axes: Axes) -> Iterator[Place]:
    """In row-major order."""
    return (frozenset(zip(axes, x, strict=True)) for x in itertools.product(*axes.values()))


def located(manifest: Manifest) -> dict[Place, PointEntry]:
    holes = set(manifest.get("holes", []))
    taken = (place for i, place in enumerate(places(manifest["axes"])) if i not in holes)
    return dict(zip(taken, manifest["points"], strict=True))


def by_key(manifest: Manifest) -> dict[str, PointEntry]:
    return {point["key"]: point for point in manifest["points"]}


def laid_out(manifest: Manifest, axes: Axes, points: Mapping[Place, PointEntry]) -> Manifest:
    """The manifest with these dimensions and points in place of its own."""
    found = [points.get(place) for place in places(axes)]
    holes = [i for i, point in enumerate(found) if point is None]
    return {**manifest, "axes": axes, "points": [x for x in found if x], "holes": holes}


def restricted(manifest: Manifest, keys: Collection[str]) -> Manifest:
    """The manifest with only some points, and only the labels that they have."""
    points = {place: x for place, x in located(manifest).items() if x["key"] in keys}
    used = frozenset().union(*points)
    axes = {dim: [x for x in xs if (dim, x) in used] for dim, xs in manifest["axes"].items()}
    return laid_out(manifest, axes, points)


def along(place: Place, *kinds: str) -> Place:
    """The labels along some kinds of dimension. "env" stands for "env.theta" too."""
    return frozenset((dim, label) for dim, label in place if dim.split(".")[0] in kinds)


def describe(place: Place) -> str:
    return ", ".join(f"{dim} {label!r}" for dim, label in sorted(place, key=lambda x: x[0]))


def filled(manifest: Manifest) -> list[PointEntry]:
    """A point for every place. A hole has no settings, and takes what it can from its neighbours.

    Variables such as `optimal_gain` and `t` lack the dimension `agent`, so they need that.
    """
    if not manifest.get("holes"):
        return manifest["points"]
    points = located(manifest)
    by_env = {along(place, "env"): point for place, point in points.items()}
    by_length = {along(place, *LENGTH_DIMS): point for place, point in points.items()}
    by_both = {(along(place, *LENGTH_DIMS), x["horizon"]): x for place, x in points.items()}
    unknown: PointEntry = {
        **manifest["points"][0],
        "environment": "",
        "optimal_gain": math.nan,
        "gain_error": math.nan,
        "is_error_estimated": False,
    }

    def hole(place: Place) -> PointEntry:
        env, length = by_env.get(along(place, "env"), unknown), along(place, *LENGTH_DIMS)
        run = by_both.get((length, env["horizon"])) or by_length.get(length, unknown)
        return {**env, "key": HOLE, "settings": {}, "marks": run["marks"]}

    return [points.get(place) or hole(place) for place in places(manifest["axes"])]
