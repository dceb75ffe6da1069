"""Less waiting for imports."""

import contextlib
import gc
import importlib
import sys
import threading
from collections.abc import Iterator

_wanted: list[str] = []
_lock = threading.Lock()


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Pause the garbage collector, which would take a quarter of the time of importing JAX."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this counts everything as old, with no search
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()


def expect(*modules: str) -> None:
    """Name modules that will be needed, for `catch_up`."""
    with _lock:
        _wanted.extend(name for name in modules if name not in _wanted)


def catch_up() -> None:
    """Import the expected modules now, when there is time to spare."""
    with _lock:
        while _wanted:
            if (name := _wanted.pop(0)) not in sys.modules:
                with without_collecting():
                    importlib.import_module(name)
