"""Writing tables and pictures, without replacing a file that is somebody else's, or was edited."""

from collections.abc import Mapping
from pathlib import Path

from uccrl_jax.sweeps.store import files, storage


def check_outputs(*paths: Path) -> None:
    """Refuse, before any work, if one of these could not be replaced."""
    for path in paths:
        # A sweep does not start in a folder that has a picture of this name.
        is_sweeps = path.name == storage.PICTURE and path.with_name(storage.MANIFEST).exists()
        if path.exists() and not is_sweeps and not files.is_as_written(path):
            raise FileExistsError(
                f"{path} is not one that uccrl wrote, or has been edited since: move it away"
            )


def write_outputs(outputs: Mapping[Path, bytes]) -> None:
    """Write every file, or none of them if one may not be replaced."""
    check_outputs(*(p for p, new in outputs.items() if p.exists() and p.read_bytes() != new))
    for path, contents in outputs.items():
        with files.whole_file(path) as file:
            file.write(contents)
            files.record(path, contents)
