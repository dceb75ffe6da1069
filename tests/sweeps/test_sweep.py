import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import uccrl_jax as uj
from tests.helpers import compilations, riverswim, walk
from uccrl_jax.sweeps import programs, sizes, workers
from uccrl_jax.sweeps.store import storage

TILT, AGENTS, SEEDS = uj.envs.CosineTilt(), [uj.UCCRLKD(), uj.UCCRL()], [5, 0, 2**32 - 1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("résultats d'hier")


@pytest.fixture(scope="module")
def data(folder):
    return uj.sweep(AGENTS, TILT, SEEDS, 3000, out=folder, keep_state=True)


def test_layout_and_settings(data):
    assert data.regret.dims == ("agent", "seed", "step")
    assert data.agent.values.tolist() == ["uccrl-kd", "uccrl"]
    assert data.cells.values.tolist() == [8, 8]
    assert data.delta.values.tolist() == [0.05, 0.05]
    assert data.kernel.values.tolist() == ["boxes(4)", ""]
    assert data.told_span.all()
    assert data.ok.all()


def test_equals_run_and_can_be_resumed(data):
    for seed in SEEDS:
        one = data.sel(agent="uccrl", seed=seed)
        result = uj.run(AGENTS[1], TILT, jax.random.key(seed), 3000, schedule="blocks")
        for name in programs.CURVES:
            np.testing.assert_array_equal(one[name], getattr(result, name))
    more = [uj.resume(s, TILT, 3000, schedule="blocks") for s in (one.state.item(), result.state)]
    np.testing.assert_array_equal(more[0].regret, more[1].regret)


def test_load_gives_the_same_dataset(data, folder):
    xr.testing.assert_identical(uj.load(folder), data.drop_vars("state"))
    assert {"device", "jax_version", "uccrl_jax_version"} <= data.attrs.keys()


def test_other_seeds_and_leaves_do_not_compile(data):
    with compilations() as seen:
        uj.sweep(uj.UCCRL(scale=0.5), uj.envs.CosineTilt(theta=0.2), 7, 3000)
    assert not seen


@pytest.mark.slow
def test_the_accelerators_batches_give_the_same_results(data, monkeypatch, tmp_path):
    monkeypatch.setattr(sizes, "memory_limit", lambda device: 2**32)
    monkeypatch.setattr(workers, "devices", lambda: jax.devices()[:1])
    seen, options = [], {"out": tmp_path, "schedule": "lanes"}
    uj.sweep(AGENTS[1], TILT, SEEDS, 3000, progress=lambda *done: seen.append(done), **options)
    more = uj.sweep(AGENTS[1], TILT, [*SEEDS, *range(10, 20)], 3000, **options)
    xr.testing.assert_equal(more.regret[0, :3], data.regret[1])
    assert seen[-1] == (9000, 9000)
    # A trial with a few seeds does not hold later batches to its size.
    assert {part.about["batch"] for _, part in storage.read_parts(tmp_path / "parts")} == {3, 13}


@pytest.mark.slow
def test_a_grid_resolves_each_point_and_compiles_once_for_leaves():
    grid = {"env.theta": [0.5, 0.9], "agent.scale": np.array([0.5, 1]), "steps": [100, 3e3]}
    uj.sweep(uj.UCCRL(), TILT, 1, grid={"steps": [100, 3000]})
    with compilations() as seen:
        data = uj.sweep(uj.UCCRL(), TILT, 2, grid=grid)
    assert not seen
    assert data.regret.dims == ("agent", *grid, "seed", "step")
    assert data.t.isel(step=-1).values.tolist() == [100, 3000]
    assert data.cells[0, 0, 0].values.tolist() == [4, 8]
    assert data.optimal_gain.dims == ("env.theta",)
    env = uj.envs.CosineTilt(theta=0.5)
    alone = uj.run(uj.UCCRL(), env, jax.random.key(1), 3000, schedule="blocks")
    point = data.sel(
        {"agent": "uccrl", "env.theta": 0.5, "agent.scale": 1, "steps": 3000, "seed": 1}
    )
    np.testing.assert_array_equal(point.regret, alone.regret)
    assert (point.optimal_gain, np.float32(point.max_span)) == (env.optimal_gain, env.span)


def paying(pay=0.25, risk=0.0):
    """Its settings are leaves, so that its tests share a compilation."""
    table = jnp.float32([pay, risk])

    def step(key, state, action):
        return state, jnp.where(jax.random.uniform(key) < table[1], jnp.nan, table[0])

    return walk(step=step, noise=None)


@pytest.mark.slow
def test_a_function_makes_the_environments_of_a_grid():
    data = uj.sweep(uj.UCCRL(), {"mine": paying}, 1, 100, grid={"env.pay": [0.5]})
    assert data.reward.sel(env="mine", step=100).item() == 50


def test_failed_seeds_are_saved_then_raised(tmp_path):
    env = paying(0.5, risk=0.005)
    with pytest.raises(uj.SweepError) as caught:
        uj.sweep(uj.UCCRL(), env, 16, 100, out=tmp_path)
    saved = uj.load(tmp_path).isel(agent=0)
    first = saved.isel(seed=int(np.argmin(saved.ok.values)))
    assert f"seed {int(first.seed)}, step {int(first.failed_at)}: the reward" in str(caught.value)
    assert 0 < saved.ok.sum() < 16
    with pytest.warns(RuntimeWarning, match="failed seeds are left out"):
        assert uj.report(saved).loc[0, ["failed", "mean"]].tolist() == [(~saved.ok).sum(), 50]
    np.testing.assert_array_equal(saved.reward[:, -1], np.where(saved.ok, 50, np.nan))
    kept = uj.sweep(uj.UCCRL(), env, 16, 100, on_failure="keep")
    xr.testing.assert_equal(kept, caught.value.data)
    label = uj.plot(kept).get_legend().get_texts()[0].get_text()
    assert f"{int((~saved.ok).sum())} failed seeds" in label


@pytest.mark.slow
def test_warns_of_a_planner_that_did_not_converge():
    with pytest.warns(RuntimeWarning, match="ran out of sweeps"):
        data = uj.sweep(uj.UCCRL(max_sweeps=1), riverswim(), 2, 3000)
    assert (data.unconverged > 0).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agents": []}, "agents is empty"),
        ({"agents": [uj.UCCRL(), uj.UCCRL(scale=2)]}, "two labelled 'uccrl'"),
        ({"agents": [uj.UCCRLKD(), uj.UCCRL(cells=(2, 2))]}, "cells"),
        ({"seeds": []}, "number of seeds"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": [1, 1]}, "1 more than once"),
        ({"seeds": [2**32 + 1]}, "a seed"),
        ({"seeds": [-1]}, "a seed"),
        ({"seeds": jax.random.split(jax.random.key(0))}, "a seed"),
        ({"seeds": range(10**12)}, "number of seeds"),
        ({"seeds": 10**6, "steps": 1000, "record": 1000}, "lower seeds or record"),
        ({"seeds": 10**6, "steps": 1000, "record": 1000, "shard": (1, 10**6)}, "lower seeds"),
        ({"steps": 0}, "steps"),
        ({"grid": {"agent.scal": [1]}}, "did you mean 'agent.scale'"),
        ({"grid": {"agent.scale": 1}}, "list of values"),
        ({"grid": {"agent.scale": [1, 1.0]}}, "read the same"),
        ({"grid": {"agent.ucrl.scale": [1]}}, "did you mean 'agent.uccrl.scale'"),
        ({"grid": {"agent.uccrl.scale": [1], "agent.scale": [2]}}, "keep one of them"),
        ({"grid": {f"agent.uccrl.{x}": range(999) for x in ("scale", "cells")}}, "998,001 points"),
        ({"grid": {"steps": {"short": 10}}, "steps": None}, "list of values"),
        ({"progress": "yes"}, "progress must be True or False"),
        ({"grid": {"env.theta": [0.5, 2]}}, "theta"),
        ({"grid": {"steps": [10]}}, "either steps or episodes"),
        ({"shard": (1, 3)}, "number of shards"),
        ({"schedule": "lane"}, "did you mean 'lanes'"),
        ({"on_failure": "ignore"}, "on_failure"),
    ],
)
def test_refuses_before_writing(change, message, tmp_path):
    given = {"agents": uj.UCCRL(), "env": TILT, "seeds": 2, "steps": 10, "out": tmp_path / "new"}
    with pytest.raises(ValueError, match=message):
        uj.sweep(**given | change)
    assert not list(tmp_path.iterdir())


