import numpy as np
import pytest
import xarray as xr
from scipy import stats

import uccrl_jax as uj
from uccrl_jax.analysis.statistics import mean_interval, slope_interval

LENGTHS = np.array([10**3, 10**4, 10**5, 10**6])


def test_few_seeds_get_students_interval():
    values = np.random.default_rng(0).normal(size=7)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    np.testing.assert_allclose(mean_interval(values), [values.mean(), *expected])
    np.testing.assert_array_equal(mean_interval(np.array([3.0])), [3, np.nan, np.nan])
    np.testing.assert_array_equal(mean_interval(np.full(20, 3.0)), [3, 3, 3])


@pytest.mark.parametrize("seeds", [8, 16, 64])
@pytest.mark.parametrize(
    "law",
    [stats.norm(), stats.expon(), stats.lognorm(0.5)],
    ids=["normal", "exponential", "lognormal"],
)
@pytest.mark.slow
def test_intervals_cover_the_mean(law, seeds):
    _, low, high = mean_interval(law.rvs((seeds, 6000), random_state=seeds))
    assert np.mean((low <= law.mean()) & (law.mean() <= high)) == pytest.approx(0.95, abs=0.02)


def runs(rng, seeds=24):
    """Final regrets that grow as T^0.7, with noise that a seed's runs share in part."""
    return LENGTHS**0.7 * rng.lognormal(0, 0.4, (seeds, 1)) * rng.lognormal(0, 0.3, (seeds, 4))


def test_intervals_cover_the_exponent():
    rng = np.random.default_rng(0)
    _, low, high = np.array([slope_interval(LENGTHS, runs(rng)) for _ in range(1000)]).T
    assert np.mean((low <= 0.7) & (high >= 0.7)) == pytest.approx(0.95, abs=0.025)


@pytest.fixture
def data():
    first = runs(np.random.default_rng(1)).T
    finals = np.stack([first, first + 5])[..., None] * [0.5, 1]
    dims = ("agent", "steps", "seed", "step")
    return xr.Dataset(
        {
            "regret": (dims, finals),
            "pseudo_regret": (dims, finals),
            "ok": (dims[:3], np.ones(finals.shape[:3], bool)),
            "optimal_gain": 1.0,
        },
        {"agent": ["a", "b"], "steps": LENGTHS, "seed": range(24)},
    )


def test_report_and_paired_difference(data):
    row, finals = uj.report(data).iloc[3], data.regret[0, 3, :, -1].values
    assert (row["agent"], row["steps"], row["seeds"], row["failed"]) == ("a", 10**6, 24, 0)
    np.testing.assert_allclose(
        row[["mean", "median", "max"]].tolist(), [f(finals) for f in (np.mean, np.median, np.max)]
    )
    # Pairing removes the spread between seeds.
    np.testing.assert_allclose(uj.compare(data, "b", "a")[["difference", "low", "high"]], 5)
    with pytest.raises(ValueError, match="unknown agent 'c'"):
        uj.compare(data, "a", "c")


def test_exponents_leave_out_a_failed_seed_at_every_length(data):
    data.ok[0, 2, 5] = False
    with pytest.warns(RuntimeWarning, match="failed seeds"):
        frame = uj.exponents(data)
    logs = np.log(data.regret[0, ..., -1].drop_sel(seed=5).mean("seed"))
    expected = [np.polyfit(np.log(LENGTHS), logs, 1)[0], *np.diff(logs) / np.log(10)]
    np.testing.assert_allclose(frame.exponent[:4], expected)
    assert frame.failed.tolist() == [1] * 4 + [0] * 4
    with pytest.raises(ValueError, match="4 or more"):
        uj.exponents(data.isel(steps=[0, 1, 2]))


def test_one_trapped_seed_keeps_the_interval_within_the_seeds():
    values = np.append(np.random.default_rng(0).normal(500, 50, 15), 200_000)
    for seen in (values, -values):
        _, low, high = mean_interval(seen)
        assert seen.min() <= low < seen.mean() < high <= seen.max()
    trapped = runs(np.random.default_rng(0), 16)
    trapped[0] = LENGTHS * 100.0
    assert slope_interval(LENGTHS, trapped).high <= 1 + 1e-9


def test_the_error_of_the_gain_is_added_after_clipping(data):
    data["regret_error"] = ("steps", "step"), np.outer(LENGTHS, [0.5, 1])
    row = uj.report(data).iloc[3]
    assert row.low < row["min"] - 900_000 < row["max"] + 900_000 < row.high


def test_exponents_allow_for_the_error_of_the_gain():
    true = np.tile(LENGTHS**0.5, (8, 1))
    estimate, low, high = slope_interval(LENGTHS, true + 1e-4 * LENGTHS, 1e-4 * LENGTHS)
    assert estimate > 0.51
    assert low == pytest.approx(0.5)
    assert high > estimate
    assert slope_interval(LENGTHS, true, 0.01 * LENGTHS)[1:] == (-np.inf, np.inf)
