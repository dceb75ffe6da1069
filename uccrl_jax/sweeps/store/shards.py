"""Splitting a sweep's seeds among machines, and putting the results together again."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.sweeps.store import storage
from uccrl_jax.sweeps.store.manifest import check_size, difference
from uccrl_jax.sweeps.store.schema import Manifest, Shard
from uccrl_jax.sweeps.store.storage import PathLike
from uccrl_jax.sweeps.store.table import Part, Table, with_others

if TYPE_CHECKING:
    import xarray as xr


def take(seeds: np.ndarray, shard: Sequence[int]) -> tuple[np.ndarray, str, Shard]:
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


def check_count(folder: Path, count: int) -> None:
    """Refuse at the start what `merge` would refuse at the end."""
    shards = storage.shards_in(folder)
    if shards and (held := storage.read_manifest(shards[0])["shard"]["count"]) != count:
        raise FileExistsError(
            f"{folder} is split into {held} shards, not {count}: keep that number, or choose "
            "another folder"
        )


def merge(paths: PathLike | Sequence[PathLike], out: PathLike | None = None) -> "xr.Dataset":
    """Join the shards in some folders into one sweep, in `out` or else in the only folder given.

    Missing, unfinished, doubled and foreign shards are refused. The shards' files are copied.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    roots = [Path(path).expanduser() for path in given]
    if not roots:
        raise ValueError("paths is empty")
    if out is None and (len(roots) != 1 or not storage.shards_in(roots[0])):
        raise ValueError(
            "give one folder that holds the shards, or say where the result goes with out"
        )
    folder = roots[0] if out is None else Path(out).expanduser()
    shards = _complete_set([shard for root in roots for shard in _shards_in(root)])

    seeds = np.zeros(sum(len(m["shard"]["seeds"]) for m in shards.values()), np.uint32)
    for manifest in shards.values():
        seeds[manifest["shard"]["index"] - 1 :: len(shards)] = manifest["shard"]["seeds"]
    manifest = manifest.copy()
    del manifest["shard"]
    check_size(manifest, len(seeds))
    parts = {
        path: part for shard, own in shards.items() for path, part in _finished(shard, own).items()
    }

    with storage.open_folder(folder, manifest):
        missing = {path.name: path for path in parts}
        for path, part in storage.read_finished(folder, manifest, "values"):
            if missing.pop(path.name, None) is None:
                parts[path] = part
        table = Table(manifest, with_others(seeds, parts.values()))
        while parts:  # each is freed as the table fills
            table.add(parts.popitem()[1])
        for name, path in missing.items():
            with (
                path.open("rb") as original,
                storage.saved_file(folder / storage.PARTS / name) as copy,
            ):
                shutil.copyfileobj(original, copy)
        data = table.dataset()
        storage.save(data, manifest, folder)
    return data


def _finished(shard: Path, manifest: Manifest) -> dict[Path, Part]:
    parts = dict(storage.read_finished(shard, manifest, "values"))
    left = {point["key"]: np.array(manifest["shard"]["seeds"]) for point in manifest["points"]}
    for part in parts.values():
        left[part.key] = left[part.key][~np.isin(left[part.key], part.seeds)]
    if any(map(len, left.values())):
        raise ValueError(f"{shard} has not finished: wait for it, or run it again")
    return parts


def _shards_in(root: Path) -> list[Path]:
    found = storage.shards_in(root)
    if not found and not (root / storage.MANIFEST).exists():
        raise FileNotFoundError(f"no shards in {root}")
    return found or [root]


def _complete_set(folders: list[Path]) -> dict[Path, Manifest]:
    manifests = [storage.read_manifest(folder) for folder in folders]
    first, seen = manifests[0], dict[int, Path]()
    for folder, manifest in zip(folders, manifests, strict=True):
        if "shard" not in manifest:
            raise ValueError(f"{folder} is a whole sweep, not a shard")
        reason = difference(manifest, first)
        own, other = manifest["shard"], first["shard"]
        if (own["count"], own["all_seeds"]) != (other["count"], other["all_seeds"]):
            reason = reason or "it has other seeds, or another number of shards"
        if reason:
            raise ValueError(f"{folder} is foreign to {folders[0]}: {reason}")
        if (index := manifest["shard"]["index"]) in seen:
            raise ValueError(f"shard {index} is doubled: {seen[index]} and {folder}")
        seen[index] = folder
    if missing := sorted(set(range(1, first["shard"]["count"] + 1)) - seen.keys()):
        raise ValueError(f"of {first['shard']['count']} shards, these are missing: {missing}")
    return dict(zip(folders, manifests, strict=True))
