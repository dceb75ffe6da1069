"""Writing a file so that it appears whole or not at all."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_UNFINISHED = ".unfinished"


@contextlib.contextmanager
def whole_file(path: Path, advice: str = "") -> Iterator[BinaryIO]:
    """`advice` ends the message of a write that fails."""
    scratch = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{_UNFINISHED}")
    try:
        with scratch.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        message = f"could not write {path}: {error.strerror or error}{advice}"
        raise OSError(error.errno, message) from error
    finally:
        scratch.unlink(missing_ok=True)


def remove_unfinished(folder: Path) -> None:
    """What a process left when it was killed in `whole_file`."""
    for leftover in folder.glob(f"*.{'[0-9a-f]' * 8}{_UNFINISHED}"):
        leftover.unlink()
