import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uccrl_jax as uj
from scripts import rank_coverage
from tests.synthetic import never_run, results, without_setting
from uccrl_jax.analysis import scores

AGENTS, ENVS = ["poor", "good", "fair"], ["x", "y"]


@pytest.fixture
def finals():
    """Regrets [environments, learners, seeds], with some ties."""
    return np.round(np.random.default_rng(0).normal([[30], [10], [12]], 3, (2, 3, 8)))


def made(finals):
    return results(finals, env=ENVS, agent=AGENTS)


def test_against_scipy_and_plain_loops(finals):
    overall, pairs, means = uj.rank(made(finals))
    shares = np.array([stats.percentileofscore(-x.ravel(), -x.ravel(), "mean") for x in finals])
    shares = shares.reshape(finals.shape)[:, [1, 2, 0]].swapaxes(0, 1) / 100
    assert overall.agent.tolist() == ["good", "fair", "poor"]
    np.testing.assert_allclose(overall.iqm, stats.trim_mean(shares.reshape(3, -1), 0.25, axis=1))
    np.testing.assert_allclose(means.score, shares.mean(axis=-1).ravel())
    assert len(pairs) == 3
    for row in pairs.itertuples():
        a, b = (finals[:, AGENTS.index(x)] for x in (row.agent, row.against))
        wins = [np.sign(b[:, j] - a[:, i]) for i, j in itertools.permutations(range(8), 2)]
        assert row.chance == pytest.approx((np.mean(wins) + 1) / 2)


def test_a_run_on_a_quartile_counts_in_part():
    values = np.random.default_rng(0).random((3, 1, 7))
    expected = stats.trim_mean(values[:, 0].repeat(4, axis=1), 0.25, axis=1)
    np.testing.assert_allclose(scores.interquartile_mean(values), expected)


def test_units_and_an_unknown_gain_change_nothing(finals):
    odd = made(finals * np.array([1e-6, 1e6])[:, None, None] + 7)
    odd = odd.assign(regret=odd.regret * np.nan, optimal_gain=np.nan)
    for reference in (None, ("poor", "good")):
        found, expected = (uj.rank(x, reference=reference) for x in (odd, made(finals)))
        assert found.overall["of"][0] == "reward"
        pd.testing.assert_frame_equal(*(x.overall.drop(columns="of") for x in (found, expected)))


def test_references(finals):
    poor, good = stats.trim_mean(finals, 0.25, axis=-1).T[:2, :, None]
    for reference, of, zero, one in [
        ("poor", None, poor, 0),
        (("poor", "good"), None, poor, good),
        ({"x": (40, 5), "y": np.array([50, 5])}, None, np.array([[40], [50]]), 5),
        ((-40, "good"), "reward", 40, good),
    ]:
        iqm = uj.rank(made(finals), of, reference=reference).overall.set_index("agent").iqm
        expected = stats.trim_mean(((finals[:, 2] - zero) / (one - zero)).ravel(), 0.25)
        assert iqm["fair"] == pytest.approx(expected)


def test_intervals_allow_for_doubtful_references_and_the_error_of_the_gain(finals):
    exact = uj.rank(made(finals), reference=(40, 0)).overall
    rough = uj.rank(made(finals).assign(regret_error=4.0), reference=(40, 0)).overall
    np.testing.assert_allclose([exact.low - rough.low, rough.high - exact.high], 0.1)
    finals[1, 2] = finals[1, 1, ::-1] + 0.01
    assert np.isinf(uj.rank(made(finals), reference=("fair", "good")).overall.high).all()


def test_a_copy_of_an_environment_is_no_new_evidence(finals):
    once, twice = uj.rank(made(finals).sel(env="x")), uj.rank(made(finals[[0, 0]]))
    pd.testing.assert_frame_equal(once.pairs, twice.pairs)


