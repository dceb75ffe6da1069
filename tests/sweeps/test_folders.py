"""Nothing is lost: checkpoints, locks, fingerprints, shards and the stored format."""

import errno
import functools
import os
import shutil
import signal
import time
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import uccrl_jax as uj
from tests.helpers import walk
from uccrl_jax.sweeps import batches, points, workers
from uccrl_jax.sweeps.programs import Programs
from uccrl_jax.sweeps.store import identity, storage
from uccrl_jax.sweeps.store.differences import difference
from uccrl_jax.sweeps.store.table import Part
from uccrl_jax.sweeps.sweep import prepare

TILT, AGENT, SEEDS, STEPS = uj.envs.CosineTilt(), uj.UCCRL(cells=4), 5, 300_000
VERSION_1 = Path(__file__).parents[1] / "data" / "sweep_v1"


def sweep(out, seeds=SEEDS, **options):
    """Returns the Dataset, and the seed-steps that it took."""
    work = [0]
    options.setdefault("progress", lambda done, total: work.append(done))
    return uj.sweep(AGENT, TILT, seeds, STEPS, out=out, **options), work[-1]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def whole():
    return sweep(None)[0]


@pytest.fixture
def interrupt(monkeypatch):
    """Start a sweep, and signal it once some seeds are finished and another is under way."""
    monkeypatch.setattr(batches, "CHUNK_SECONDS", 0)
    monkeypatch.setattr(batches, "OVERHEADS_A_CHUNK", 0)
    monkeypatch.setattr(batches, "LEAST_CHUNK", 20_000)
    monkeypatch.setattr(workers, "devices", lambda: jax.devices()[:1])

    def start(out, number=signal.SIGINT):
        def progress(done, total):
            if done > 2.5 * STEPS:
                os.kill(os.getpid(), number)
                time.sleep(0.2)  # for the main thread to notice

        with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit):
            sweep(out, progress=progress)

    return start


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_same_call_goes_on(whole, interrupt, tmp_path, number):
    interrupt(tmp_path, number)
    with pytest.raises(FileNotFoundError, match="has not finished"):
        uj.load(tmp_path)
    data, work = sweep(tmp_path)
    xr.testing.assert_equal(data, whole)
    assert 0 < work < 2.5 * STEPS
    assert not list(tmp_path.glob("checkpoints/*"))


def test_a_signal_does_not_cut_the_last_save_short():
    def finish():
        signal.raise_signal(signal.SIGINT)
        saved.append(True)

    saved = []
    with pytest.raises(KeyboardInterrupt):
        workers.run_all([], None, [None], finish)
    assert saved


def test_a_failed_seed_ends_at_once_and_sets_no_pace():
    """Or the next seed would run in one chunk, with no checkpoint and deaf to signals."""
    [recipe], pace = prepare(AGENT, TILT, STEPS)[1].values(), {}
    batch = batches.Batch(Programs(recipe, jax.devices()[0], is_fresh=True), np.uint32([0]), None)
    status = jax.device_put(np.full_like(batch.state.status, uj.Status.BAD_STATE), jax.devices()[0])
    batch.state = batch.state._replace(status=status)
    assert list(batch.chunks(pace)) == [STEPS]
    assert not pace[recipe.key].steps
    assert np.isnan(batch.values["regret"]).all()


def test_a_truncated_file_costs_only_its_own_seeds(whole, interrupt, tmp_path):
    interrupt(tmp_path)
    path = next(tmp_path.glob("checkpoints/*.npz"))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.warns(RuntimeWarning, match="is damaged"):
        data, work = sweep(tmp_path)
    xr.testing.assert_equal(data, whole)
    assert work < 3.5 * STEPS


@pytest.mark.filterwarnings("ignore:.*is damaged")
def test_a_changed_byte_is_noticed_or_harmless(tmp_path):
    part = Part("key", np.uint32([1]), {"a": np.ones(1), "b": np.ones(1)}, {}, {})
    path = storage.write_part(tmp_path, part)
    saved = path.read_bytes()
    for index in range(saved.index(b"PK\1\2"), len(saved)):  # the list that has no checksum
        path.write_bytes(saved[:index] + bytes([saved[index] ^ 0x41]) + saved[index + 1 :])
        for _, found in storage.read_parts(tmp_path, "values"):
            np.testing.assert_equal(found, part)


