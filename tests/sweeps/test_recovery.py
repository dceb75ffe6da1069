"""Whatever a folder has lost, or its file system lacks, no finished or saved work goes."""

import errno
import json
import math
import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
import xarray as xr

import uccrl_jax as uj
from tests.helpers import riverswim, walk
from uccrl_jax.planning import policy_iteration
from uccrl_jax.sweeps import batches, programs, recipes, sizes, workers
from uccrl_jax.sweeps.store import locks, storage

AGENTS, TILT = {"a": uj.UCCRL(cells=2), "b": uj.UCCRL(cells=2, scale=0.5)}, uj.envs.CosineTilt()
LENGTHS = {"steps": [3, 3000]}


def sweep(out, seeds, **options):
    """Returns the Dataset, and the seed-steps that it took."""
    work = [0]
    options = {"grid": LENGTHS, "progress": lambda done, total: work.append(done)} | options
    return uj.sweep(AGENTS, TILT, seeds, record=5, out=out, **options), work[-1]


@pytest.fixture(scope="module")
def whole():
    return sweep(None, 18)[0]


def test_seeds_outlive_their_parts(whole, tmp_path):
    sweep(tmp_path, 16)
    shutil.rmtree(tmp_path / "parts")
    assert sweep(tmp_path, [16, 17])[1] == 2 * 2 * 3003
    xr.testing.assert_equal(uj.load(tmp_path).sortby("seed"), whole)

    for part in tmp_path.glob("parts/*"):
        part.write_bytes(part.read_bytes()[:100])
    with pytest.warns(RuntimeWarning, match="is damaged"):
        assert sweep(tmp_path, 2)[1] == 0
    xr.testing.assert_equal(uj.load(tmp_path).sortby("seed"), whole)

    saved = (tmp_path / "results.nc").read_bytes()
    (tmp_path / "results.nc").write_bytes(damaged := saved[:512] + bytes(512) + saved[1024:])
    with pytest.warns(RuntimeWarning, match=r"results\.nc is damaged"):
        assert sweep(tmp_path, 2)[1] == 0
    xr.testing.assert_identical(uj.load(tmp_path).sortby("seed").drop_attrs(), whole.drop_attrs())
    assert next(tmp_path.glob("results-*.damaged")).read_bytes() == damaged


def test_merging_keeps_seeds_whose_parts_are_gone(whole, tmp_path):
    sweep(tmp_path / "all", range(4, 18))
    for i in (1, 2):
        sweep(tmp_path / "shards", 4, shard=(i, 2))
    for parts in ("all/parts", "shards/shard-1-of-2/parts"):
        shutil.rmtree(tmp_path / parts)
    xr.testing.assert_equal(uj.merge(tmp_path / "shards", tmp_path / "all"), whole)


def test_results_that_are_not_this_sweeps_are_neither_used_nor_replaced(tmp_path):
    data, _ = sweep(tmp_path / "mine", 1)
    uj.sweep(AGENTS, uj.envs.CosineTilt(b=0), 2, grid=LENGTHS, record=5, out=tmp_path / "other")
    foreign = (tmp_path / "other" / "results.nc").read_bytes()
    edited = bytes(data.assign(note=1).to_netcdf(engine="h5netcdf"))
    (tmp_path / "mine" / ".uccrl-written").unlink()  # with it, they would be set aside
    for contents, message in [(foreign, "another experiment"), (edited, "not written by a sweep")]:
        (path := tmp_path / "mine" / "results.nc").write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            sweep(tmp_path / "mine", 2)
        assert path.read_bytes() == contents


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr(batches, "CHUNK_SECONDS", 0)
    monkeypatch.setattr(batches, "OVERHEADS_A_CHUNK", 0)
    monkeypatch.setattr(workers, "devices", lambda: jax.devices()[:1])


@pytest.mark.slow
def test_fewer_seeds_use_a_larger_checkpoint_and_leave_it(
    whole, short_chunks, tmp_path, monkeypatch
):
    def go(seeds, until=math.inf):
        def progress(done, total):
            work.append(done)
            if done > until:
                raise InterruptedError

        work = []
        data = uj.sweep(AGENTS["a"], TILT, seeds, 3000, record=5, out=tmp_path, progress=progress)
        return data, work[-1]

    monkeypatch.setattr(sizes, "wanted", lambda *_: (8, 8))
    for seeds in (8, 2):  # each saves one more chunk
        with pytest.raises(InterruptedError):
            go(seeds, until=0)
    assert go(2)[1] == 2 * (3000 - 2048)
    data, work = go(8)
    assert work == 6 * (3000 - 1024)
    np.testing.assert_array_equal(data.regret[0], whole.regret[0, 1, :8])
    assert not list(tmp_path.glob("checkpoints/*"))


