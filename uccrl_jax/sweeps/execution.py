"""Run what a sweep still lacks."""

import gc
import itertools
import math
import threading
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from uccrl_jax.core import imports
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import FEWEST_KEPT
from uccrl_jax.engine.advance import schedule_for
from uccrl_jax.sweeps import sizes, workers
from uccrl_jax.sweeps.batches import Batch, Pace
from uccrl_jax.sweeps.programs import Programs
from uccrl_jax.sweeps.recipes import Recipe
from uccrl_jax.sweeps.store import states, storage
from uccrl_jax.sweeps.store.checkpoints import Checkpoints, Throttle
from uccrl_jax.sweeps.store.schema import Manifest
from uccrl_jax.sweeps.store.table import Part, Table, joint_provenance, with_others


class _Task(NamedTuple):
    recipe: Recipe
    seeds: np.ndarray
    saved: Part | None

    @property
    def t(self) -> int:
        return self.saved.about["t"] if self.saved else 0

    def split(self, size: int, count: int) -> "list[_Task]":
        """Split into batches of `count` seeds, padded to one size, which compiles once."""
        recipe = self.recipe._replace(size=size)
        cuts = (slice(first, first + count) for first in range(0, len(self.seeds), count))
        return [_Task(recipe, self.seeds[x], self.saved and self.saved.rows(x)) for x in cuts]


class _Tally:
    """Counts seed-steps for `progress`. An error in that stops the sweep, which saves first."""

    def __init__(self, total: int, progress: Callable[[int, int], None] | None) -> None:
        self._done, self._total, self._progress, self._lock = 0, total, progress, threading.Lock()
        self.error: BaseException | None = None

    def add(self, seed_steps: int, stop: threading.Event) -> None:
        with self._lock:
            self._done += seed_steps
            try:
                if self._progress is not None and self.error is None:
                    self._progress(self._done, self._total)
            except BaseException as error:
                self.error = error
                stop.set()