def test_files_that_are_not_this_sweeps(tmp_path):
    (tmp_path / "thesis.unfinished").touch()
    sweep(tmp_path, 1, keep_state=True)
    assert (tmp_path / "thesis.unfinished").exists()

    [(path, part)] = storage.read_parts(tmp_path / "parts", "values", "state")
    part.state.popitem()  # as if another version had saved it
    storage.write_part(path.parent, part, path.name)
    assert sweep(tmp_path, 1, keep_state=True)[0].state.item().t == STEPS

    storage.write_part(path.parent, part._replace(key="other"))
    with pytest.raises(ValueError, match="from another experiment"):
        sweep(tmp_path, 1)
    for text in ("{", "[]", '{"format_version": 1}', '{"format_version": "one"}'):
        (tmp_path / "experiment.json").write_text(text)
        with pytest.raises(ValueError, match="is damaged"):
            sweep(tmp_path, 1)


def test_a_full_disk_loses_nothing_that_was_saved(whole, tmp_path, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    sweep(tmp_path, 2)
    before = contents(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full)
        with pytest.raises(
            OSError, match=r"No space left on device\. What was saved before is safe"
        ):
            sweep(tmp_path)
    assert contents(tmp_path) == before
    xr.testing.assert_equal(sweep(tmp_path)[0], whole)


def test_seeds_can_be_added_and_none_is_dropped(whole, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "devices", lambda: jax.devices()[:1] * 3)
    sweep(tmp_path, [3, 1])
    data, work = sweep(tmp_path)
    xr.testing.assert_equal(data, whole)
    assert work == 3 * STEPS
    one, work = sweep(tmp_path, [4])
    assert (work, one.seconds[0]) == (0, pytest.approx(data.seconds[0] / SEEDS))
    xr.testing.assert_equal(uj.load(tmp_path).sortby("seed"), whole)
    assert sweep(tmp_path, [4], keep_state=True)[0].state.item().t == STEPS


def test_another_experiment_or_a_live_writer_is_refused(tmp_path):
    sweep(tmp_path, 1)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"it has scale = 1.0, not 2.0"):
        uj.sweep(uj.UCCRL(cells=4, scale=2), TILT, 1, STEPS, out=tmp_path)
    with pytest.raises(FileExistsError, match="records other steps"):
        sweep(tmp_path, record=7)
    with (
        filelock.FileLock(tmp_path / ".lock"),
        pytest.raises(BlockingIOError, match="another process"),
    ):
        sweep(tmp_path)
    assert contents(tmp_path) == before
    (tmp_path / "experiment.json").unlink()
    with pytest.raises(FileExistsError, match=r"it has results\.nc"):
        sweep(tmp_path)


@pytest.mark.parametrize(("name", "refused"), [("max_span", "max_span = "), ("notes", None)])
def test_a_default_that_resolves_otherwise_makes_another_experiment(name, refused):
    old, new = (prepare(uj.UCCRL(), TILT, 1000)[0] for _ in range(2))
    old["points"][0]["optimal_gain"] += 1e-7  # as on another device
    old["points"][0]["settings"][name] *= 2
    found = difference(old, new)
    assert found is None if refused is None else refused in found
    spelled_out = prepare(uj.UCCRL(cells=new["points"][0]["settings"]["cells"]), TILT, 1000)[0]
    assert "spells out a setting" in difference(new, spelled_out)


def test_renaming_a_function_keeps_the_experiment():
    def first(context):
        return 0.1, 0.2

    def second(context):
        return 0.1, 0.2

    old, new = (prepare(uj.UCCRL(radius=f), TILT, 1000)[0] for f in (first, second))
    assert old["points"][0]["settings"] != new["points"][0]["settings"]
    assert difference(old, new) is None


