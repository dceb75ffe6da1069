"""Saving work as it is done, and picking it up again."""

import hashlib
import threading
import time
import warnings
from pathlib import Path

import numpy as np

from uccrl_jax.sweeps.recipes import Recipe
from uccrl_jax.sweeps.store import storage
from uccrl_jax.sweeps.store.states import fits
from uccrl_jax.sweeps.store.table import Part, joint_provenance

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


class Checkpoints:
    """The parts and checkpoints of a folder. Workers may call it at the same time."""

    def __init__(self, folder: Path) -> None:
        self._parts, self._checkpoints = folder / storage.PARTS, folder / storage.CHECKPOINTS
        self._waiting: list[Part] = []
        self._awaited: dict[Path, tuple[str, np.ndarray]] = {}  # each checkpoint's key and seeds
        self._throttle, self._lock = Throttle(), threading.Lock()

    def checkpoint(self, part: Part) -> None:
        path = storage.write_part(self._checkpoints, part, _name(part.key, part.seeds))
        with self._lock:
            self._awaited[path] = part.key, part.seeds
            if self._waiting and self._throttle.is_due():
                self.flush()

    def last(self, key: str, seeds: np.ndarray) -> Part:
        """Read back the checkpoint that a batch wrote last."""
        return storage.read_part(self._checkpoints / _name(key, seeds), "values", "state")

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
                storage.write_part(self._parts, joined := _join(same))
                self._waiting = [part for part in self._waiting if part.key != joined.key]
                self._release(joined.key, joined.seeds)

    def resumable(
        self, recipes: dict[str, Recipe], left: dict[str, np.ndarray], done: dict[str, np.ndarray]
    ) -> list[Part]:
        """The furthest saved state of each seed that is `left`. Those are taken out of it."""
        found, saved = [], storage.read_parts(self._checkpoints, "values", "state")
        for path, part in sorted(saved, key=lambda item: -item[1].about["t"]):
            if part.key not in left:
                continue
            self._awaited[path] = part.key, part.seeds
            if not (wanted := np.isin(part.seeds, left[part.key])).any():
                continue
            if not fits(recipes[part.key].outline, part.state):
                warnings.warn(
                    f"{path} does not fit this learner's state: its seeds start again",
                    RuntimeWarning,
                    stacklevel=2,
                )
                continue
            left[part.key] = left[part.key][~np.isin(left[part.key], part.seeds)]
            found.append(part if wanted.all() else part.rows(wanted))
        for key in {key for key, _ in self._awaited.values()}:
            self._release(key, done[key])
        return found

    def _release(self, key: str, finished: np.ndarray) -> None:
        """A checkpoint goes once all its seeds are saved, whichever batches finished them."""
        for path, (own, seeds) in list(self._awaited.items()):
            if own == key:
                self._awaited[path] = key, (seeds := seeds[~np.isin(seeds, finished)])
                if not len(seeds):
                    path.unlink(missing_ok=True)
                    del self._awaited[path]


def _name(key: str, seeds: np.ndarray) -> str:
    return f"{key}-{hashlib.sha256(seeds.tobytes()).hexdigest()[:12]}.npz"


def _join(parts: list[Part]) -> Part:
    values, state = (
        {
            name: np.concatenate([getattr(part, group)[name] for part in parts])
            for name in getattr(parts[0], group)
        }
        for group in ("values", "state")
    )
    about = parts[0].about | {
        "provenance": joint_provenance(*(part.provenance for part in parts)),
        "seconds": sum(part.about["seconds"] for part in parts),
    }
    return Part(parts[0].key, np.concatenate([part.seeds for part in parts]), values, state, about)