@pytest.mark.parametrize(
    ("law", "envs", "seeds", "gap", "shared"),
    [
        ("Normal", 6, 5, 0, 0.4),
        ("Exponential regret", 2, 8, 3, 0),
        ("One run in ten trapped", 3, 16, 1, 0.4),
    ],
)
def test_intervals_cover(law, envs, seeds, gap, shared):
    case = np.random.default_rng(0), rank_coverage.LAWS[law], gap, shared
    truth = rank_coverage.truths(*rank_coverage.draw(*case, 1, envs, 20_000))
    found = rank_coverage.intervals(*rank_coverage.draw(*case, 500, envs, seeds))
    for kind, (_, low, high) in found.items():
        assert ((low <= truth[kind]) & (truth[kind] <= high)).mean(axis=0).min() >= 0.93
        assert np.median(high - low) < 3.5 / seeds  # and not by saying nothing


def test_with_many_seeds_the_interval_is_the_usual_one():
    pair = np.random.default_rng(0).normal(size=(2, 1, 3000))
    _, low, high = scores.chance_interval(pair)
    assert (high - low) / 2 == pytest.approx(1.96 / np.sqrt(6 * 3000), rel=0.2)


def test_a_failed_run_is_the_worst(finals):
    failing = finals.copy()
    failing[:, 1, :5], finals[:, 1, :5] = np.nan, 1e9
    with pytest.warns(RuntimeWarning, match="counts as the worst"):
        found = uj.rank(made(failing)).overall.set_index("agent")
    assert found.failed["good"] == 10
    assert found.iqm.equals(uj.rank(made(finals)).overall.set_index("agent").iqm)


def test_only_shared_seeds_and_no_copies_are_ranked():
    data = results(np.random.default_rng(0).random((2, 2, 6)), agent=["a", "b"], scale=[1, 2])
    data = never_run(without_setting(data, "b", "scale"), (data.agent == "b") & (data.seed > 3))
    with pytest.warns(RuntimeWarning, match="only the 4 seeds"):
        overall = uj.rank(data).overall
    assert sorted(overall.agent) == ["a, scale = 1", "a, scale = 2", "b"]
    assert overall.equals(uj.rank(data.isel(seed=slice(4))).overall)


def test_bad_input(finals):
    data = made(finals)
    for given, options, message in [
        (data.isel(seed=[0, 1]), {}, "3 or more seeds"),
        (
            never_run(data, (data.agent == "fair") & (data.env == "y")),
            {},
            "never run in y",
        ),
        (data.assign(ok=data.ok & (data.env == "y")), {}, "every run failed in x"),
        (data, {"reference": "por"}, "did you mean 'poor'"),
        (data, {"reference": "poor", "of": "reward"}, "second reference"),
        (data, {"reference": ("good", "poor")}, "in x, the reference that scores 1 is no better"),
        (data, {"reference": {"x": (40, 0)}}, "nothing for the environment 'y'"),
        (data, {"reference": (np.nan, 0)}, "finite numbers"),
        (results(np.ones((200, 251)), agent=np.arange(200)), {}, "over the limit"),
    ]:
        with pytest.raises(ValueError, match=message):
            uj.rank(given, **options)


def test_settings_that_a_learner_never_had_are_left_out(finals):
    data = results(np.stack([finals, finals + 1], axis=2), env=ENVS, agent=AGENTS, scale=[1, 2])
    data = never_run(data, (data.agent == "good") != (data["agent.scale"] == 2))
    names = ["good, scale = 2", "fair, scale = 1", "poor, scale = 1"]
    assert sorted(uj.rank(data).overall.agent) == sorted(names)
    assert uj.tune(data).setting[0].values.tolist() == ["scale=1", "scale=2", "scale=1"]
    with pytest.raises(ValueError, match="data has no runs"):
        uj.rank(data.sel({"agent": "good", "agent.scale": 1}))


def test_a_failed_run_with_no_partner_is_no_failed_pair(finals):
    finals[0, 0, :2] = np.nan
    data = made(finals)
    with pytest.warns(RuntimeWarning, match="left out"):
        table = uj.compare(never_run(data, (data.agent == "good") & (data.seed == 0)), *AGENTS[:2])
    assert (table.seeds.tolist(), table.failed.tolist()) == ([6, 7], [1, 0])
