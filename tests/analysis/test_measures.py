"""The measure that reports, tuning, ranking, plots and the commands use if given none."""

import numpy as np
import pytest

import uccrl_jax as uj
from tests.synthetic import results
from uccrl_jax.analysis.datasets import measure
from uccrl_jax.cli import reporting

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def ending(returns, **coords):
    """A task that ends and pays 1 a step, as CartPole does. A return of NaN means no episode."""
    data = results(np.ones(np.shape(returns)), **coords)
    recent = data.regret * 0 + np.asarray(returns, float)[..., None]
    return data.assign(
        reward=data.reward * 0 + data.t,
        regret=data.regret * np.nan,
        optimal_gain=np.nan,
        recent_return=recent,
        finished_episodes=30 * recent.notnull(),
    )


@pytest.fixture
def pole():
    return ending([[20, 21, 22, 25], [400, 410, 420, 450]], agent=["poor", "good"])


def test_tasks_that_end_are_judged_by_their_returns(pole):
    assert uj.report(pole)["mean"].tolist() == [22, 420]
    assert uj.compare(pole, "good", "poor").difference.item() == 398
    assert uj.rank(pole).overall.agent.tolist() == ["good", "poor"]
    assert uj.plot(pole).lines[1].get_ydata()[-1] == 420
    assert measure(pole.isel(step=-1)) == reporting.usual_measure(pole) == "recent_return"
    assert uj.report(pole, "reward")["mean"].tolist() == [10**6, 10**6]


def test_tuning_chooses_its_measure_on_the_tuning_seeds_alone():
    data = ending([[[20, 20, 20, np.nan], [400, 400, 400, 400]]], agent=["a"], scale=[1, 2])
    assert uj.tune(data).setting.item() == "scale=2"


def test_a_declared_optimal_gain_asks_for_regret(pole):
    data = pole.assign(optimal_gain=1.0, regret=pole.t - pole.reward)
    assert (measure(data), reporting.usual_measure(data)) == ("regret", None)


def test_a_horizon_and_folders_without_returns_keep_total_reward(pole):
    unrecorded = ending(np.full((1, 4), np.nan), agent=["a"])
    for data in (
        pole.assign_coords(episode=pole.t // 10),
        pole.drop_vars(["recent_return", "finished_episodes"]),
        unrecorded.assign(finished_episodes=unrecorded.finished_episodes - 1),
    ):
        assert (measure(data), reporting.usual_measure(data)) == ("reward", None)


def test_a_run_with_no_episode_falls_back_to_reward_with_a_warning():
    data = ending([[20, np.nan], [400, 410]], agent=["a", "b"])
    with pytest.warns(RuntimeWarning, match="1 runs finished no episode"):
        assert uj.report(data).of.tolist() == ["reward", "reward"]
    assert measure(data.assign(ok=data.recent_return.notnull().all("step"))) == "recent_return"
