"""Joining folders: the shards of a sweep, or whole sweeps."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uccrl_jax import envs
from uccrl_jax.sweeps.store import growth, layout, results, storage
from uccrl_jax.sweeps.store.differences import difference
from uccrl_jax.sweeps.store.manifest import check_size
from uccrl_jax.sweeps.store.schema import Manifest, Shard
from uccrl_jax.sweeps.store.storage import PathLike
from uccrl_jax.sweeps.store.table import Part

if TYPE_CHECKING:
    import xarray as xr


def merge(paths: PathLike | Sequence[PathLike], out: PathLike | None = None) -> "xr.Dataset":
    """Join the shards of a sweep, or whole sweeps, in one folder.

    Sweeps may differ in their learners, environments, grid values and seeds, but a label must mean
    the same in all of them. Every label is kept. Sweeps of one environment each get the dimension
    `env` if those are of different kinds, with labels such as `"cosine-tilt"`.

    A run that two folders both have must have the same rewards in both. If they ran it on different
    devices, schedules, batch sizes or versions, a difference is only a warning, and the results in
    `out`, or else those of the first folder, are kept.

    Args:
        paths: a folder or a list of folders. Each is a finished sweep, a shard, or a folder that
            holds shards. Their results are copied, and not moved.
        out: the folder for the joined results. It may be left out if `paths` is a single folder
            that holds shards, which is then used.

    Returns:
        The `xarray.Dataset` that `load` then gives for that folder.

    Raises:
        ValueError: a shard is missing, unfinished, given twice or from another sweep, or two
            folders disagree.
        FileExistsError: `out` holds another experiment.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    roots = [Path(path).expanduser() for path in given]
    if not roots:
        raise ValueError("paths is empty")
    if out is None and (len(roots) != 1 or not storage.shards_in(roots[0])):
        raise ValueError(
            "say where the result goes, with out= or --out: only a single folder of shards can "
            "be merged in place"
        )
    folder = roots[0] if out is None else Path(out).expanduser()
    sources = [(x, storage.read_manifest(x)) for root in roots for x in _sweeps_in(root, folder)]
    manifest = _union(sources)
    listed = _seeds_of_shards([(path, own) for path, own in sources if "shard" in own])
    listed += [results.seeds_in(x / storage.RESULTS) for x, own in sources if "shard" not in own]
    seeds = np.array(list(dict.fromkeys(np.concatenate(listed).tolist())), np.uint32)
    check_size(manifest, len(seeds))
    storage.check_same(folder, manifest)
    held = [(folder, storage.read_manifest(folder))] if (folder / storage.MANIFEST).exists() else []
    _check_runs(dict(held + sources))

    with storage.open_folder(folder, manifest, seeds) as whole:
        _copy_runs([path for path, _ in sources], folder, whole)
        storage.save(table := storage.gathered(folder, whole, seeds), folder)
    storage.warn_of_missing(data := table.dataset())
    return data


def borrow(neighbours: list[Path], folder: Path, manifest: Manifest, seeds: np.ndarray) -> None:
    """Copy the runs that need not be repeated: to a shard from its sweep's folder, or back."""
    agreeing = [x for x in neighbours if not difference(storage.read_manifest(x), manifest)]
    _copy_runs(agreeing, folder, manifest, seeds)


def _copy_runs(
    sources: list[Path], folder: Path, manifest: Manifest, seeds: np.ndarray | None = None
) -> None:
    """Copy the finished runs that an open folder lacks: of some points, and perhaps some seeds."""
    if not sources:
        return
    held = {key: [np.zeros(0, np.uint32)] for key in layout.by_key(manifest)}
    for _, part in storage.read_finished(folder, manifest):
        held[part.key].append(part.seeds)
    for source in sources:
        held = {key: [np.concatenate(arrays)] for key, arrays in held.items()}
        for path, part in storage.read_finished(source, manifest, repair=False):
            new = ~np.isin(part.seeds, held[part.key][0])
            if (new := new if seeds is None else new & np.isin(part.seeds, seeds)).any():
                whole = part if path is None else storage.read_part(path, "values", "state")
                storage.write_part(folder / storage.PARTS, whole if new.all() else whole.rows(new))
                held[part.key].append(part.seeds[new])


def _sweeps_in(root: Path, out: Path) -> list[Path]:
    """A folder's shards, and what it holds itself."""
    found, is_finished = storage.shards_in(root), (root / storage.RESULTS).exists()
    if found:
        return [root] * (is_finished and root.resolve() != out.resolve()) + found
    if not (root / storage.MANIFEST).exists():
        raise FileNotFoundError(f"no sweep and no shards in {root}")
    if not is_finished and "shard" not in storage.read_manifest(root):
        raise ValueError(f"{root} has not finished: wait for it, or run it again")
    return [root]


