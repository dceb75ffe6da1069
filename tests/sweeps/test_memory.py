"""Batches fit the device's memory, and shrink when it runs out. The CPU stands in for a card."""

import gc
import threading
import types
import warnings
import weakref

import jax
import numpy as np
import pytest
import xarray as xr

import uccrl_jax as uj
from uccrl_jax.sweeps import batches, sizes, workers
from uccrl_jax.sweeps.programs import Programs
from uccrl_jax.sweeps.store import checkpoints, storage
from uccrl_jax.sweeps.sweep import prepare

pytestmark = pytest.mark.usefixtures("quick_collections")

AGENT, TILT, SEEDS, STEPS = uj.OptimisticQ(cells=4), uj.envs.CosineTilt(), 5, 3000
CPU = jax.devices()[0]
ERRORS = [
    jax.errors.JaxRuntimeError(
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes."
    ),
    ValueError("RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to allocate 8.00M."),
    jax.errors.JaxRuntimeError("INTERNAL: Failed to load CUBIN: CUDA_ERROR_OUT_OF_MEMORY"),
]


def sweep(out=None, seeds=SEEDS, **options):
    """Returns the Dataset, and what `progress` was told."""
    seen = []
    options.setdefault("progress", lambda *numbers: seen.append(numbers))
    return uj.sweep(AGENT, TILT, seeds, STEPS, record=5, out=out, **options), seen


def interrupt(out, **options):
    """Leaves a checkpoint one chunk further on."""

    def progress(done, total):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        sweep(out, progress=progress, **options)


def recipe(size=1, schedule="lanes", steps=STEPS):
    [found] = prepare(AGENT, TILT, steps, record=5, is_stored=False)[1].values()
    return found._replace(size=size, schedule=schedule)


def saved_sizes(folder):
    return {part.about["batch"] for _, part in storage.read_parts(folder / "parts")}


@pytest.fixture
def card(monkeypatch):
    """One device that runs all its seeds as one batch, and saves after every 1,024 steps.

    They run under "blocks", which is quicker to compile. Returns a function that sets its memory.
    """
    monkeypatch.setattr(workers, "devices", lambda: [CPU])
    monkeypatch.setattr(sizes, "is_wide", lambda recipe, device: True)
    monkeypatch.setattr(batches, "WIDE_CHUNK_SECONDS", 0)
    monkeypatch.setattr(batches, "OVERHEADS_A_CHUNK", 0)
    monkeypatch.setattr(checkpoints.Throttle, "is_due", lambda self: True)
    return lambda limit: monkeypatch.setattr(sizes, "memory_limit", lambda device: limit)


@pytest.fixture
def whole(card):
    return sweep()[0]


def memory_for(size):
    return Programs(recipe(size, "blocks"), CPU, is_fresh=True).memory() / sizes.USABLE + 1


@pytest.fixture
def compiled_sizes(monkeypatch):
    """A card of 1 GB, and programs of `fixed` + `each` × size bytes. Returns the sizes tried."""
    monkeypatch.setattr(sizes, "memory_limit", lambda device: 10**9)

    def fit(seeds, each, fixed=0):
        def programs(recipe, device, is_fresh):
            tried.append(recipe.size)
            return types.SimpleNamespace(recipe=recipe, memory=lambda: fixed + each * recipe.size)

        tried, found = [], sizes.Sizes()
        monkeypatch.setattr(sizes, "Programs", programs)
        for is_fresh in (True, False):
            found.compile(recipe(seeds), CPU, is_fresh)
        assert tried.pop() == tried[-1]  # the next batch goes straight to the size that fits
        return tried

    return fit


def test_the_size_comes_from_the_programs_memory_in_few_compilations(compiled_sizes):
    assert compiled_sizes(4096, each=200_000) == [4096]
    assert compiled_sizes(4096, each=500_000) == [4096, 1366]
    assert compiled_sizes(4096, each=100_000, fixed=850_000_000) == [4096, 2048, 1024, 512, 256]
    assert compiled_sizes(4096, each=950_000_000) == [4096, 1]
    # States that could never fit are not compiled for.
    [size] = compiled_sizes(2**24, each=1)
    assert size < 10**9 / sizes._least_bytes(recipe())
    with pytest.raises(MemoryError, match=r"one seed of OptimisticQ .* needs 2,000.00 MB, and JAX"):
        compiled_sizes(4096, each=2 * 10**9)


@pytest.mark.parametrize(
    ("schedule", "limit", "share", "short", "long"),
    [
        ("blocks", None, 32, (1, 1), (1, 1)),
        ("blocks", None, 33, (8, 8), (8, 2)),
        ("blocks", None, 4096, (64, 64), (64, 64)),
        ("blocks", 10**9, 4096, (64, 64), (64, 64)),  # a larger batch would only delay saves
        ("lanes", None, 33, (8, 8), (8, 8)),
        ("lanes", None, 4096, (64, 64), (64, 64)),
        ("lanes", 10**9, 4096, (4096, 4096), (4096, 4096)),
    ],
)
def test_sizes_under_each_schedule_and_device(schedule, limit, share, short, long, monkeypatch):
    monkeypatch.setattr(sizes, "memory_limit", lambda device: limit)
    found = [sizes.wanted(recipe(1, schedule, steps), CPU, share) for steps in (10**4, 10**7)]
    assert found == [short, long]


def test_an_accelerator_has_a_limit_and_one_worker(monkeypatch):
    cards = [
        types.SimpleNamespace(platform="gpu", memory_stats=lambda stats=stats: stats)
        for stats in ({"bytes_limit": 123, "bytes_in_use": 23}, None)
    ]
    assert [sizes.memory_limit(x) for x in (*cards, CPU)] == [123, sizes.ASSUMED_LIMIT, None]
    monkeypatch.setattr(jax, "local_devices", lambda: cards[:1])
    assert workers.devices() == cards[:1]


