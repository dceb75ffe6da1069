"""Saving work as it is done, and picking it up again."""

import threading
import time
import warnings
from pathlib import Path

import numpy as np

from uccrl_jax.experiments import storage
from uccrl_jax.experiments.batches import Recipe, fits
from uccrl_jax.experiments.table import Part

WAIT_FACTOR = 25
"""After a save, wait this many times as long as it took: saving then costs under 4% of the time."""

LEAST_WAIT = 0.5


class Throttle:
    """Says when saving again is cheap enough."""

    def __init__(self) -> None:
        self._next = time.perf_counter() + LEAST_WAIT

    def is_due(self) -> bool:
        return time.perf_counter() >= self._next

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, *error: object) -> None:
        now = time.perf_counter()
        self._next = now + max(LEAST_WAIT, WAIT_FACTOR * (now - self._began))


class Journal:
    """The parts and checkpoints of a folder. Workers may call it at the same time."""

    def __init__(self, folder: Path) -> None:
        self._parts, self._checkpoints = folder / storage.PARTS, folder / storage.CHECKPOINTS
        self._waiting: list[Part] = []
        self._throttle, self._lock = Throttle(), threading.Lock()

    def checkpoint(self, part: Part) -> None:
        storage.write_part(self._checkpoints, part, _name(part))
        with self._lock:
            if self._waiting and self._throttle.is_due():
                self.flush()

    def finish(self, part: Part) -> None:
        with self._lock:
            self._waiting.append(part)
            if self._throttle.is_due():
                self.flush()

    def flush(self) -> None:
        """Write the finished batches, one file a point. Only then do their checkpoints go."""
        with self._throttle:
            while self._waiting:
                same = [part for part in self._waiting if part.key == self._waiting[0].key]
                storage.write_part(self._parts, _join(same))
                self._waiting = [part for part in self._waiting if part.key != same[0].key]
                for part in same:
                    (self._checkpoints / _name(part)).unlink(missing_ok=True)

    def resumable(self, recipes: dict[str, Recipe], left: dict[str, np.ndarray]) -> list[Part]:
        """The checkpoints whose seeds are all still to do. Those are taken out of `left`."""
        found = []
        for path, part in storage.read_parts(self._checkpoints, "values", "state"):
            if part.key not in left or not np.isin(part.seeds, left[part.key]).all():
                continue
            if not fits(recipes[part.key].outline, part.state):
                warnings.warn(
                    f"{path} does not fit this learner's state: its seeds start again",
                    RuntimeWarning,
                    stacklevel=2,
                )
                continue
            left[part.key] = left[part.key][~np.isin(left[part.key], part.seeds)]
            found.append(part)
        return found


def _name(part: Part) -> str:
    return f"{part.key}-{part.seeds[0]}.npz"


def _join(parts: list[Part]) -> Part:
    values, state = (
        {
            name: np.concatenate([getattr(part, group)[name] for part in parts])
            for name in getattr(parts[0], group)
        }
        for group in ("values", "state")
    )
    about = parts[0].about | {"seconds": sum(part.about["seconds"] for part in parts)}
    return Part(parts[0].key, np.concatenate([part.seeds for part in parts]), values, state, about)
