"""Splitting a sweep's seeds among machines."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.sweeps.store import storage
from uccrl_jax.sweeps.store.schema import Manifest, Shard


def take(
    seeds: np.ndarray, shard: Sequence[int], manifest: Manifest
) -> tuple[np.ndarray, str, Shard]:
    """Shard i of n: its seeds, its folder's name and its description. Shard 0 is shard n."""
    if np.shape(shard) != (2,):
        raise ValueError(f"shard must be a pair (i, n), got {shard!r}")
    count = checks.integer("the number of shards", shard[1], high=len(seeds))
    index = checks.integer("the shard's number", shard[0], 0, count) or count
    own, digest = (
        seeds[index - 1 :: count],
        hashlib.sha256(seeds.astype("<u4").tobytes()).hexdigest()[:20],
    )
    keys = [point["key"] for point in manifest["points"]]
    about = Shard(index=index, count=count, all_seeds=digest, seeds=own.tolist(), keys=keys)
    return own, f"shard-{index}-of-{count}", about


def check_count(folder: Path, count: int) -> None:
    """Refuse at the start what `merge` would refuse at the end."""
    shards = storage.shards_in(folder)
    if shards and (held := storage.read_manifest(shards[0])["shard"]["count"]) != count:
        raise FileExistsError(
            f"{folder} is split into {held} shards, not {count}: keep that number, or choose "
            "another folder"
        )