def test_idle_workers_take_the_pieces_of_a_task():
    together = threading.Barrier(3, timeout=60)

    def work(task, device, stop):
        if task == "whole":
            return ["piece"] * 3
        together.wait()
        used.add(device)
        return []

    used = set()
    workers.run_all(["whole"], work, ["a", "b", "c"], lambda: None)
    assert used == {"a", "b", "c"}


@pytest.mark.slow
def test_a_chunk_does_not_hold_the_state_twice():
    programs = Programs(recipe(SEEDS, "blocks"), CPU, is_fresh=True)
    state = programs.start(np.arange(SEEDS, dtype=np.uint32))
    programs.advance(state, programs.recipe.point.record_steps, np.int32(1))
    assert all(x.is_deleted() for x in jax.tree.leaves(state.memory))


@pytest.mark.slow
def test_a_checkpoint_goes_on_on_a_smaller_card(card, whole, tmp_path):
    card(memory_for(SEEDS))
    interrupt(tmp_path)
    [(_, checkpoint)] = storage.read_parts(tmp_path / "checkpoints")
    assert checkpoint.about["batch"] == SEEDS
    card(memory_for(3))
    data, seen = sweep(tmp_path)
    xr.testing.assert_equal(data, whole)
    assert seen[-1] == (SEEDS * (STEPS - 1024),) * 2
    assert saved_sizes(tmp_path) == {3}
    assert not list(tmp_path.glob("checkpoints/*"))


@pytest.mark.parametrize(
    ("method", "call", "error"),
    [
        ("_lower", 1, ERRORS[2]),
        ("start", 1, ERRORS[0]),
        ("restore", 1, ERRORS[1]),
        ("advance", 4, ERRORS[0]),  # the first call takes no steps
    ],
)
@pytest.mark.slow
def test_running_out_halves_the_batch_and_loses_nothing_saved(
    method, call, error, whole, tmp_path, monkeypatch
):
    if method == "restore":
        interrupt(tmp_path)
    fail_at(monkeypatch, method, call, error)
    with pytest.warns(RuntimeWarning, match="with 5 seeds in a batch: continuing with 3"):
        data, seen = sweep(tmp_path)
    xr.testing.assert_equal(data, whole)
    done, total = zip(*seen, strict=True)
    assert list(done) == sorted(done)  # no step is taken twice
    assert done[-1] == total[-1] == SEEDS * (STEPS - (1024 if method == "restore" else 0))
    assert saved_sizes(tmp_path) == {3}
    assert not list(tmp_path.glob("checkpoints/*"))


def fail_at(monkeypatch, method, call, error):
    """Have one call of a method fail, after its work as an asynchronous error does."""
    real, calls = getattr(Programs, method), []

    def failing(*args):
        result = real(*args)
        calls.append(method)
        if len(calls) == call:
            raise type(error)(*error.args)
        return result

    monkeypatch.setattr(Programs, method, failing)


@pytest.mark.slow
def test_without_a_folder_the_batch_is_freed_and_starts_again(whole, monkeypatch):
    def start(*args):
        assert not any(ref() is not None for ref in earlier)
        begin(*args)
        earlier.append(weakref.ref(args[0]))

    earlier, begin = [], batches.Batch.__init__
    monkeypatch.setattr(batches.Batch, "__init__", start)
    fail_at(monkeypatch, "advance", 3, ERRORS[0])
    gc.disable()
    try:
        with pytest.warns(RuntimeWarning, match="ran out of memory"):
            data, seen = sweep()
    finally:
        gc.enable()
    xr.testing.assert_equal(data, whole)
    assert [done for done, _ in seen[:2]] == [SEEDS * 1024, 0]
    assert seen[-1] == (SEEDS * STEPS,) * 2


@pytest.mark.slow
def test_if_one_seed_runs_out_the_error_says_so_and_finished_seeds_stay(
    whole, tmp_path, monkeypatch
):
    def compile_(self, *args):
        raise ERRORS[0]

    sweep(tmp_path, 3)
    with monkeypatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(Programs, "_lower", compile_)
        with pytest.raises(MemoryError, match=r"one seed of OptimisticQ .*allocate 9 bytes"):
            sweep(tmp_path)
    data, seen = sweep(tmp_path)
    xr.testing.assert_equal(data, whole)
    assert seen[-1] == (2 * STEPS,) * 2


@pytest.mark.slow
def test_another_error_is_not_taken_for_a_lack_of_memory(card, monkeypatch):
    fail_at(monkeypatch, "advance", 1, jax.errors.JaxRuntimeError("INTERNAL: illegal address"))
    with pytest.raises(jax.errors.JaxRuntimeError, match="illegal address"):
        sweep()


@pytest.mark.slow
def test_a_folder_goes_on_under_another_schedule_and_says_so(whole, tmp_path):
    interrupt(tmp_path)
    with pytest.warns(RuntimeWarning, match="schedule blocks, and resumes under lanes"):
        data, seen = sweep(tmp_path, schedule="lanes")
    xr.testing.assert_equal(data, whole)
    assert seen[-1][0] == SEEDS * (STEPS - 1024)
    assert (whole.schedule, uj.load(tmp_path).schedule) == ("blocks", "blocks, lanes")
    with warnings.catch_warnings(action="error"):  # with nothing left to run
        assert sweep(tmp_path)[0].schedule == "blocks, lanes"
