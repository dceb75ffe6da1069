"""A sweep's folder."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray as xr

RESULTS = "results.nc"
FORMAT_VERSION = 1


def prepare(out: str | os.PathLike[str]) -> Path:
    """Make sure, before any work, that results can be written to `out` and overwrite nothing."""
    folder = Path(out).expanduser()
    if (folder / RESULTS).exists():
        raise FileExistsError(
            f"{folder} already holds results: choose another folder, or delete it"
        )
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, but out must be a folder")
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return folder


def save(data: "xr.Dataset", folder: Path) -> None:
    """Write the results whole or not at all."""
    data = data.drop_vars("state", errors="ignore").assign_attrs(format_version=FORMAT_VERSION)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        data.to_netcdf(Path(scratch, RESULTS), engine="h5netcdf")
        Path(scratch, RESULTS).replace(folder / RESULTS)


def load(path: str | os.PathLike[str]) -> "xr.Dataset":
    """The Dataset of a sweep, from its folder or its `results.nc`."""
    import xarray as xr

    file = Path(path).expanduser()
    if file.is_dir():
        file /= RESULTS
    if not file.exists():
        raise FileNotFoundError(f"no results at {file}")
    try:
        data = xr.load_dataset(file, engine="h5netcdf")
    except OSError as error:
        raise ValueError(f"{file} is damaged, or is not a sweep's results: {error}") from error
    version = data.attrs.pop("format_version", None)
    if version is None:
        raise ValueError(f"{file} was not written by a sweep")
    if version > FORMAT_VERSION:
        raise ValueError(f"{file} has format {version}: upgrade uccrl-jax to read it")
    return data
