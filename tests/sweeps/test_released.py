"""Folders that the first release wrote open whole, and go on as they would have."""

import dataclasses

import jax
import pytest
import xarray as xr

import uccrl_jax as uj
from tests.released import RECORD, SEEDS, STEPS, experiments, unpack
from uccrl_jax.agents import BY_NAME
from uccrl_jax.engine.returns import Returns

EXPERIMENTS = experiments()
REVISED = ["uccrl-kd", "kernel-ucrl"]  # no setting gives their old numbers


@pytest.fixture
def folders(tmp_path):
    unpack(tmp_path)
    return tmp_path


def test_every_learner_of_that_release_has_one():
    newer = {"optimistic-q", "sarsa", "uniform", "fixed-policy", "opt-ql", "ada-ql", "ada-mb"}
    assert set(BY_NAME) - set(EXPERIMENTS) == newer | {"local-ucrl"}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_results_load_unchanged(folders, name):
    stored = xr.load_dataset(folders / name / "results.nc", engine="h5netcdf")
    assert stored.attrs.pop("format_version") == 1
    xr.testing.assert_identical(loaded := uj.load(folders / name), stored)
    assert uj.report(loaded).seeds.item() == 2


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name not in REVISED])
@pytest.mark.slow
def test_the_checkpoint_goes_on_and_deleted_parts_come_back(folders, name):
    agent, env, options = EXPERIMENTS[name]
    finished, work = uj.load(folders / f"{name}-finished.nc"), []
    if name == "own-functions" and jax.__version__ != finished.jax_version:
        pytest.skip("another version of JAX traces functions otherwise")
    if name == "kernel-ucbvi":
        agent = dataclasses.replace(agent, growth=0)  # as that release planned
    for part in folders.glob(f"{name}/parts/*"):
        part.unlink()
    options = options | {"out": folders / name, "progress": lambda done, total: work.append(done)}
    data = uj.sweep(agent, env, SEEDS, STEPS, record=RECORD, **options)
    assert 0 < work[-1] < STEPS / 2
    # The stored error of regret now counts rounding too.
    assert (abs(data.regret_error - finished.regret_error) < 1e-7 * data.t).all()
    assert ("is_error_estimated" in data) == (env.spec.horizon is not None)  # marked since
    if env.spec.horizon is not None:  # that release kept no returns, so they are unknown
        assert (data.finished_episodes == -1).all()
        assert data.total_return.isnull().all()
    data = data.drop_vars(["is_error_estimated", *Returns._fields], errors="ignore")
    data, finished = (x.drop_vars("regret_error") for x in (data, finished))
    if isinstance(agent, uj.KernelUCBVI):  # a setting since, which notes show unless it is implied
        assert data.growth == 0
        assert data.notes.item() == finished.notes.item() + ", growth 0" * (name != "kerns")
        data = data.drop_vars("growth").assign(notes=finished.notes)
    for curve in ("reward", "regret", "pseudo_regret", "episodes"):
        xr.testing.assert_equal(data[curve][:, :2], finished[curve][:, :2])
    if name == "psrl":  # its draws magnify another CPU's rounding, after the checkpoint
        assert data.reward[0, 2, -1] == pytest.approx(finished.reward[0, 2, -1].item(), rel=0.05)
        data, finished = (x.sel(step=slice(STEPS // 2)) for x in (data, finished))
    xr.testing.assert_allclose(data, finished, rtol=1e-5)


@pytest.mark.parametrize("name", [*REVISED, "kernel-ucbvi"])
def test_a_learner_whose_numbers_changed_loads_but_takes_no_more(folders, name):
    agent, env, _ = EXPERIMENTS[name]
    reason = f"{type(agent).__name__} have changed, from revision 1 to 2"
    with pytest.raises(FileExistsError, match=reason):
        uj.sweep(agent, env, SEEDS, STEPS, record=RECORD, out=folders / name)
    assert uj.load(folders / name).sizes["seed"] == 2