class Execution:
    """Runs a sweep into a table, with room for the seeds asked for and the folder's others."""

    def __init__(
        self,
        manifest: Manifest,
        recipes: dict[str, Recipe],
        seeds: np.ndarray,
        folder: Path | None,
        devices: list[jax.Device],
        schedule: str,
        keep_state: bool = False,
    ) -> None:
        self.seeds, self.keep_state = seeds, keep_state
        self.schedule = schedule_for(devices[0]) if schedule == "auto" else schedule
        self.recipes = {key: x._replace(schedule=self.schedule) for key, x in recipes.items()}
        # Each worker holds a program, and a process has room for only so many.
        has_many = len({recipe.program for recipe in recipes.values()}) > FEWEST_KEPT
        self.devices = devices[: 1 if modes.is_debugging() else FEWEST_KEPT if has_many else None]
        self.checkpoints = None if folder is None else Checkpoints(folder)
        groups = ("values", "state") if keep_state else ("values",)
        parts = [p for _, p in storage.read_finished(folder, manifest, *groups)] if folder else []
        self.table = Table(manifest, with_others(seeds, parts))
        self._has = {key: np.zeros(len(self.table.seeds), bool) for key in recipes}
        self._pace: dict[str, Pace] = {}
        self._sizes, self._lock = sizes.Sizes(), threading.Lock()
        while parts:  # each is freed as the table fills
            self._add(parts.pop())

    def run(self, progress: Callable[[int, int], None] | None = None) -> None:
        tasks = self._tasks()
        imports.expect("xarray", *["h5netcdf"] * (self.checkpoints is not None))
        self._warn_of_other_schedules(tasks)
        self._batches = len(tasks)
        self._tally = _Tally(sum(len(x.seeds) * (x.recipe.end - x.t) for x in tasks), progress)
        finish = self.checkpoints.flush if self.checkpoints else lambda: None
        workers.run_all(tasks, self._work, self.devices, finish)
        if self._tally.error is not None:
            raise self._tally.error

    def _work(self, task: _Task, device: jax.Device, stop: threading.Event) -> list[_Task]:
        """Run a task, or return those that are to take its place."""
        programs = self._sizes.compile(task.recipe, device, is_fresh=task.saved is None)
        if len(task.seeds) > programs.recipe.size:
            pieces = task.split(programs.recipe.size, programs.recipe.size)
            with self._lock:
                self._batches += len(pieces) - 1
            return pieces
        if again := self._run_batch(programs, task, stop):
            gc.collect()  # the error's traceback may hold on to the state
        return again

    def _run_batch(self, programs: Programs, task: _Task, stop: threading.Event) -> list[_Task]:
        """Run one batch. If the memory runs out, return the task as it was when last saved."""
        throttle, unsaved, has_checkpoint = Throttle(), 0, False
        try:
            batch = Batch(programs, task.seeds, task.saved)
            for taken in batch.chunks(self._pace):
                self._tally.add(taken, stop)
                unsaved += taken
                if batch.t < batch.end:
                    is_stopping = stop.is_set()
                    if self.checkpoints and (is_stopping or throttle.is_due()):
                        with throttle:
                            self.checkpoints.checkpoint(batch.part(keep_state=True))
                        unsaved, has_checkpoint = 0, True
                    if is_stopping:
                        return []
            batch.seconds /= min(len(self.devices), self._batches)  # the workers share the clock
            part = batch.part(self.keep_state)
        except Exception as error:
            if not sizes.is_out_of_memory(error):
                raise
            self._sizes.halve(programs.recipe, programs.device, error)
            self._tally.add(-unsaved, stop)
            if self.checkpoints and has_checkpoint:
                task = task._replace(saved=self.checkpoints.last(task.recipe.key, task.seeds))
            return [task]
        with self._lock:
            self._add(part)
        if self.checkpoints:
            self.checkpoints.finish(part)
        return []

    def _tasks(self) -> list[_Task]:
        left = {key: self.seeds[~has[: len(self.seeds)]] for key, has in self._has.items()}
        done = {key: self.table.seeds[has] for key, has in self._has.items()}
        saved = self.checkpoints.resumable(self.recipes, left, done) if self.checkpoints else []
        tasks = [task for x in saved for task in self._split(x.key, x.seeds, x)]
        by_program: dict[Hashable, list[_Task]] = {}
        for key, seeds in left.items():
            queue = by_program.setdefault(self.recipes[key].program, [])
            queue += self._split(key, seeds, None)
        # Programs take turns, so that workers compile different ones at the same time. But only a
        # few do at once, so that none is freed before its last batch.
        queues, few = list(by_program.values()), max(1, FEWEST_KEPT // 4 // len(set(self.devices)))
        for first in range(0, len(queues), few):
            turns = itertools.zip_longest(*queues[first : first + few])
            tasks += [task for turn in turns for task in turn if task]
        return tasks

    def _split(self, key: str, seeds: np.ndarray, saved: Part | None) -> list[_Task]:
        recipe, device = self.recipes[key], self.devices[0]
        share = math.ceil(len(self.seeds) / len(self.devices))
        # An accelerator's rounding may depend on the batch's size, so that is kept if it fits.
        if saved and sizes.is_wide(recipe, device):
            share = saved.about["batch"]
        return _Task(recipe, seeds, saved).split(*sizes.wanted(recipe, device, share))

    def _warn_of_other_schedules(self, tasks: list[_Task]) -> None:
        saved = (task.saved.provenance for task in tasks if task.saved)
        used = joint_provenance(self.table.provenance, *saved).get("schedule", self.schedule)
        if tasks and used != self.schedule:
            warnings.warn(
                f"the folder has work done under the schedule {used}, and resumes under "
                f"{self.schedule}: its statistics remain valid, but a seed's run may round "
                "differently than it would under a single schedule",
                RuntimeWarning,
                stacklevel=4,
            )

    def _add(self, part: Part) -> None:
        """Enter finished seeds. Under `keep_state`, those without a usable state are run again."""
        outline, kinds = self.recipes[part.key].outline, self.recipes[part.key].kinds
        has_state = bool(part.state) and states.fits(outline, part.state)
        rows = range(len(part.seeds) if has_state else 0)
        arrays = ({name: x[i] for name, x in part.state.items()} for i in rows)
        leaves = [jax.tree.leaves(states.restored(outline, one)) for one in arrays]
        by_point = [[jax.tree.unflatten(kind, one) for one in leaves] for kind in kinds]
        self.table.add(part, by_point if has_state else ())
        self._has[part.key][self.table.columns(part.seeds)] |= has_state or not self.keep_state
