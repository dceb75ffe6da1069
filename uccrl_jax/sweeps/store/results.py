"""`results.nc`: a sweep's Dataset on disk, which is also a second copy of its finished seeds."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from uccrl_jax.sweeps.store import layout
from uccrl_jax.sweeps.store.files import is_as_written
from uccrl_jax.sweeps.store.manifest import FORMAT_VERSION
from uccrl_jax.sweeps.store.schema import Manifest
from uccrl_jax.sweeps.store.table import Part, has_missing

if TYPE_CHECKING:
    import xarray as xr

_STAMPS = "format_version", "experiment", "keys", "parts"


class UnreadableError(ValueError):
    """The file is not netCDF, or is not as it was written."""


def encoded(data: "xr.Dataset", manifest: Manifest, parts: str) -> bytes:
    """`parts` is a digest of the files from which the Dataset was made."""
    keys = [point["key"] for point in layout.filled(manifest)]
    stamps = FORMAT_VERSION, _identity(manifest, keys), ",".join(keys), parts
    data = data.drop_vars("state", errors="ignore")
    data = data.assign_attrs(dict(zip(_STAMPS, stamps, strict=True)))
    # Built in memory, since HDF5 does not survive a write that fails.
    return cast(bytes, data.to_netcdf(engine="h5netcdf"))


def read(path: Path) -> tuple["xr.Dataset", str | None]:
    """The Dataset, and the digest of its parts if it has one."""
    with _opened(path) as data:
        stamps = {name: data.attrs.pop(name, None) for name in _STAMPS}
        return data.load(), stamps["parts"]


def seeds_in(path: Path) -> np.ndarray:
    """In the file's order. There are none if it is absent or damaged."""
    if path.exists() and is_as_written(path) is not False:
        with contextlib.suppress(UnreadableError), _opened(path) as data:
            return data.seed.values.astype(np.uint32)
    return np.zeros(0, np.uint32)


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}: upgrade uccrl-jax to read it")


def other_seeds(path: Path, manifest: Manifest, held: dict[str, list[np.ndarray]]) -> list[Part]:
    """The file's results for the keys of `held`, with the seeds that are not in their arrays.

    The folder's manifest may have grown since the file was written.
    """
    if is_as_written(path) is False:  # HDF5 has no checksums, and can hang on a damaged file
        raise UnreadableError
    with _opened(path) as data:
        if (keys := _keys(data, manifest)) is None:
            raise ValueError(f"{path} is from another experiment: move it away")
        provenance = {name: text for name, text in data.attrs.items() if name not in _STAMPS}
        seeds, seconds = data.seed.values.astype(np.uint32), provenance.pop("seconds")
        names = [str(k) for k, x in data.data_vars.items() if "seed" in x.dims and k != "missing"]
        dims, shape, points = data.ok.dims[:-1], data.ok.shape, layout.by_key(manifest)
        present = ~data.missing.values if has_missing(data) else np.ones(shape, bool)
        parts = {}
        for index, key, time in zip(
            np.ndindex(*shape[:-1]), keys, np.atleast_1d(seconds), strict=True
        ):
            if key not in held:
                continue
            lost = present[index] & ~np.isin(seeds, np.concatenate([seeds[:0], *held[key]]))
            if lost.any():
                one = data[names].isel(dict(zip(dims, index, strict=True)))
                one = one.isel(step=slice(-len(points[key]["marks"]), None))
                values = {name: one[name].values[lost] for name in names}
                share = lost.sum() / present[index].sum()
                about = {"seconds": float(time * share), "provenance": provenance}
                parts[key] = Part(key, seeds[lost], values, {}, about)
        return list(parts.values())


@contextlib.contextmanager
def _opened(path: Path) -> Iterator["xr.Dataset"]:
    """HDF5 gets an open file. Given a path it takes a lock, which NFS and Lustre may refuse."""
    import xarray as xr

    with path.open("rb") as file:
        try:
            data = xr.open_dataset(file, engine="h5netcdf")
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            if getattr(error, "errno", None):  # a failing disk is not damage
                raise
            raise UnreadableError(
                f"{path} is damaged, or is not a sweep's results: if it is damaged, run the sweep "
                "again to rebuild it"
            ) from error
        with data:
            if "format_version" not in data.attrs:
                raise ValueError(f"{path} was not written by a sweep")
            check_version(path, data.attrs["format_version"])
            yield data


def _keys(data: "xr.Dataset", manifest: Manifest) -> list[str] | None:
    """The fingerprint at each of the file's places, or None if it is not of this experiment."""
    points = layout.by_key(manifest)
    if "keys" in data.attrs:
        keys = data.attrs["keys"].split(",")
        is_known = set(keys) <= {*points, layout.HOLE}
        return keys if is_known and data.attrs["experiment"] == _identity(manifest, keys) else None
    if (first := manifest.get("first_layout")) is None:
        return None
    # This is all that a file of format 1 can show of its experiment.
    axes, recorded = first["axes"], [points[key]["marks"] for key in first["keys"]]
    has_layout = (
        data.ok.dims == (*axes, "seed")
        and all(data[dim].values.tolist() == labels for dim, labels in axes.items())
        and data.sizes["step"] == max(map(len, recorded))
        and set(data.t.values[..., -1].flat) == {steps[-1] for steps in recorded}
    )
    return first["keys"] if has_layout else None


def _identity(manifest: Manifest, keys: list[str]) -> str:
    points = layout.by_key(manifest)
    revisions = [(key, points[key]["revisions"]) for key in keys if key != layout.HOLE]
    return hashlib.sha256(repr((manifest["seeding"], revisions)).encode()).hexdigest()[:20]
