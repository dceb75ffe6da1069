"""Writing tables and pictures, without ever replacing a file that is somebody else's.

Each folder keeps a list of the digests of what was written there. So a file that has been edited
since is safe too.
"""

import hashlib
from pathlib import Path

from uccrl_jax.experiments import storage
from uccrl_jax.experiments.files import whole_file

WRITTEN = ".uccrl-written"


def check_outputs(*paths: Path) -> None:
    """Refuse, before any work, if one of these could not be written."""
    for path in paths:
        # A sweep does not start in a folder that has a picture of this name.
        is_sweeps = path.name == storage.PICTURE and path.with_name(storage.MANIFEST).exists()
        if path.exists() and not is_sweeps and _line(path, path.read_bytes()) not in _written(path):
            raise FileExistsError(
                f"{path} is not one that uccrl wrote, or has been edited since: move it away"
            )


def write_output(path: Path, contents: bytes) -> None:
    check_outputs(path)
    with whole_file(path) as file:
        file.write(contents)
        if (line := _line(path, contents)) not in _written(path):
            with path.with_name(WRITTEN).open("ab") as record:  # first, in case of a crash
                record.write(line + b"\n")


def _line(path: Path, contents: bytes) -> bytes:
    return f"{hashlib.sha256(contents).hexdigest()}  {path.name}".encode()


def _written(path: Path) -> list[bytes]:
    record = path.with_name(WRITTEN)
    return record.read_bytes().splitlines() if record.exists() else []