@pytest.mark.slow
def test_a_finite_model_is_solved_once(short_chunks, monkeypatch):
    solve, calls = policy_iteration.solve, []
    monkeypatch.setattr(policy_iteration, "solve", lambda *xs: calls.append(1) or solve(*xs))
    uj.sweep(uj.UCCRL(), riverswim(), 3, 3000, grid={"agent.scale": [0.5, 1]})
    assert len(calls) == 1


@pytest.mark.slow
def test_chunks_grow_however_slow_each_is_to_start(monkeypatch):
    """On a clock where a chunk costs 2 s, and a step a microsecond."""
    run, chunks = batches.Batch._run, []

    def slow(self, steps):
        began = self.t
        run(self, steps)
        return 2 + (self.t - began) / 1e6

    monkeypatch.setattr(batches.Batch, "_run", slow)
    uj.sweep(AGENTS["a"], TILT, 1, 10**7, record=5, progress=lambda done, _: chunks.append(done))
    assert len(chunks) < 8


@pytest.mark.slow
def test_a_long_record_is_filled_a_window_at_a_time(monkeypatch):
    monkeypatch.setattr(recipes, "MOST_RECORDS", 5)
    data = uj.sweep(AGENTS["a"], TILT, 1, 3000, record=203)
    alone = uj.run(AGENTS["a"], TILT, jax.random.key(0), 3000, record=203)
    for name in programs.CURVES:
        np.testing.assert_array_equal(data[name][0, 0], getattr(alone, name))


@pytest.mark.slow
def test_a_long_record_is_stored_compactly_and_still_compared(tmp_path):
    record_steps = np.arange(1, 20_000) * 3
    for _ in range(2):
        data = uj.sweep(AGENTS["a"], TILT, 1, 60_000, record=record_steps, out=tmp_path)
    np.testing.assert_array_equal(storage.read_manifest(tmp_path)["points"][0]["marks"], data.t)
    assert (tmp_path / "experiment.json").stat().st_size < 5000
    record_steps[7] += 1
    with pytest.raises(FileExistsError, match="records other steps"):
        uj.sweep(AGENTS["a"], TILT, 1, 60_000, record=record_steps, out=tmp_path)


@pytest.mark.slow
def test_the_manifest_is_strict_json(tmp_path):
    for _ in range(2):
        data = uj.sweep(uj.UCCRL(), walk(), 1, 5, grid={"agent.max_span": [math.inf]}, out=tmp_path)
    json.loads((tmp_path / "experiment.json").read_bytes(), parse_constant=pytest.fail)
    assert math.isnan(storage.read_manifest(tmp_path)["points"][0]["optimal_gain"])
    assert data.max_span.item() == math.inf


@pytest.fixture(params=[errno.ENOLCK, 524, errno.ENOSYS])
def no_flock(request, monkeypatch):
    def flock(*args):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)


@pytest.mark.slow
def test_without_flock_a_sweep_runs_and_keeps_others_out(no_flock, whole, tmp_path):
    sweep(tmp_path, 18)
    xr.testing.assert_equal(uj.load(tmp_path), whole)
    holder = (
        "import filelock, sys, time;"
        "lease = filelock.SoftFileLease(sys.argv[1], lease_duration=0.5, heartbeat_interval=0.05);"
        "lease.acquire(); print(flush=True); time.sleep(60)"
    )
    command = [sys.executable, "-c", holder, lease := tmp_path / ".lease"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            with (
                pytest.warns(RuntimeWarning, match="waiting up to"),
                pytest.raises(BlockingIOError, match=r"holds .*\.lease"),
            ):
                sweep(tmp_path, 18)
        finally:
            process.kill()
    # As if it had died on another machine, where its process cannot be looked for.
    lease.write_text(lease.read_text().replace(os.uname().nodename, "elsewhere"))
    assert sweep(tmp_path, 18)[1] == 0


def test_results_load_while_the_file_cannot_be_locked(whole, tmp_path):
    """HDF5 calls `flock` itself. Here that fails because another has the lock."""
    fcntl = pytest.importorskip("fcntl")
    sweep(tmp_path, 18)
    with (tmp_path / "results.nc").open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        xr.testing.assert_equal(uj.load(tmp_path), whole)
