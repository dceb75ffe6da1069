import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import uccrl_jax as uj
from tests.helpers import compilations, riverswim, walk
from uccrl_jax.experiments import batches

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
    assert data.cells.values.tolist() == [9, 8]
    assert data.delta.values.tolist() == [0.05, 0.05]
    assert data.kernel.values.tolist() == ["epanechnikov(4)", ""]
    assert data.told_span.all()
    assert data.ok.all()


def test_equals_run_and_can_be_resumed(data):
    for seed in SEEDS:
        one = data.sel(agent="uccrl", seed=seed)
        result = uj.run(AGENTS[1], TILT, jax.random.key(seed), 3000, schedule="blocks")
        for name in batches.CURVES:
            np.testing.assert_array_equal(one[name], getattr(result, name))
    more = [uj.resume(s, TILT, 3000, schedule="blocks") for s in (one.state.item(), result.state)]
    np.testing.assert_array_equal(more[0].regret, more[1].regret)


def test_load_gives_the_same_dataset(data, folder):
    xr.testing.assert_identical(uj.load(folder), data.drop_vars("state"))
    assert [file.name for file in folder.iterdir()] == ["results.nc"]


def test_other_seeds_and_leaves_do_not_compile(data):
    with compilations() as seen:
        uj.sweep(uj.UCCRL(scale=0.5), uj.envs.CosineTilt(theta=0.2), 7, 3000)
    assert not seen


@pytest.mark.parametrize("budget", [("blocks", 1, 700), ("lanes", 10**4, 1500)])
def test_batches_and_chunks_change_nothing(data, monkeypatch, budget):
    monkeypatch.setattr(batches, "_CPU", batches._Budget(*budget))
    seen = []
    small = uj.sweep(AGENTS[1], TILT, SEEDS, 3000, progress=lambda *done: seen.append(done))
    xr.testing.assert_equal(small.regret.isel(agent=0), data.regret.isel(agent=1))
    assert len(seen) > 3
    assert seen[-1] == (9000, 9000)


def test_results_are_never_overwritten(data, folder):
    before = (folder / "results.nc").read_bytes()
    with pytest.raises(FileExistsError, match="already holds results"):
        uj.sweep(uj.UCCRL(), TILT, 2, 10, out=folder)
    assert (folder / "results.nc").read_bytes() == before


def test_failed_seeds_are_saved_then_raised(tmp_path):
    def step(key, state, action):
        return state, jnp.where(jax.random.uniform(key) < 0.005, jnp.nan, 0.5)

    env = walk(step=step, noise=None)
    with pytest.raises(uj.SweepError) as caught:
        uj.sweep(uj.UCCRL(), env, 16, 100, out=tmp_path)
    saved = uj.load(tmp_path).isel(agent=0)
    first = saved.isel(seed=int(np.argmin(saved.ok.values)))
    assert f"seed {int(first.seed)}, step {int(first.failed_at)}: the reward" in str(caught.value)
    assert 0 < saved.ok.sum() < 16
    np.testing.assert_array_equal(saved.reward[:, -1], np.where(saved.ok, 50, np.nan))
    kept = uj.sweep(uj.UCCRL(), env, 16, 100, on_failure="keep")
    xr.testing.assert_equal(kept, caught.value.data)
    label = uj.plot(kept).get_legend().get_texts()[0].get_text()
    assert f"{int((~saved.ok).sum())} failed seeds" in label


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
        ({"steps": 0}, "steps"),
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
