import numpy as np
import pytest
import xarray as xr

import uccrl_jax as uj
from tests.synthetic import never_run, results, without_setting

SCALES = [0.1, 0.3, 1.0]


def noisy(means, seeds=8):
    return np.array(means)[..., None] + np.random.default_rng(0).random((*np.shape(means), seeds))


def test_equal_settings_give_an_unbiased_report():
    # Each of the learners is a trial of its own.
    finals = np.random.default_rng(0).normal(size=(150, 8, 8))
    data = results(finals, agent=list(map(str, range(150))), scale=np.arange(8.0))
    table = uj.report(uj.tune(data))
    error = 0.5 / np.sqrt(len(table))
    assert abs(table["mean"].mean()) < 3 * error
    assert ((table.low < 0) & (table.high > 0)).mean() > 0.9
    assert finals.mean(axis=-1).min(axis=-1).mean() < -9 * error  # the best on all the seeds


@pytest.mark.parametrize("of", ["regret", "reward"])
def test_each_environment_and_length_gets_the_best_setting_on_the_tuning_seeds(of):
    finals = np.random.default_rng(0).random((2, 3, 3, 2, 7))
    data = results(finals, env=["x", "y"], agent=["a", "b", "c"], scale=SCALES, steps=[10, 20])
    tuned = uj.tune(data, of, seeds=[6, 1, 2])
    best = finals[..., [1, 2, 6]].mean(axis=-1).argmin(axis=2)
    expected = np.take_along_axis(finals, best[:, :, None, :, None], 2)[:, :, 0][..., [0, 3, 4, 5]]
    assert tuned.regret.dims == ("env", "agent", "steps", "seed", "step")
    np.testing.assert_array_equal(tuned.regret[..., -1], expected)
    np.testing.assert_array_equal(tuned.scale, np.take(SCALES, best))
    assert uj.report(tuned).setting.tolist() == [f"scale={SCALES[i]}" for i in best.flat]


def test_one_setting_for_all_does_not_depend_on_units():
    # The middle setting is second everywhere, and the others are first in one and last in two.
    means = [[[0, 2, 4, 3]], [[4, 2, 0, 3]], [[4, 2, 5, 0]]]
    for unit in (1, 1e6):
        finals = noisy(means) * np.array([unit, 1, 1])[:, None, None, None]
        data = results(finals, env=["x", "y", "z"], agent=["a"], scale=[1, 2, 3, 4])
        assert uj.tune(data).scale.values.ravel().tolist() == [1, 3, 4]
        assert uj.tune(data, per_env=False).setting.values.ravel().tolist() == ["scale=2"] * 3


def test_learners_own_grids_beside_a_shared_one():
    labels = ["kd (cells=4)", "kd (cells=8)", "uniform"]
    data = results(noisy([[5, 4, 6], [7, 8, 2], [9, 9, 9]]), agent=labels, scale=SCALES)
    data = without_setting(data, "uniform", "scale").assign_coords(
        family=("agent", ["kd", "kd", "uniform"]), setting=("agent", ["cells=4", "cells=8", ""])
    )
    table = uj.report(data)
    assert table["agent.scale"].tolist() == [*SCALES, *SCALES, None]
    assert "setting" not in table

    tuned = uj.tune(data)
    assert uj.report(tuned)[["agent", "setting", "seeds"]].values.tolist() == [
        ["kd", "cells=8, scale=1.0", 4],
        ["uniform", "", 4],
    ]
    assert uj.compare(tuned, "kd", "uniform").difference.item() == pytest.approx(-7, abs=1)
    assert uj.rank(tuned).overall.agent.tolist() == ["kd", "uniform"]
    texts = uj.plot(tuned).get_legend().get_texts()
    assert [text.get_text() for text in texts] == ["kd (cells=8, scale=1.0)", "uniform"]


def test_a_setting_that_changes_nothing_keeps_its_rows():
    data = results(np.ones((1, 3, 4)), agent=["a"], scale=SCALES)
    assert uj.report(data)["agent.scale"].tolist() == SCALES


@pytest.mark.parametrize("per_env", [True, False])
def test_a_setting_does_not_win_by_failing(per_env):
    finals = noisy([[[0, 5, 9]]] * 2)
    finals[:, 0, 0, 1] = np.nan
    data = results(finals, env=["x", "y"], agent=["a"], scale=SCALES)
    with pytest.warns(RuntimeWarning, match="tuning runs of a failed"):
        assert (uj.tune(data, per_env=per_env).scale == 0.3).all()


def test_fresh_seeds_have_no_say_even_if_they_fail():
    finals = noisy([[0, 5, 9]])
    finals[0, 0, 4:] = [np.nan, 99, 99, 99]
    with pytest.warns(RuntimeWarning, match="failed seeds are left out"):
        row = uj.report(uj.tune(results(finals, agent=["a"], scale=SCALES))).iloc[0]
    assert (row.setting, row.failed, row["mean"]) == ("scale=0.1", 1, 99)


def test_runs_that_were_never_made():
    data = results(noisy([[0, 5, 9]] * 2, seeds=16), agent=["a", "b"], scale=SCALES)
    is_a, is_first = data.agent == "a", data["agent.scale"] == 0.1
    data = never_run(data, is_a & (is_first | (data.seed >= 8)))
    assert uj.report(data)[["seeds", "failed"]].values.tolist() == [[8, 0]] * 2 + [[16, 0]] * 3
    with pytest.warns(RuntimeWarning, match="tuning runs of a failed or were never run"):
        uj.tune(data, seeds=[0, 8])
    table = uj.report(uj.tune(data))
    assert table[["setting", "seeds"]].values.tolist() == [["scale=0.3", 4], ["scale=0.1", 12]]


def test_bad_input():
    data = results(noisy([[0, 5, 9]]), agent=["a"], scale=SCALES)
    xr.testing.assert_equal(uj.tune(data.sel(agent="a"), seeds=4).regret, uj.tune(data).regret)
    for given, options, message in [
        (uj.tune(data), {}, "nothing to tune"),
        (data.isel(seed=0), {}, "2 or more seeds"),
        (data, {"seeds": 8}, "from 1 to 7"),
        (data, {"seeds": range(8)}, "none is left"),
        (data, {"seeds": [11]}, "has 11, which the sweep lacks"),
        (data.assign(regret=data.regret * np.nan), {}, "regret is unknown"),
    ]:
        with pytest.raises(ValueError, match=message):
            uj.tune(given, **options)
