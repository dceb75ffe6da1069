"""`results.nc`: a sweep's Dataset on disk, which is also a second copy of its finished seeds."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from uccrl_jax.sweeps.store.files import is_as_written
from uccrl_jax.sweeps.store.manifest import FORMAT_VERSION
from uccrl_jax.sweeps.store.schema import Manifest
from uccrl_jax.sweeps.store.table import Part

if TYPE_CHECKING:
    import xarray as xr


class UnreadableError(ValueError):
    """The file is not netCDF, or is not as it was written."""


def encoded(data: "xr.Dataset", manifest: Manifest) -> bytes:
    stamps = {"format_version": FORMAT_VERSION, "experiment": _identity(manifest)}
    data = data.drop_vars("state", errors="ignore").assign_attrs(stamps)
    # Built in memory, since HDF5 does not survive a write that fails.
    return cast(bytes, data.to_netcdf(engine="h5netcdf"))


def read(path: Path) -> "xr.Dataset":
    with _opened(path) as data:
        del data.attrs["format_version"]
        data.attrs.pop("experiment", None)
        return data.load()


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}: upgrade uccrl-jax to read it")


def other_seeds(path: Path, manifest: Manifest, held: dict[str, list[np.ndarray]]) -> list[Part]:
    """The results in the file, for the seeds that are not in the arrays `held` for each key."""
    if is_as_written(path) is False:  # HDF5 has no checksums, and can hang on a damaged file
        raise UnreadableError
    with _opened(path) as data:
        axes, attrs, points = manifest["axes"], dict(data.attrs), manifest["points"]
        is_ours = attrs.pop("experiment", _identity(manifest)) == _identity(manifest)
        if not is_ours or not _has_layout(data, manifest):
            raise ValueError(f"{path} is from another experiment: move it away")
        seeds, seconds = data.seed.values.astype(np.uint32), np.atleast_1d(attrs.pop("seconds"))
        provenance = {name: text for name, text in attrs.items() if name != "format_version"}
        names = [str(name) for name, x in data.data_vars.items() if "seed" in x.dims]
        parts = {}
        for index, point, time in zip(
            np.ndindex(*map(len, axes.values())), points, seconds, strict=True
        ):
            lost = ~np.isin(seeds, np.concatenate([seeds[:0], *held[point["key"]]]))
            if lost.any():
                place = dict(zip(axes, index, strict=True))
                one = data[names].isel(place).isel(step=slice(-len(point["marks"]), None))
                values = {name: one[name].values[lost] for name in names}
                about = {"seconds": float(time * lost.mean()), "provenance": provenance}
                parts[point["key"]] = Part(point["key"], seeds[lost], values, {}, about)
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
                f"{path} is damaged, or is not a sweep's results: the sweep's command rebuilds it"
            ) from error
        with data:
            if "format_version" not in data.attrs:
                raise ValueError(f"{path} was not written by a sweep")
            check_version(path, data.attrs["format_version"])
            yield data


def _identity(manifest: Manifest) -> str:
    parts = (
        manifest["seeding"],
        [(point["key"], point["revisions"]) for point in manifest["points"]],
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _has_layout(data: "xr.Dataset", manifest: Manifest) -> bool:
    """All that a file of format 1 can show of its experiment."""
    axes, ends = manifest["axes"], {point["marks"][-1] for point in manifest["points"]}
    return (
        data.ok.dims == (*axes, "seed")
        and all(data[dim].values.tolist() == labels for dim, labels in axes.items())
        and data.sizes["step"] == max(len(point["marks"]) for point in manifest["points"])
        and set(data.t.values[..., -1].flat) == ends
    )
