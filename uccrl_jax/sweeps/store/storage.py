"""A sweep's folder. docs/reference/folders.md describes the format."""

import contextlib
import errno
import functools
import hashlib
import json
import os
import uuid
import warnings
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from uccrl_jax.sweeps.store import growth, layout, locks, results
from uccrl_jax.sweeps.store.encoding import from_json, to_json
from uccrl_jax.sweeps.store.files import is_archive, record, remove_unfinished, whole_file
from uccrl_jax.sweeps.store.manifest import FORMAT_VERSION, check_size, upgraded
from uccrl_jax.sweeps.store.schema import Manifest
from uccrl_jax.sweeps.store.table import Part, Table, describe_missing, has_missing, with_others

if TYPE_CHECKING:
    import xarray as xr

PathLike: TypeAlias = str | os.PathLike[str]

MANIFEST, RESULTS, PARTS, CHECKPOINTS = "experiment.json", "results.nc", "parts", "checkpoints"
PICTURE = "regret.png"
saved_file = functools.partial(
    whole_file,
    advice=". What was saved before is safe, and the same command will resume from there",
)


@contextlib.contextmanager
def open_folder(
    folder: Path, manifest: Manifest, seeds: np.ndarray | None = None
) -> Iterator[Manifest]:
    """Hold a folder, and add a sweep's points to it. Yields the manifest of all that it has then.

    One that disagrees with the sweep, is in use, or would grow too large is left untouched.
    """
    check_same(folder, manifest)
    folder.mkdir(parents=True, exist_ok=True)
    with locks.locked(folder):
        whole = check_same(folder, manifest)
        if seeds is not None and (folder / MANIFEST).exists():
            parts = (part for _, part in read_parts(folder / PARTS, repair=False))
            held = np.union1d(results.seeds_in(folder / RESULTS), with_others(seeds, parts))
            check_size(whole, len(held))
        for name in (".", PARTS, CHECKPOINTS):
            (folder / name).mkdir(exist_ok=True)
            remove_unfinished(folder / name)
        with saved_file(folder / MANIFEST) as file:
            file.write(to_json(whole))
        yield whole


def read_manifest(folder: Path) -> Manifest:
    try:
        manifest = from_json((folder / MANIFEST).read_bytes())
        version = int(manifest["format_version"])
    except (ValueError, KeyError, TypeError, zlib.error):
        manifest, version = None, FORMAT_VERSION
    results.check_version(folder, version)
    if manifest is None or not manifest.keys() >= {"axes", "diagnostics", "points"}:
        raise ValueError(f"{folder / MANIFEST} is damaged, or is not a sweep's")
    return upgraded(manifest)


def write_part(folder: Path, part: Part, name: str | None = None) -> Path:
    path = folder / (name or f"{part.key}-{uuid.uuid4().hex[:12]}.npz")
    arrays = {
        f"{group}/{k}": v for group in ("values", "state") for k, v in getattr(part, group).items()
    }
    with saved_file(path) as file:
        np.savez(
            file,
            allow_pickle=False,
            seeds=part.seeds,
            about=json.dumps(part.about),
            key=part.key,
            **arrays,
        )
    return path


def read_parts(
    folder: Path, *groups: str, but: Collection[str] = (), repair: bool = True
) -> Iterator[tuple[Path, Part]]:
    """Each part in a folder `but` those of some keys, with the arrays of some groups.

    A damaged one is set aside, or without `repair` passed over.
    """
    for path in sorted(folder.glob("*.npz")):
        if path.name.partition("-")[0] in but:
            continue
        try:
            part = read_part(path, *groups)
        except Exception as error:  # a changed byte can make zipfile raise almost anything
            # A failing disk is not damage. EINVAL comes from seeking to a damaged offset.
            if isinstance(error, MemoryError) or getattr(error, "errno", None) not in (
                None,
                errno.EINVAL,
            ):
                raise
            if repair:
                _set_aside(path, "seeds that are nowhere else are run again")
        else:
            yield path, part


def read_finished(
    folder: Path, manifest: Manifest, *groups: str, repair: bool = True
) -> Iterator[tuple[Path | None, Part]]:
    """A folder's finished parts of some points. One copied in from another experiment is refused.

    Seeds that only `results.nc` still has become parts again. Without `repair` nothing is
    written, and those have no path.
    """
    stored = read_manifest(folder)
    known, wanted = layout.by_key(stored).keys(), layout.by_key(manifest).keys()
    held: dict[str, list[np.ndarray]] = {key: [] for key in known & wanted}
    for path, part in read_parts(folder / PARTS, *groups, but=known - wanted, repair=repair):
        if part.key not in known:
            raise ValueError(f"{path} is from another experiment: move it away")
        if part.key in held:
            held[part.key].append(part.seeds)
            yield path, part
    if not (folder / RESULTS).exists():
        return
    try:
        restored = results.other_seeds(folder / RESULTS, stored, held)
    except results.UnreadableError:
        if repair:
            _set_aside(folder / RESULTS, "it is rebuilt from the parts")
        return
    for part in restored:
        yield write_part(folder / PARTS, part) if repair else None, part


