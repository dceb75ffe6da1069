"""A folder that grows equals one that was run in one go, and loses nothing on the way."""

import functools
import itertools
import shutil

import jax
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import uccrl_jax as uj
from tests.helpers import DATA, walk
from tests.released import unpack
from tests.sweeps.test_folders import contents
from uccrl_jax.cli import reporting
from uccrl_jax.sweeps import workers
from uccrl_jax.sweeps.store import growth, layout, storage
from uccrl_jax.sweeps.sweep import describe_failures, prepare

STEPS = 3000
AGENTS = {x: uj.UCCRL(cells=2, scale=s) for x, s in {"a": 1, "b": 0.5, "c": 0.25}.items()}
ENVS = {"x": uj.envs.CosineTilt(), "y": uj.envs.CosineTilt(theta=0.5)}


def arguments(agents="a", env=ENVS["x"], **options):
    """Letters stand for learners and environments."""
    agents = {x: AGENTS[x] for x in agents} if isinstance(agents, str) else agents
    env = {x: ENVS[x] for x in env} if isinstance(env, str) else env
    length = {} if "steps" in options.get("grid", {}) else {"steps": STEPS}
    return {"agents": agents, "env": env, "record": 5} | length | options


def sweep(out, *args, seeds=2, **options):
    """Returns the Dataset, and how many runs of `STEPS` steps it took."""
    work = [0]
    options.setdefault("progress", lambda done, total: work.append(done))
    return uj.sweep(**arguments(*args, **options), seeds=seeds, out=out), work[-1] / STEPS


def assert_same(a, b):
    xr.testing.assert_identical(a.drop_attrs(), b.drop_attrs())
    assert {name: x.dtype.kind for name, x in a.variables.items()} == {
        name: x.dtype.kind for name, x in b.variables.items()
    }


def load_with_gaps(folder, count):
    with pytest.warns(RuntimeWarning, match=f"^{count} of .* runs are missing, the first at "):
        return uj.load(folder)


@pytest.fixture(scope="module")
def whole():
    return sweep(None, "abc", "xy", seeds=4)[0]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    sweep(folder := tmp_path_factory.mktemp("first"))
    return folder


@pytest.fixture
def folder(first, tmp_path):
    """It has two seeds of the learner "a", on one environment with no label."""
    return shutil.copytree(first, tmp_path / "folder")


def test_each_kind_of_growth_runs_only_what_is_new(folder):
    deltas, lengths = {"agent.delta": [0.1, 0.05]}, {"steps": [3, STEPS]}
    for options, runs in [
        ({"agents": "ba"}, 2),
        ({"agents": "ab", "env": "yx"}, 4),
        ({"agents": "ab", "env": "xy", "grid": deltas}, 8),
        ({"agents": "ab", "env": "xy", "grid": lengths | deltas}, 16 * 3 / STEPS),
    ]:
        data, work = sweep(folder, **options)
        assert work == runs
        assert_same(uj.load(folder), data)
    assert_same(data, sweep(None, **options)[0])
    # The very first call still finds its point, and leaves the others.
    again, work = sweep(folder)
    assert (work, again.reward.dims) == (0, ("agent", "seed", "step"))
    assert_same(uj.load(folder), data)


def test_a_call_returns_what_it_asks_for_and_load_all_there_is(whole, folder):
    data, work = sweep(folder, "b")
    assert (work, data.agent.values.tolist()) == (2, ["b"])
    assert_same(uj.load(folder), whole.sel(env="x", agent=["a", "b"], seed=[0, 1], drop=True))

    data, work = sweep(folder, "ca", "xy", seeds=1)
    assert work == 3
    assert_same(data, whole.sel(agent=["c", "a"], seed=[0]))
    stored = load_with_gaps(folder, 5)
    assert stored.missing.sum("seed").values.tolist() == [[0, 0, 1], [1, 2, 1]]
    expected = whole.sel(seed=[0, 1])
    xr.testing.assert_equal(stored.reward, expected.reward.where(~stored.missing))
    xr.testing.assert_equal(stored.ok, ~stored.missing)
    xr.testing.assert_equal(stored.regret_error, expected.regret_error)
    assert uj.report(stored).seeds.tolist() == [2, 2, 1, 1, 1]
    assert describe_failures(stored).splitlines() == [
        "5 of 12 runs are missing, the first at env 'x', agent 'c', seed 1"
    ]

    shutil.rmtree(folder / "parts")  # results.nc restores its runs, and not its gaps
    assert sweep(folder, "abc", "xy")[1] == 5
    assert_same(uj.load(folder), expected)


