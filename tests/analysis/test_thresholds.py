import numpy as np
import pytest

import uccrl_jax as uj
from tests.synthetic import STEPS, never_run, results


def reaching(places):
    """Learners whose best return is 1 from some record on, and 0 before it. NaN is a failed run."""
    data = results(places, agent=["quick", "slow"])
    best = data.regret.copy(data=np.arange(len(STEPS)) >= np.array(places)[..., None])
    best = best.astype(float).where(data.ok)
    return data.assign(best_return=best, finished_episodes=(20 + 0 * best).fillna(-1))


def test_seeds_that_never_reach_it_count_as_the_slowest():
    data = reaching([[0, 1, 1, 1, 2, 2, 3, 4, 9, np.nan], [0, 0, 0, 0, 0, 9, 9, 9, 9, 9]])
    steps = uj.first_reached(data, 1).sel(agent="quick")
    assert steps.values.tolist() == [*STEPS[[0, 1, 1, 1, 2, 2, 3, 4]], np.inf, np.inf]
    table = uj.steps_to_reach(data, 1).set_index("agent")
    # Of ten values, the 2nd and the 9th hold the median with a chance of 1 − 22/1024.
    assert table.loc["quick"].tolist() == [10, 1, 8, STEPS[2], STEPS[1], np.inf]
    assert table.loc["slow"].tolist() == [10, 0, 5, np.inf, STEPS[0], np.inf]
    assert "∞" in uj.to_markdown(table)


def test_runs_that_were_never_made_are_left_out():
    data = reaching([[0, 1, 2, 9], [9, 9, 9, 9]])
    data["finished_episodes"] = data.finished_episodes.where(data.seed < 3, -1)
    row = uj.steps_to_reach(never_run(data, data.seed == 3), 0.5).iloc[0]
    assert (row.seeds, row["median"]) == (3, STEPS[1])
    assert np.isnan(row.low)


def test_environments_go_side_by_side_however_many_seeds_reached_it():
    data = reaching([[0, 0, 0], [0, 0, 9]]).rename(agent="env").expand_dims(agent=["a"])
    head, _, row = uj.to_markdown(uj.steps_to_reach(data, 1), across="env").splitlines()
    cells = dict(zip(head.split(" | "), row.split(" | "), strict=True))
    assert (cells["quick: reached"], cells["slow: reached"]) == ("3", "2")


def test_more_return_is_better():
    data = reaching([[0] * 4, [9] * 4])
    assert uj.rank(data, "best_return", reference=(0, 2)).overall.iqm.tolist() == [0.5, 0]


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="has no returns"):
        uj.steps_to_reach(results([[1, 2]], agent=["a"]), 1)
    with pytest.raises(ValueError, match="threshold"):
        uj.steps_to_reach(reaching([[0], [0]]), np.nan)