def _set_aside(path: Path, outcome: str) -> None:
    aside = path.rename(path.with_name(f"{path.stem}-{uuid.uuid4().hex[:8]}.damaged"))
    message = f"{path} is damaged, or was edited: it is set aside as {aside.name}, and {outcome}"
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def read_part(path: Path, *groups: str) -> Part:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        # No checksum covers the archive's list of names, and an array lost from it would read as 0.
        assert arrays.zip is not None
        for entry in arrays.zip.infolist():
            arrays.zip.open(entry).close()
            if entry.comment:
                raise ValueError("a comment has swallowed the names after it")
        values, state = (
            {
                name.partition("/")[2]: arrays[name]
                for name in arrays
                if group in groups and name.startswith(f"{group}/")
            }
            for group in ("values", "state")
        )
        about = json.loads(str(arrays["about"]))
        return Part(str(arrays["key"]), arrays["seeds"], values, state, about)


def gathered(folder: Path, manifest: Manifest, seeds: np.ndarray, repair: bool = True) -> Table:
    """Every finished run of a folder, with these seeds first. Points with none are left out."""
    parts = [part for _, part in read_finished(folder, manifest, "values", repair=repair)]
    finished = layout.restricted(manifest, {part.key for part in parts})
    table = Table(finished, with_others(seeds, parts))
    while parts:  # each is freed as the table fills
        table.add(parts.pop())
    return table


def save(table: Table, folder: Path) -> None:
    with saved_file(folder / RESULTS) as file:
        file.write(contents := results.encoded(table.dataset(), table.manifest, _digest(folder)))
        record(folder / RESULTS, contents)


def _digest(folder: Path) -> str:
    """A digest of the parts' names. A part is never written twice under one name."""
    names = sorted(path.name for path in (folder / PARTS).glob("*.npz"))
    return hashlib.sha256(repr(names).encode()).hexdigest()[:20]


def load(path: PathLike) -> "xr.Dataset":
    """Read the results of a sweep from its folder.

    The Dataset is laid out as `sweep` describes, without `state`. It has every finished run of all
    the calls that have used the folder, even while a later call is under way or after it was
    killed.

    If some points lack seeds that others have, `load` warns, and adds the variable `missing`, by
    point and seed. A missing run is not `ok`, its curves are NaN, and its counts and `status` are
    −1. Reports leave it out.

    Args:
        path: the folder that was given to `sweep` as `out`, or a `results.nc` alone. A file that
            `save` wrote opens with `load_state` or `load_policy` instead.

    Returns:
        An `xarray.Dataset`.

    Raises:
        FileNotFoundError: no sweep has finished there, or its shards have not been merged.
    """
    folder = Path(path).expanduser()
    file = _results_at(folder)
    data, digest = results.read(file)
    if (folder / MANIFEST).exists() and digest != _digest(folder):
        manifest = read_manifest(folder)
        # A later sweep has stopped midway, or is under way. Format 1 cannot tell.
        if manifest["traced_by"] is not None and any((folder / PARTS).glob("*.npz")):
            seeds = data.seed.values.astype(np.uint32)
            data = gathered(folder, manifest, seeds, repair=False).dataset()
    warn_of_missing(data)
    return data


def _results_at(path: Path) -> Path:
    """The file that `load` is to read. If there is none, the error says what to do instead."""
    file = path / RESULTS if path.is_dir() else path
    if not file.exists():
        if file.name != RESULTS:
            hint = "there is no such file or folder"
        elif shards_in(file.parent):
            hint = "merge its shards first"
        elif file.with_name(MANIFEST).exists():
            hint = "the sweep has not finished, so run it again"
        else:
            hint = "no sweep has been run in that folder"
        raise FileNotFoundError(f"no results at {file}: {hint}")
    if is_archive(file):
        raise ValueError(
            f"{file} was written by `save`, and is not a sweep's results: open it with "
            "`load_state` or `load_policy`"
        )
    return file


def warn_of_missing(data: "xr.Dataset") -> None:
    if has_missing(data):
        warnings.warn(
            f"{describe_missing(data)}. They are NaN and not `ok`, and `missing` marks them. "
            "To run them, sweep over those points and seeds in this folder",
            RuntimeWarning,
            stacklevel=3,
        )


def check_same(folder: Path, manifest: Manifest, functions: bool = True) -> Manifest:
    """Refuse a folder that disagrees with a sweep, as its shards may. Returns their union."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, but out must be a folder")
    held = [name for name in (RESULTS, PICTURE) if (folder / name).exists()]
    held += [name for name in (PARTS, CHECKPOINTS) if any((folder / name).glob("*"))]
    whole = manifest
    try:
        if (folder / MANIFEST).exists():
            old = read_manifest(folder)
            if "shard" in old and "shard" not in manifest:
                raise growth.ConflictError("it is a shard")
            whole = growth.grown(old, manifest, functions)
        elif held:
            raise growth.ConflictError(f"it has {held[0]}, and no {MANIFEST}")
        for shard in shards_in(folder)[:1]:  # `merge` compares them all
            growth.grown(read_manifest(shard), whole, functions)
    except growth.ConflictError as error:
        raise FileExistsError(
            f"{folder} holds another experiment ({error}): {error.remedy}choose another folder"
        ) from None
    return whole


def shards_in(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob(f"shard-*/{MANIFEST}"))