@pytest.mark.filterwarnings("ignore:.*regret is NaN")
def test_fingerprints_follow_what_functions_compute():
    def key(agent=AGENT, env=TILT):
        return identity.fingerprint(points.Point(agent, env, np.array([10])), False, "").key

    def first(z, s, a):
        return s, jnp.where(s[0] > 0.999, 0.5, 0.0)

    def renamed(noise, state, action):
        return state, jnp.where(state[0] > 0.999, 0.5, 0.0)

    def edited(z, s, a):
        return s, jnp.where(s[0] > 0.9999, 0.5, 0.0)

    assert key(env=walk(step=first)) == key(env=walk(step=renamed)) != key(env=walk(step=edited))

    class ByAction(uj.envs.CosineTilt):
        def mean_reward(self, state, action, t=0):
            return jnp.float32(action > 0)

    class ByTime(uj.envs.CosineTilt):
        def mean_reward(self, state, action, t=0):
            return jnp.float32(t > 0)

    assert key(env=ByAction()) != key(env=ByTime())

    def with_table(last):
        table = np.float32([*np.zeros(500), last])
        return uj.UCCRL(radius=lambda context: (0.1, jnp.asarray(table)[context.visits]))

    assert key(with_table(1)) == key(with_table(1)) != key(with_table(2))
    assert key(uj.UCCRLKD(kernel=uj.kernels.biweight(4))) != key(
        uj.UCCRLKD(kernel=uj.kernels.biweight(6))
    )
    assert (
        key(uj.UCCRL(delta=0.05)) == key(uj.UCCRL()) != key(uj.UCCRL(), uj.envs.CosineTilt(b=0.1))
    )


@pytest.mark.slow
def test_shards_merge_to_the_whole(whole, tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    for index in (0, 1):  # shard 0 is shard 3
        sweep(here, shard=(index, 3))
    with pytest.raises(ValueError, match=r"missing: \[2\]"):
        uj.merge(here)
    with pytest.raises(FileExistsError, match="3 shards, not 2"):
        sweep(here, shard=(2, 2))
    sweep(there, shard=(2, 3))
    xr.testing.assert_equal(uj.merge([here, there], tmp_path / "all"), whole)
    assert sweep(tmp_path / "all")[1] == 0
    more = sweep(tmp_path / "all", SEEDS + 1)[0]
    xr.testing.assert_equal(uj.merge([here, there], tmp_path / "all"), more)
    with pytest.raises(ValueError, match="shard 2 appears twice"):
        uj.merge([here, there, there], tmp_path / "again")

    sweep(tmp_path / "other", 6, shard=(2, 3))
    with pytest.raises(ValueError, match=r"cannot be merged.*other seeds"):
        uj.merge([here, tmp_path / "other"], tmp_path / "again")
    other = functools.partial(uj.sweep, uj.UCCRL(cells=4, scale=2), TILT, SEEDS, STEPS)
    before = contents(tmp_path)
    for out, shard in [(here, (2, 3)), (here, None), (tmp_path / "all", (2, 3))]:
        with pytest.raises(FileExistsError, match="scale = 1"):
            other(out=out, shard=shard)
    with pytest.raises(FileExistsError, match="it is a shard"):
        sweep(there / "shard-2-of-3")
    assert contents(tmp_path) == before
    other(out=tmp_path / "foreign", shard=(2, 3))
    shutil.move(tmp_path / "foreign" / "shard-2-of-3", here)
    with pytest.raises(ValueError, match=r"cannot be merged.*scale = 2"):
        uj.merge(here)
    shutil.rmtree(there / "shard-2-of-3" / "parts")
    (there / "shard-2-of-3" / "results.nc").unlink()
    with pytest.raises(ValueError, match="has not finished"):
        uj.merge([here / "shard-1-of-3", there, here / "shard-3-of-3"], tmp_path / "again")
    assert not (tmp_path / "again").exists()


def test_format_1_opens_and_its_checkpoint_goes_on(tmp_path):
    """Seeds 0 and 1 are finished, and seed 2 has a checkpoint."""
    old = uj.load(VERSION_1)
    assert (dict(old.sizes), old.cells.item()) == ({"agent": 1, "seed": 2, "step": 4}, 4)
    np.testing.assert_allclose(
        old.reward + old.regret, np.broadcast_to(0.54951884 * old.step, (1, 2, 4)), rtol=1e-6
    )
    data, work = sweep(shutil.copytree(VERSION_1, tmp_path / "copy"), 3, record=4)
    xr.testing.assert_equal(data.reward[:, :2], old.reward)
    assert 0 < work < STEPS
    assert data.reward[0, 2, -1] == pytest.approx(0.54 * STEPS, rel=0.02)


def test_load_says_why_there_are_no_results(tmp_path):
    with pytest.raises(FileNotFoundError, match="no sweep has been run"):
        uj.load(tmp_path)
    (tmp_path / "experiment.json").touch()
    with pytest.raises(FileNotFoundError, match="has not finished"):
        uj.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="no such file or folder"):
        uj.load(tmp_path / "mistyped")