def test_the_summary_tells_missing_runs_from_failed_ones(folder, capsys):
    sweep(folder, "b", seeds=1)
    reporting.show_summary(load_with_gaps(folder, 1))
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["agent", "missing", "Mean"] in [row[:3] for row in rows]  # and no column `failed`
    assert ["b", "1"] in [row[:2] for row in rows]


def test_growth_that_stops_midway(whole, folder, monkeypatch):
    def stop(done, total):
        if done > 2 * STEPS:
            raise InterruptedError

    monkeypatch.setattr(workers, "devices", lambda: jax.devices()[:1])
    monkeypatch.setattr("uccrl_jax.sweeps.batches.CHUNK_SECONDS", 0)
    monkeypatch.setattr("uccrl_jax.sweeps.batches.OVERHEADS_A_CHUNK", 0)
    expected, old_parts = whole.sel(seed=[0, 1]), list(folder.glob("parts/*"))
    with pytest.raises(InterruptedError):
        sweep(folder, "abc", "xy", progress=stop)
    for path in old_parts:  # the old results.nc still has them
        path.unlink()
    before = contents(folder)
    assert_same(uj.load(folder), expected.sel(env=["x"], agent=["a", "b"]))
    assert contents(folder) == before
    assert 0 < sweep(folder, "abc", "xy")[1] < 8
    assert_same(uj.load(folder), expected)


def test_shards_grow_a_folder_that_was_run_whole(whole, folder):
    assert [sweep(folder, "ab", "xy", seeds=4, shard=(i, 2))[1] for i in (1, 2)] == [7, 7]
    assert_same(uj.merge(folder), whole.sel(agent=["a", "b"]))
    assert sweep(folder, "abc", "xy", seeds=4, shard=(1, 2))[1] == 4
    with pytest.raises(ValueError, match="last run with other seeds, other points"):
        uj.merge(folder)
    assert sweep(folder, "abc", "xy", seeds=4, shard=(2, 2))[1] == 4
    assert sweep(folder, "abc", "xy", seeds=4)[1] == 0  # although they are not merged yet
    assert_same(uj.merge(folder), whole)


def test_a_learners_own_grid_takes_over_its_label(folder):
    grid = {"agent.a.scale": [1, 0.5]}
    data, work = sweep(folder, grid=grid)
    assert (work, data.agent.values.tolist()) == (2, ["a (scale=1)", "a (scale=0.5)"])
    assert_same(uj.load(folder), data)
    sweep(folder, "c")
    stored = uj.merge(folder, folder.with_name("copy"))
    assert stored.family.values.tolist() == ["a", "a", "c"]
    assert stored.setting.values.tolist() == ["scale=1", "scale=0.5", ""]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agents": {"b": AGENTS["a"], "a": AGENTS["b"]}}, "at agent 'a', it has scale = 1.0, not"),
        ({"agents": "b", "env": ENVS["y"]}, r"at agent 'a', it has environment = .*theta=0\.9"),
        ({"agents": "b", "steps": 3}, "it has steps = 3000, not 3"),
        ({"agents": "b", "record": 4}, "it records other steps"),
        ({"agents": {"a": AGENTS["b"]}, "env": "xy"}, "at agent 'a', it has scale = 1.0, not 0.5"),
        ({"grid": {"agent.delta": [0.1]}}, r"dimension agent.delta, .* agent 'a' is none of \[0.1"),
        ({"env": "y"}, r"dimension env, and the point at agent 'a' is none of \['y'\]"),
        ({"agents": {"a": AGENTS["b"]}, "grid": {"agent.a.delta": [0.1]}}, "scale = 1.0, not 0.5"),
        ({"agents": "b", "shard": (1, 2), "steps": 3}, "it has steps = 3000"),
    ],
)
def test_a_label_keeps_its_meaning(folder, change, message):
    before = contents(folder)
    with pytest.raises(FileExistsError, match=message):
        sweep(folder, **change)
    assert contents(folder) == before


def test_a_folder_does_not_grow_past_the_limit_of_size(folder, monkeypatch):
    monkeypatch.setattr("uccrl_jax.sweeps.store.manifest.MAX_VALUES", 2 * 2 * 5)
    before = contents(folder)
    with pytest.raises(ValueError, match="2 points × 3 seeds"):
        sweep(folder, "b", seeds=[2])
    assert contents(folder) == before


def test_an_edited_environment_is_noticed_under_another_learner():
    def paying(pay):
        return walk(step=lambda z, s, a: (s, pay))

    old, same, edited = (
        prepare({label: uj.Uniform()}, paying(pay), steps)[0]
        for label, pay, steps in [("a", 0.5, 10), ("b", 0.5, 10), ("b", 0.25, 10)]
    )
    old["points"][0]["key"] = "of another learner"
    assert growth.grown(old, same)["axes"] == {"agent": ["a", "b"]}
    with pytest.raises(growth.ConflictError, match="of the environment differs"):
        growth.grown(old, edited)
    del old["points"][0]["env_key"]
    with pytest.raises(growth.ConflictError, match="format 1 can compare"):
        growth.grown(old, same)


