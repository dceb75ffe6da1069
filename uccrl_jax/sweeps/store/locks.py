"""Keeping a folder to one writer, on any file system."""

import contextlib
import errno
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import filelock

LEASE_SECONDS = 60.0
_NO_FLOCK = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524  # the last is Linux's own ENOTSUPP


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Refuses a folder that a live process holds. One that has died holds nothing."""
    import filelock

    # The operating system drops this lock when its holder dies, however that happens.
    lock: filelock.BaseFileLock
    lock = filelock.FileLock(folder / ".lock", timeout=0, fallback_to_soft=False)
    try:
        try:
            lock.acquire()
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            lock = _lease(folder / ".lease")
    except filelock.Timeout as error:
        raise BlockingIOError(
            f"another process is writing to {folder}, and holds {error.lock_file}: wait for it, "
            "or stop it"
        ) from None
    try:
        yield
    finally:
        lock.release()


def _lease(path: Path) -> "filelock.BaseFileLock":
    """For NFS or Lustre without `flock`: a file that its holder keeps renewing."""
    import filelock

    lease = filelock.SoftFileLease(path, lease_duration=LEASE_SECONDS, poll_interval=0.25)
    try:
        lease.acquire(timeout=1)
    except filelock.Timeout:
        warnings.warn(
            f"waiting up to {LEASE_SECONDS:g} s to see whether the holder of {path} is alive",
            RuntimeWarning,
            stacklevel=2,
        )
        lease.acquire(timeout=LEASE_SECONDS + 2)
    return lease
