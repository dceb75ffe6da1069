"""Writing a file so that it appears whole or not at all, and recognising it later."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_UNFINISHED = ".unfinished"
_WRITTEN = ".uccrl-written"

ARCHIVE_HEADER = "uccrl-jax.json"
"""The first member of the zip archives that `save` writes."""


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


def record(path: Path, contents: bytes) -> None:
    """List the digest of what is about to be written. A crash then leaves a known file."""
    if (digest := hashlib.sha256(contents).hexdigest()) not in _recorded(path):
        with path.with_name(_WRITTEN).open("a", encoding="utf-8") as file:
            file.write(f"{digest}  {path.name}\n")


def is_as_written(path: Path) -> bool | None:
    """Whether a file is one that was recorded, or None if none of its name was."""
    if not (digests := _recorded(path)):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() in digests


def _recorded(path: Path) -> list[str]:
    listing = path.with_name(_WRITTEN)
    lines = listing.read_text("utf-8", "replace").splitlines() if listing.exists() else []
    return [line.split()[0] for line in lines if line.endswith(f"  {path.name}")]


def is_archive(path: Path) -> bool:
    """Whether `save` wrote this file, as far as its start can tell."""
    with path.open("rb") as file:
        file.seek(30)  # where a zip names its first member
        return file.read(len(ARCHIVE_HEADER)) == ARCHIVE_HEADER.encode()


def remove_unfinished(folder: Path) -> None:
    """Delete the leftovers of a process killed in `whole_file`."""
    for leftover in folder.glob(f"*.{'[0-9a-f]' * 8}{_UNFINISHED}"):
        leftover.unlink()
