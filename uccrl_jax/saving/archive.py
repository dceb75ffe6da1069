"""The file: a zip of one JSON header and NumPy arrays, that ends with its own SHA-256.

Every later format must keep this envelope and the header's "format", so that an older release can
tell a newer file from a damaged one.
"""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from uccrl_jax.core.version import __version__
from uccrl_jax.sweeps.store.files import ARCHIVE_HEADER, is_archive, whole_file

Json: TypeAlias = Any

FORMAT = 1
_DIGITS = 64
_OF_SWEEPS = "The results of a sweep open with `load`"


def write(path: Path, header: dict[str, Json], arrays: dict[str, np.ndarray]) -> None:
    header = {"format": FORMAT, "version": __version__, **header}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(ARCHIVE_HEADER, "w") as member:
            member.write(json.dumps(header, allow_nan=False).encode())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        archive.comment = bytes(_DIGITS)  # a zip's last bytes
    contents = buffer.getbuffer()
    contents[-_DIGITS:] = _digest(contents)
    with whole_file(path) as file:
        file.write(contents)


def read(path: Path) -> tuple[dict[str, Json], dict[str, np.ndarray]]:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, but `save` writes one file. {_OF_SWEEPS}")
    if not is_archive(path):
        raise ValueError(f"{path} was not written by `save`, or its start is damaged. {_OF_SWEEPS}")
    contents = path.read_bytes()
    if contents[-_DIGITS:] != _digest(memoryview(contents)):
        raise ValueError(f"{path} is damaged or cut short: its checksum does not match")
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        header = json.loads(archive.read(ARCHIVE_HEADER))
        if header["format"] > FORMAT:
            raise ValueError(
                f"{path} has format {header['format']}, from uccrl-jax {header['version']}, but "
                f"this version reads formats up to {FORMAT}: upgrade uccrl-jax"
            )
        return header, {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()[1:]
        }


def _digest(contents: memoryview) -> bytes:
    return hashlib.sha256(contents[:-_DIGITS]).hexdigest().encode()
