"""Splitting a sweep's seeds among machines, and putting the results together again."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.experiments import storage
from uccrl_jax.experiments.manifest import difference
from uccrl_jax.experiments.storage import PathLike
from uccrl_jax.experiments.table import Table

if TYPE_CHECKING:
    import xarray as xr


def take(seeds: np.ndarray, shard: Any) -> tuple[np.ndarray, str, dict[str, Any]]:
    """Shard i of n: its seeds, its folder's name and its description. Shard 0 is shard n."""
    if np.shape(shard) != (2,):
        raise ValueError(f"shard must be a pair (i, n), got {shard!r}")
    count = checks.integer("the number of shards", shard[1], high=len(seeds))
    index = checks.integer("the shard's number", shard[0], 0, count) or count
    own, digest = (
        seeds[index - 1 :: count],
        hashlib.sha256(seeds.astype("<u4").tobytes()).hexdigest()[:20],
    )
    return (
        own,
        f"shard-{index}-of-{count}",
        {"index": index, "count": count, "all_seeds": digest, "seeds": own.tolist()},
    )


def merge(paths: PathLike | Sequence[PathLike], out: PathLike | None = None) -> "xr.Dataset":
    """Join the shards in some folders into one sweep, in `out` or else in the only folder given.

    Missing, unfinished, doubled and foreign shards are refused. The shards are left as they are.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    roots = [Path(path).expanduser() for path in given]
    if out is None and (len(roots) != 1 or not any(roots[0].glob("shard-*"))):
        raise ValueError(
            "give one folder that holds the shards, or say where the result goes with out"
        )
    folder = roots[0] if out is None else Path(out).expanduser()
    shards = _complete_set([shard for root in roots for shard in _shards_in(root)])

    seeds = np.zeros(sum(len(m["shard"]["seeds"]) for m in shards.values()), np.uint32)
    for manifest in shards.values():
        seeds[manifest["shard"]["index"] - 1 :: len(shards)] = manifest["shard"]["seeds"]
    manifest = {name: value for name, value in manifest.items() if name != "shard"}
    table = Table(manifest, storage.with_stored_seeds(seeds, [*shards, folder]))
    for shard, own in shards.items():
        for _, part in storage.read_parts(shard / storage.PARTS, "values"):
            table.add(part)
        if not table.done[:, table.columns(np.array(own["shard"]["seeds"]))].all():
            raise ValueError(f"{shard} has not finished: wait for it, or run it again")

    with storage.open_folder(folder, manifest):
        for _, part in storage.read_parts(folder / storage.PARTS, "values"):
            table.add(part)
        for path in (path for shard in shards for path in (shard / storage.PARTS).glob("*.npz")):
            with (
                path.open("rb") as original,
                storage.whole_file(folder / storage.PARTS / path.name) as copy,
            ):
                shutil.copyfileobj(original, copy)
        data = table.dataset()
        storage.save(data, folder)
    return data


def _shards_in(root: Path) -> list[Path]:
    found = sorted(path.parent for path in root.glob(f"shard-*/{storage.MANIFEST}"))
    if not found and not (root / storage.MANIFEST).exists():
        raise FileNotFoundError(f"no shards in {root}")
    return found or [root]


def _complete_set(folders: list[Path]) -> dict[Path, dict[str, Any]]:
    manifests = [storage.read_manifest(folder) for folder in folders]
    first, seen = manifests[0], dict[int, Path]()
    for folder, manifest in zip(folders, manifests, strict=True):
        if "shard" not in manifest:
            raise ValueError(f"{folder} is a whole sweep, not a shard")
        reason = difference(manifest, first)
        if any(manifest["shard"][name] != first["shard"][name] for name in ("count", "all_seeds")):
            reason = reason or "it has other seeds, or another number of shards"
        if reason:
            raise ValueError(f"{folder} is foreign to {folders[0]}: {reason}")
        if (index := manifest["shard"]["index"]) in seen:
            raise ValueError(f"shard {index} is doubled: {seen[index]} and {folder}")
        seen[index] = folder
    if missing := sorted(set(range(1, first["shard"]["count"] + 1)) - seen.keys()):
        raise ValueError(f"of {first['shard']['count']} shards, these are missing: {missing}")
    return dict(zip(folders, manifests, strict=True))
