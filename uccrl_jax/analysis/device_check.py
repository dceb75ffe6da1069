"""Check the accelerator's schedule on a device against the CPU's on the CPU, and time both.

The reference runs in a process of its own. So it compiles while the device does, and has a CPU
backend even under JAX_PLATFORMS=cuda.
"""

import contextlib
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from uccrl_jax import agents, envs
from uccrl_jax.analysis import agreement
from uccrl_jax.envs.base import Env
from uccrl_jax.sweeps import workers
from uccrl_jax.sweeps.execution import Execution
from uccrl_jax.sweeps.store import storage
from uccrl_jax.sweeps.sweep import describe_failures, prepare

if TYPE_CHECKING:
    import xarray as xr

FAMILIES = ("kernel-ucrl", "uccrl-kd", "psrl", "optimistic-q", "kernel-ucbvi")
EVERY_LEARNER = tuple(name for name in agents.BY_NAME if name != "fixed-policy")
TIMED = ("kernel-ucrl", "uccrl-kd", "kernel-ucbvi")

SEEDS, TIMED_SEEDS = 1024, 4096
SEEDS_ON_CPU, TIMED_SEEDS_ON_CPU = 128, 256
FALSE_ALARMS = 0.001
"""The most often that rounding alone makes a whole check's statistics differ."""

_SHARED_OPTIONS = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")
_RECORDED = (0.01, 0.1, 1)  # of the run: a fault may show only while a learner still learns


class Case(NamedTuple):
    """A learner on a benchmark."""

    name: str
    agent: agents.Agent
    env: Env
    steps: int


class Comparison(NamedTuple):
    case: Case
    rewards: tuple[float, float]  # the mean totals, on the device and in the reference
    agreement: agreement.Agreement
    repeats: bool
    resumes: bool
    seconds: float  # of the first run, with its compilation


class Failure(NamedTuple):
    """A case that could not be run."""

    case: Case
    cause: str

    @classmethod
    def of(cls, case: Case, error: Exception) -> "Failure":
        first_line = str(error).strip().partition("\n")[0]
        return cls(case, f"{type(error).__name__}: {first_line}")


class Timing(NamedTuple):
    case: Case
    seeds: int
    seconds: float  # without compilation


def case(name: str, is_timed: bool = False) -> Case:
    kind = agents.BY_NAME[name]
    env: Env
    if kind.is_episodic:
        env, steps = envs.TwinRooms(), 4000
        wanted = {"cells": 6, "max_representatives": 128, "min_dist": 0.12}  # few, to be quick
    else:
        env, steps, wanted = envs.CosineTilt(), 100_000 if is_timed else 20_000, {"cells": 32}
    settings = {x.name: wanted[x.name] for x in kind.settings() if x.name in wanted}
    return Case(name, kind(**settings), env, steps)


def compared_seeds() -> int:
    """Fewer where the device is a CPU, on which lanes are slow."""
    return SEEDS_ON_CPU if jax.default_backend() == "cpu" else SEEDS


def largest_z(cases: int) -> float:
    return agreement.largest_z(cases * len(agreement.CURVES) * len(_RECORDED), FALSE_ALARMS)


def faults(found: Comparison | Failure, limit: float) -> list[str]:
    """What is wrong, in words. `limit` is from `largest_z`."""
    if isinstance(found, Failure):
        return [found.cause]
    checks = {
        f"{found.agreement.where} differs": abs(found.agreement.z) <= limit,
        "a repeated run differs": found.repeats,
        "a resumed run differs": found.resumes,
    }
    return [fault for fault, holds in checks.items() if not holds]


@contextlib.contextmanager
def reference_process() -> Iterator[Executor]:
    """A process in which JAX has only the CPU."""
    options = {name: jax.config.values[name] for name in _SHARED_OPTIONS} | {"jax_platforms": "cpu"}
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _configure, (options,))
    try:
        yield process
    finally:
        process.shutdown(cancel_futures=True)


def compare(cases: Sequence[Case], reference: Executor) -> Iterator[Comparison | Failure]:
    expected = [reference.submit(_results, one, compared_seeds(), "blocks") for one in cases]
    for one, future in zip(cases, expected, strict=True):
        try:
            yield _compare(one, future)
        except Exception as error:  # the other learners are still worth a report
            yield Failure.of(one, error)


def timings(one: Case, reference: Executor) -> tuple[Timing, Timing] | Failure:
    """Time the device and then the reference, so that they do not compete for the CPU."""
    seeds = TIMED_SEEDS_ON_CPU if jax.default_backend() == "cpu" else TIMED_SEEDS
    try:
        here = _results(one, seeds, "lanes")
        there = reference.submit(_results, one, TIMED_SEEDS_ON_CPU, "blocks").result()
    except Exception as error:
        return Failure.of(one, error)
    return Timing(one, seeds, *here.seconds), Timing(one, TIMED_SEEDS_ON_CPU, *there.seconds)


def _compare(one: Case, expected: "Future[xr.Dataset]") -> Comparison:
    began, sweep = time.perf_counter(), _Sweep(one, compared_seeds(), "lanes")
    first = sweep.run()
    seconds = time.perf_counter() - began
    repeats, resumes = sweep.run().equals(first), sweep.run_in_two().equals(first)
    reference = expected.result()
    here, there = (float(data.reward[0, :, -1].mean()) for data in (first, reference))
    found = agreement.agreement(first, reference)
    return Comparison(one, (here, there), found, repeats, resumes, seconds)


class _Sweep:
    """A case as `sweep` runs it, but on one device only, since each compiles for itself."""

    def __init__(self, one: Case, seeds: int, schedule: str) -> None:
        record = [round(share * one.steps) for share in _RECORDED]
        self._manifest, self._recipes = prepare(one.agent, one.env, one.steps, record=record)
        self._seeds, self._schedule = np.arange(seeds, dtype=np.uint32), schedule
        self._devices = [x for x in workers.devices() if x == jax.local_devices()[0]]

    def run(
        self, folder: Path | None = None, progress: Callable[[int, int], None] | None = None
    ) -> "xr.Dataset":
        execution = Execution(
            self._manifest, self._recipes, self._seeds, folder, self._devices, self._schedule
        )
        execution.run(progress)
        if not (data := execution.table.dataset()).ok.all():
            raise RuntimeError(" ".join(describe_failures(data).split()))
        return data

    def run_in_two(self) -> "xr.Dataset":
        """Stop after the first chunk, and resume from its checkpoint."""

        def interrupt(done: int, total: int) -> None:
            raise InterruptedError

        with (
            tempfile.TemporaryDirectory() as name,
            storage.open_folder(folder := Path(name), self._manifest),
        ):
            with contextlib.suppress(InterruptedError):
                self.run(folder, interrupt)
            if not any((folder / storage.CHECKPOINTS).iterdir()):
                raise RuntimeError("the interrupted run left no checkpoint")
            return self.run(folder)


def _results(one: Case, seeds: int, schedule: str) -> "xr.Dataset":
    return _Sweep(one, seeds, schedule).run()


def _configure(options: dict[str, object]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
