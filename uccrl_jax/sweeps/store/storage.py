"""A sweep's folder. docs/sweeps.md describes the format."""

import contextlib
import errno
import functools
import json
import os
import uuid
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from uccrl_jax.sweeps.store import locks, results
from uccrl_jax.sweeps.store.encoding import from_json, to_json
from uccrl_jax.sweeps.store.files import record, remove_unfinished, whole_file
from uccrl_jax.sweeps.store.manifest import FORMAT_VERSION, difference, upgraded
from uccrl_jax.sweeps.store.schema import Manifest
from uccrl_jax.sweeps.store.table import Part

if TYPE_CHECKING:
    import xarray as xr

PathLike: TypeAlias = str | os.PathLike[str]

MANIFEST, RESULTS, PARTS, CHECKPOINTS = "experiment.json", "results.nc", "parts", "checkpoints"
PICTURE = "regret.png"
saved_file = functools.partial(
    whole_file, advice=". What was saved before is safe, and the same command will go on from there"
)


@contextlib.contextmanager
def open_folder(folder: Path, manifest: Manifest) -> Iterator[None]:
    """Hold a folder for one experiment. One that is another's, or is in use, is left untouched."""
    check_same(folder, manifest)
    folder.mkdir(parents=True, exist_ok=True)
    with locks.locked(folder):
        check_same(folder, manifest)
        for name in (".", PARTS, CHECKPOINTS):
            (folder / name).mkdir(exist_ok=True)
            remove_unfinished(folder / name)
        with saved_file(folder / MANIFEST) as file:
            file.write(to_json(manifest))
        yield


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


def read_parts(folder: Path, *groups: str) -> Iterator[tuple[Path, Part]]:
    """Each part in a folder, with the arrays of some groups. A damaged one is set aside."""
    for path in sorted(folder.glob("*.npz")):
        try:
            part = read_part(path, *groups)
        except Exception as error:  # a changed byte can make zipfile raise almost anything
            # A failing disk is not damage. EINVAL comes from seeking to a damaged offset.
            if isinstance(error, MemoryError) or getattr(error, "errno", None) not in (
                None,
                errno.EINVAL,
            ):
                raise
            _set_aside(path, "seeds that are nowhere else are run again")
        else:
            yield path, part


def read_finished(folder: Path, manifest: Manifest, *groups: str) -> Iterator[tuple[Path, Part]]:
    """The finished parts of a sweep. One that was copied in from another is refused.

    Seeds that only `results.nc` still has become parts again.
    """
    held: dict[str, list[np.ndarray]] = {point["key"]: [] for point in manifest["points"]}
    for path, part in read_parts(folder / PARTS, *groups):
        if part.key not in held:
            raise ValueError(f"{path} is from another experiment: move it away")
        held[part.key].append(part.seeds)
        yield path, part
    if not (folder / RESULTS).exists():
        return
    try:
        restored = results.other_seeds(folder / RESULTS, manifest, held)
    except results.UnreadableError:
        _set_aside(folder / RESULTS, "it is rebuilt from the parts")
        return
    for part in restored:
        (folder / PARTS).mkdir(exist_ok=True)
        yield write_part(folder / PARTS, part), part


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


def save(data: "xr.Dataset", manifest: Manifest, folder: Path) -> None:
    with saved_file(folder / RESULTS) as file:
        file.write(contents := results.encoded(data, manifest))
        record(folder / RESULTS, contents)


def load(path: PathLike) -> "xr.Dataset":
    """The Dataset of a sweep, from its folder or its `results.nc`."""
    file = Path(path).expanduser()
    if file.is_dir():
        file /= RESULTS
    if not file.exists():
        hint = (
            ": the sweep has not finished, so run it again"
            if file.with_name(MANIFEST).exists()
            else ""
        )
        if shards_in(file.parent):
            hint = ": merge its shards first"
        raise FileNotFoundError(f"no results at {file}{hint}")
    return results.read(file)


def check_same(folder: Path, manifest: Manifest, functions: bool = True) -> None:
    """Refuse a folder that holds another experiment, or its shards."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, but out must be a folder")
    held = [name for name in (RESULTS, PICTURE) if (folder / name).exists()]
    held += [name for name in (PARTS, CHECKPOINTS) if any((folder / name).glob("*"))]
    reason = None
    if (folder / MANIFEST).exists():
        old = read_manifest(folder)
        is_shard = "shard" in old and "shard" not in manifest
        reason = "it is a shard" if is_shard else difference(old, manifest, functions)
    elif held:
        reason = f"it has {held[0]}, and no {MANIFEST}"
    elif shards := shards_in(folder):
        reason = difference(read_manifest(shards[0]), manifest, functions)
    if reason:
        raise FileExistsError(
            f"{folder} holds another experiment ({reason}): choose another folder"
        )


def shards_in(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob(f"shard-*/{MANIFEST}"))