def _union(sources: list[tuple[Path, Manifest]]) -> Manifest:
    manifests = _with_named_envs([manifest for _, manifest in sources])
    whole = manifests[-1].copy()
    for i in reversed(range(len(sources) - 1)):
        try:
            whole = growth.union(manifests[i], whole)
        except growth.ConflictError as error:
            later = f"{sources[i + 1][0]}" + " or a folder after it" * (i + 2 < len(sources))
            raise ValueError(f"{sources[i][0]} cannot be merged with {later}: {error}") from None
    whole.pop("shard", None)
    whole.pop("first_layout", None)
    return whole


def _with_named_envs(manifests: list[Manifest]) -> list[Manifest]:
    """A sweep of one environment has no label for it. Beside other ones, its name serves."""
    names = {kind.__name__: name for name, kind in envs.BY_NAME.items()}
    kinds = [one["points"][0]["environment"].partition("(")[0] for one in manifests]
    labelled = {
        x["environment"] for one in manifests if "env" in one["axes"] for x in one["points"]
    }
    if not labelled and len(set(kinds)) == 1:
        return manifests
    return [
        one
        if "env" in one["axes"] or one["points"][0]["environment"] in labelled
        else {**one, "axes": {"env": [names.get(kind, kind)], **one["axes"]}}
        for one, kind in zip(manifests, kinds, strict=True)
    ]


def _seeds_of_shards(shards: list[tuple[Path, Manifest]]) -> list[np.ndarray]:
    """The seeds of each sweep that was split into these shards. None may lack a shard."""
    sweeps: dict[tuple[int, str, str], dict[int, tuple[Path, list[int]]]] = {}
    for folder, manifest in shards:
        shard = manifest["shard"]
        asked = shard["count"], shard["all_seeds"], ",".join(sorted(shard["keys"]))
        seen = sweeps.setdefault(asked, {})
        if (index := shard["index"]) in seen:
            raise ValueError(f"shard {index} appears twice: in {seen[index][0]} and in {folder}")
        seen[index] = folder, shard["seeds"]
    found = []
    for (count, *_), seen in sweeps.items():
        if missing := [index for index in range(1, count + 1) if index not in seen]:
            own = [folder for folder, _ in seen.values()]
            for folder, manifest in shards:
                if folder not in own and manifest["shard"]["index"] in missing:
                    raise ValueError(
                        f"{folder} cannot be merged with {own[0]}: it was last run with other "
                        "seeds, other points or another number of shards"
                    )
            raise ValueError(f"of {count} shards, these are missing: {missing}")
        found.append(np.zeros(sum(len(seeds) for _, seeds in seen.values()), np.uint32))
        for index, (_, seeds) in seen.items():
            found[-1][index - 1 :: count] = seeds
    return found


def _check_finished(folder: Path, shard: Shard, parts: list[Part]) -> None:
    left = dict.fromkeys(shard["keys"], np.array(shard["seeds"]))
    for part in parts:
        if part.key in left:
            left[part.key] = np.setdiff1d(left[part.key], part.seeds)
    if any(map(len, left.values())):
        raise ValueError(f"{folder} has not finished: wait for it, or run it again")


def _check_runs(folders: dict[Path, Manifest]) -> None:
    """Refuse an unfinished shard, and a run that has other results in two folders."""
    by_key: dict[str, list[tuple[Path, Part]]] = {}
    for folder, manifest in folders.items():
        parts = [x for _, x in storage.read_finished(folder, manifest, "values", repair=False)]
        if "shard" in manifest:
            _check_finished(folder, manifest["shard"], parts)
        for part in parts:
            by_key.setdefault(part.key, []).append((folder, part))
    for key, found in by_key.items():
        for (i, j), seed in _unequal([part for _, part in found]).items():
            (earlier, a), (later, b) = found[i], found[j]
            place = next(at for at, x in layout.located(folders[later]).items() if x["key"] == key)
            where = f"{layout.describe(place)}, seed {seed}"
            message = f"{earlier} and {later} have different results at {where}"
            if (a.provenance, a.about.get("batch")) == (b.provenance, b.about.get("batch")):
                raise ValueError(f"{message}, although both ran it in the same way")
            message += ", as devices, schedules and versions may round differently"
            warnings.warn(f"{message}: those of the first are kept", RuntimeWarning, stacklevel=3)


def _unequal(parts: list[Part]) -> dict[tuple[int, int], int]:
    """For each pair of parts that give some seed other rewards, such a seed."""
    seeds = np.concatenate([part.seeds for part in parts])
    owners = np.repeat(np.arange(len(parts)), [len(part.seeds) for part in parts])
    rewards = np.concatenate([part.values["reward"] for part in parts])
    _, firsts, inverse = np.unique(seeds, return_index=True, return_inverse=True)
    again = np.setdiff1d(np.arange(len(seeds)), firsts)
    first = firsts[inverse[again]]
    differs = ~np.isclose(rewards[first], rewards[again], 0, 0, equal_nan=True).all(axis=1)
    pairs = zip(first[differs], again[differs], strict=True)
    return {(owners[i], owners[j]): seeds[j] for i, j in pairs}
