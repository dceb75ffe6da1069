"""Run what a sweep still lacks."""

import itertools
import math
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import FEWEST_KEPT
from uccrl_jax.sweeps import batches, workers
from uccrl_jax.sweeps.batches import Batch, Pace, Recipe
from uccrl_jax.sweeps.store import states, storage
from uccrl_jax.sweeps.store.checkpoints import Checkpoints, Throttle
from uccrl_jax.sweeps.store.manifest import provenance
from uccrl_jax.sweeps.store.schema import Manifest
from uccrl_jax.sweeps.store.table import Part, Table, with_others


class _Task(NamedTuple):
    recipe: Recipe
    seeds: np.ndarray
    saved: Part | None

    @property
    def work(self) -> int:
        """The seed-steps that are left."""
        taken = self.saved.about["t"] if self.saved else 0
        return len(self.seeds) * (int(self.recipe.point.record_steps[-1]) - taken)


class Execution:
    """Runs a sweep into a table, with room for the seeds asked for and the folder's others."""

    def __init__(
        self,
        manifest: Manifest,
        recipes: dict[str, Recipe],
        seeds: np.ndarray,
        folder: Path | None,
        keep_state: bool,
    ) -> None:
        self.recipes, self.seeds, self.keep_state = recipes, seeds, keep_state
        self.devices = workers.devices()[: 1 if modes.is_debugging() else None]
        self.checkpoints = None if folder is None else Checkpoints(folder)
        groups = ("values", "state") if keep_state else ("values",)
        parts = [p for _, p in storage.read_finished(folder, manifest, *groups)] if folder else []
        self.table = Table(manifest, with_others(seeds, parts))
        self._has = {key: np.zeros(len(self.table.seeds), bool) for key in recipes}
        self._pace: dict[str, Pace] = {}
        self._lock, self._about = threading.Lock(), {"provenance": provenance()}
        while parts:  # each is freed as the table fills
            self._add(parts.pop())

    def run(self, progress: Callable[[int, int], None] | None) -> None:
        tasks = self._tasks()
        done, total = 0, sum(task.work for task in tasks)
        # Each worker holds a program, and a process has room for only so many.
        has_many = len({recipe.program for recipe in self.recipes.values()}) > FEWEST_KEPT
        on = self.devices[: max(1, min(len(tasks), FEWEST_KEPT) if has_many else len(tasks))]

        def work(task: _Task, device: jax.Device, stop: threading.Event) -> None:
            nonlocal done
            batch, throttle = Batch(task.recipe, task.seeds, device, task.saved), Throttle()
            for taken in batch.chunks(self._pace):
                with self._lock:
                    done += taken
                    if progress is not None:
                        progress(done, total)
                if batch.t < batch.end:
                    is_stopping = stop.is_set()
                    if self.checkpoints and (is_stopping or throttle.is_due()):
                        with throttle:
                            self.checkpoints.checkpoint(batch.part(True, self._about))
                    if is_stopping:
                        return
            batch.seconds /= len(on)  # the workers share the clock
            part = batch.part(self.keep_state, self._about)
            with self._lock:
                self._add(part)
            if self.checkpoints:
                self.checkpoints.finish(part)

        workers.run_all(
            tasks, work, on, self.checkpoints.flush if self.checkpoints else lambda: None
        )

    def _tasks(self) -> list[_Task]:
        left = {key: self.seeds[~has[: len(self.seeds)]] for key, has in self._has.items()}
        done = {key: self.table.seeds[has] for key, has in self._has.items()}
        tasks = [
            _Task(self.recipes[part.key]._replace(size=part.about["batch"]), part.seeds, part)
            for part in (
                self.checkpoints.resumable(self.recipes, left, done) if self.checkpoints else []
            )
        ]
        by_program: dict[Hashable, list[_Task]] = {}
        for key, seeds in left.items():
            recipe, each = self.recipes[key], math.ceil(len(self.seeds) / len(self.devices))
            size = batches.batch_size(recipe.point, recipe.outline, self.devices[0], each)
            by_program.setdefault(recipe.program, []).extend(
                _Task(recipe._replace(size=size), seeds[i : i + size], None)
                for i in range(0, len(seeds), size)
            )
        # Programs take turns, so that workers compile different ones at the same time. But only a
        # few do at once, so that none is freed before its last batch.
        queues, few = list(by_program.values()), max(1, FEWEST_KEPT // 4 // len(set(self.devices)))
        for first in range(0, len(queues), few):
            turns = itertools.zip_longest(*queues[first : first + few])
            tasks += [task for turn in turns for task in turn if task]
        return tasks

    def _add(self, part: Part) -> None:
        """A seed that was saved without a state that fits is run again, if one is wanted now."""
        outline, kinds = self.recipes[part.key].outline, self.recipes[part.key].kinds
        has_state = bool(part.state) and states.fits(outline, part.state)
        rows = range(len(part.seeds) if has_state else 0)
        arrays = ({name: x[i] for name, x in part.state.items()} for i in rows)
        leaves = [jax.tree.leaves(states.restored(outline, one)) for one in arrays]
        by_point = [[jax.tree.unflatten(kind, one) for one in leaves] for kind in kinds]
        self.table.add(part, by_point if has_state else ())
        self._has[part.key][self.table.columns(part.seeds)] |= has_state or not self.keep_state