def test_whole_sweeps_merge(whole, first, tmp_path):
    sweep(tmp_path / "learners", "cb")
    sweep(tmp_path / "envs", "abc", "xy", seeds=[2, 3])
    sweep(tmp_path / "rest", "abc", "y")
    folders = [first, *(tmp_path / name for name in ("learners", "envs", "rest"))]
    before = [contents(x) for x in folders]
    with pytest.warns(RuntimeWarning, match="6 of 24 runs are missing"):
        uj.merge(folders[:3], tmp_path / "all")
    for _ in range(2):
        assert_same(uj.merge(folders, tmp_path / "all").sortby("agent"), whole)
    assert [contents(x) for x in folders] == before
    assert sweep(tmp_path / "all", "abc", "xy", seeds=4)[1] == 0


def test_merge_refuses_conflicts(first, folder, tmp_path):
    sweep(tmp_path / "other", {"a": AGENTS["b"]})
    with pytest.raises(ValueError, match=r"other: at agent 'a', it has scale = 1.0, not 0.5"):
        uj.merge([first, tmp_path / "other"], tmp_path / "new")
    (tmp_path / "other" / "results.nc").unlink()
    with pytest.raises(ValueError, match="has not finished"):
        uj.merge([first, tmp_path / "other"], tmp_path / "new")

    path, part = next(storage.read_parts(folder / "parts", "values"))
    part.values["reward"][-1] += 1
    storage.write_part(path.parent, part, path.name)
    with pytest.raises(ValueError, match=f"different results at agent 'a', seed {part.seeds[-1]}"):
        uj.merge([first, folder], tmp_path / "new")
    assert not (tmp_path / "new").exists()
    part.about["provenance"]["device"] = "another"
    storage.write_part(path.parent, part, path.name)
    with pytest.warns(RuntimeWarning, match="those of the first are kept"):
        assert_same(uj.merge([first, folder], tmp_path / "new"), uj.load(first))


def test_environments_with_no_label_merge_under_their_names(tmp_path):
    unpack(tmp_path)
    folders = [tmp_path / "uccrl-kd", tmp_path / "psrl"]
    with pytest.warns(RuntimeWarning, match="4 of 8 runs are missing"):
        data = uj.merge(folders, tmp_path / "both")
    for folder, env in zip(folders, ["cosine-tilt", "vortex"], strict=True):
        np.testing.assert_array_equal(
            data.regret.sel(env=env, agent=folder.name), uj.load(folder).regret[0]
        )


def test_format_1_grows_from_its_results_alone(tmp_path):
    def stop(done, total):
        raise InterruptedError

    folder = shutil.copytree(DATA / "sweep_v1", tmp_path / "copy")
    old, options = uj.load(folder), {"steps": 300_000, "record": 4}
    new = {"bold": uj.UCCRL(cells=4, scale=0.5)}
    with pytest.raises(InterruptedError):
        sweep(folder, new, **options, progress=stop)
    shutil.rmtree(folder / "parts")
    xr.testing.assert_identical(uj.load(folder), old)
    data, work = sweep(folder, new | {"uccrl": uj.UCCRL(cells=4)}, "x", **options)
    assert 0 < work * STEPS <= 2 * 300_000
    np.testing.assert_array_equal(data.regret[0, 1], old.regret[0])
    assert_same(uj.load(folder), data)


AXES = {"env": ["x", "y"], "agent": ["a", "b", "c"], "agent.delta": [0.05, 0.1]}
CALLS = st.tuples(
    *(st.lists(st.sampled_from(labels), min_size=1, unique=True) for labels in AXES.values())
).map(lambda labels: dict(zip(AXES, labels, strict=True)))


@pytest.fixture(scope="module")
def every():
    return prepare(**arguments("abc", "xy", grid={"agent.delta": AXES["agent.delta"]}))[0]


@given(st.lists(CALLS, min_size=2, max_size=4))
def test_any_calls_leave_just_their_points_at_their_labels(every, calls):
    manifests = (layout.laid_out(every, axes, layout.located(every)) for axes in calls)
    whole = functools.reduce(growth.grown, manifests)
    asked = {at for axes in calls for at in itertools.product(*axes.values())}
    points = dict(zip(itertools.product(*AXES.values()), every["points"], strict=True))
    places = list(itertools.product(*whole["axes"].values()))
    assert asked <= set(places)
    assert [point["key"] for point in layout.filled(whole)] == [
        points[at]["key"] if at in asked else layout.HOLE for at in places
    ]
