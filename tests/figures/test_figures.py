import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from uccrl_jax import UCCRLKD, figure
from uccrl_jax.analysis.statistics import share_interval
from uccrl_jax.cli import main
from uccrl_jax.figures import BY_NAME, chart, estimates
from uccrl_jax.figures.job import Job


@pytest.mark.slow
def test_the_command_leaves_a_picture_and_its_numbers(tmp_path):
    with pytest.raises(SystemExit, match="0"):
        main(["figures", "Bounds", "density", "--quick", "--out", str(tmp_path / "é f")])
    assert sorted(path.name for path in (tmp_path / "é f").glob("[!.]*")) == [
        f"{name}-quick.{kind}" for name in ("bounds", "density") for kind in ("csv", "pdf", "png")
    ]
    table = pd.read_csv(tmp_path / "é f" / "bounds-quick.csv").set_index(["panel", "series", "x"])
    in_two_dimensions = table.y["α = 1, κ = 2"].xs(2, level="x")
    assert in_two_dimensions.tolist() == pytest.approx([5 / 6, 5 / 6, 4 / 5])

    errors = pd.read_csv(tmp_path / "é f" / "density-quick.csv")
    for name, slope in [
        ("Histogram", -1 / 3),
        ("Kernel of order 2", -2 / 5),
        ("Kernel of order 4", -4 / 9),
    ]:
        curve = errors[errors.series.str.startswith(name)][1:]
        assert np.polyfit(np.log(curve.x), np.log(curve.y), 1)[0] == pytest.approx(slope, abs=0.04)


def test_from_python_it_returns_the_figure_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = figure("bounds")
    assert made.axes[2].lines[0].get_ydata()[1] == pytest.approx(5 / 6)  # UCCRL's, with d = 2
    assert {label.get_fontsize() for label in made.axes[0].get_xticklabels()} == {7}
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="did you mean 'growth'"):
        figure("grwoth")


def test_an_unknown_figure_is_refused_before_any_work(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["figures", "regret", "grwoth", "--out", str(tmp_path / "new")])
    assert "did you mean 'growth'" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("quick", [False, True])
def test_growth_fits_the_exponent_of_separate_runs_and_says_its_size(quick, tmp_path):
    class Known(Job):
        def sweep(self, name, agents, env, seeds, steps, **options):
            powers = np.array([{"tight": 0.6, "paper": 0.9}[mode] for mode in agents])
            finals = np.outer(steps**powers, 1 + np.arange(seeds))[..., None]
            return xr.Dataset({"gap_regret": (("agent", "seed", "step"), finals)})

    made = BY_NAME["growth"](Known(tmp_path, quick))
    assert [curve.label for curve in made.panels[0].series[:3]] == [
        "UCCRL-KD, tight: 0.60 ± 0.00",
        "UCCRL-KD, paper: 0.90 ± 0.00",
        "its bound's slope: 0.73",
    ]
    assert chart.draw(made, quick).get_suptitle() == chart.QUICK_NOTICE * quick


def test_ripples_takes_the_worst_member_at_each_step(tmp_path):
    class Known(Job):
        def sweep(self, name, agent, env, seeds, steps, record, **options):
            curve = np.minimum(record * float(env.theta), env.n**3)  # at worst 8·T^(3/4)
            return xr.Dataset({"gap_regret": (("a", "seed", "step"), np.tile(curve, (1, 4, 1)))})

    worst = BY_NAME["ripples"](Known(tmp_path, False)).panels[2].series[0]
    assert worst.y.estimate[[0, -1]] == pytest.approx([5000, 6_250_000])
    assert float(worst.label.split()[1]) == pytest.approx(0.75, abs=0.03)


def test_a_certified_radius_is_above_the_error_and_both_fall():
    agent = UCCRLKD(cells=8, confidence="certified")
    radius, error = estimates._radius_and_error(agent, np.array([100, 10**7]), 8)
    assert (error < radius).all()
    assert (error[:, 1] < error[:, 0]).all()
    # In the end, only the distance from the cell's centre to its edge is left.
    np.testing.assert_allclose(error[:, 1], 0.9 / 16 * 2 / np.pi, rtol=0.1)


def test_share_intervals_match_scipy():
    for hits, *interval in zip([0, 3, 20], *share_interval(np.array([0, 3, 20]), 20), strict=True):
        assert interval == pytest.approx([hits / 20, *stats.binomtest(hits, 20).proportion_ci()])