def test_load_refuses(tmp_path):
    with pytest.raises(FileNotFoundError, match="no results"):
        uj.load(tmp_path)
    (tmp_path / "results.nc").write_text("not netCDF")
    with pytest.raises(ValueError, match="damaged"):
        uj.load(tmp_path)
    xr.Dataset(attrs={"format_version": 99}).to_netcdf(tmp_path / "results.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match="upgrade"):
        uj.load(tmp_path)


def test_plot_draws_the_means_and_keeps_labels_as_text(data):
    ax = uj.plot(data.assign_coords(agent=["$x_1^$", "_hidden"]))
    ax.figure.canvas.draw()
    assert len(ax.get_legend().get_texts()) == 2
    np.testing.assert_allclose(ax.lines[1].get_ydata(), data.regret[1].mean("seed"), atol=1e-4)


def test_plot_thins_a_long_record(data):
    long = data.isel(agent=[1], step=np.repeat(np.arange(200), 100)).assign(notes=("agent", [""]))
    ax = uj.plot(long)
    assert (len(x := ax.lines[0].get_xdata()), x[0], x[-1]) == (1000, 1, 3000)
    assert ax.get_legend().get_texts()[0].get_text() == "uccrl"


def test_plot_draws_one_seed_and_has_log_axes_for_any_curves(data):
    one = data.isel(agent=0, seed=0)
    np.testing.assert_array_equal(uj.plot(one).lines[0].get_ydata(), one.regret)
    for odd in (data.assign(ok=~data.ok), data.assign(regret=-abs(data.regret))):
        ax = uj.plot(odd, log=True)
        ax.figure.canvas.draw()
        assert (ax.get_xscale(), ax.get_yscale()) == ("log", "linear")


def test_what_is_not_a_whole_result_is_refused(data, folder):
    for function in (uj.report, uj.exponents, uj.plot):
        with pytest.raises(TypeError, match=r"load\(folder\)"):
            function(folder)
    with pytest.raises(ValueError, match="one step selected"):
        uj.plot(data.isel(step=-1))
    with pytest.raises(ValueError, match="one learner selected"):
        uj.compare(data.sel(agent="uccrl"), "uccrl", "uccrl")
    with pytest.raises(ValueError, match="paths is empty"):
        uj.merge([], folder)


@pytest.mark.slow
def test_a_setting_does_not_replace_a_result_of_its_name():
    class Own(uj.UCCRL, kw_only=True):
        reward: float = 7.0

    data = uj.sweep(Own(cells=2), TILT, 1, 100, record=1)
    assert (data.reward.dims, data.setting_reward.item()) == (("agent", "seed", "step"), 7)
