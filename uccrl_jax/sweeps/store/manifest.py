"""A sweep's description in plain values: all that is needed to lay out its results."""

import functools
import importlib.metadata
import math
import platform
import uuid

import jax
import numpy as np

from uccrl_jax.core.version import __version__
from uccrl_jax.sweeps.points import Points
from uccrl_jax.sweeps.store import entries, layout
from uccrl_jax.sweeps.store.schema import Manifest

FORMAT_VERSION = 2
MAX_VALUES = 2**28
"""Points × seeds × recorded steps. At 16 bytes each that is 4 GiB, or 10 GiB with returns."""

UNNAMED = "unnamed-"
"""The start of the random version that a sweep with callbacks gets if it is given none."""

_SEEDING = {
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_random_seed_offset": 0,
}
"""The options of JAX that decide what a seed means, with their defaults."""

_TRACING = "jax_enable_x64", "jax_default_matmul_precision", "jax_numpy_dtype_promotion"


def describe(
    planned: Points, diagnostics: bool, gap_regret: bool, version: str | None, is_stored: bool
) -> Manifest:
    """Callbacks with no `version` get one of their own, which is equal to no other."""
    name = f"{UNNAMED}{uuid.uuid4().hex[:8]}" if version is None else version
    points = [
        entries.describe(point, planned, dict(place), diagnostics, gap_regret, name)
        for point, place in zip(planned.points, layout.places(planned.axes), strict=True)
    ]
    if is_stored:
        entries.add_identities(points, planned, gap_regret, name)
    options = jax.config.values
    return {
        "format_version": FORMAT_VERSION,
        "axes": planned.axes,
        "diagnostics": diagnostics,
        "gap_regret": gap_regret,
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
    stored.setdefault("gap_regret", False)
    stored.setdefault("version", None)
    stored.setdefault("seeding", dict(_SEEDING))
    stored.setdefault("traced_by", None)
    keys = [point["key"] for point in stored["points"]]
    if "family" not in stored["points"][0]:
        stored["first_layout"] = {"axes": stored["axes"], "keys": keys}
    if "shard" in stored:
        stored["shard"].setdefault("keys", keys)
    for place, point in layout.located(stored).items():
        point.setdefault("family", str(dict(place)["agent"]))
        point.setdefault("setting", "")
        point.setdefault("given", {})
        point.setdefault("chosen", {})
        point.setdefault("lacks", [])
        point["marks"] = np.asarray(point["marks"], np.int64)
        point.setdefault("is_error_estimated", False)
        point.setdefault("revisions", {"learner": 1, "environment": 1})
        for name in ("optimal_gain", "gain_error"):
            point[name] = math.nan if point[name] is None else point[name]
    return {**stored, "format_version": FORMAT_VERSION}


def check_size(manifest: Manifest, seeds: int) -> None:
    points = math.prod(map(len, manifest["axes"].values()))
    width = max(len(point["marks"]) for point in manifest["points"])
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
