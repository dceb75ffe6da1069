import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uccrl_jax as uj
from tests.synthetic import results, without_setting
from uccrl_jax.cli import arguments, main, reporting


def test_run_leaves_results_a_picture_and_a_table(tmp_path):
    command = [Path(sys.executable).with_name("uccrl"), "run", "--out", tmp_path / "a b"]
    command += ["--env", "Smooth_River", "--agent", "UCCRL", "--steps", "2e3", "--seeds", "3"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    data = uj.load(tmp_path / "a b")
    assert dict(data.sizes) == {"agent": 1, "seed": 3, "step": 200}
    assert f"{float(data.regret[0, :, -1].mean()):.4g}" in done.stdout
    assert "Steps per second" in done.stdout
    assert '"told the span": ' in done.stdout
    assert (tmp_path / "a b" / "regret.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("text", ["1e6", "1E+6", "1_000_000", "1000000", " 1000000.0"])
def test_counts(text):
    assert arguments.count("--steps", text) == 10**6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--steps 0", "--steps"),
        ("--steps 1e30", "--steps"),
        ("--steps 1e999999999", "--steps"),
        ("--steps nan", "--steps"),
        ("--steps many", "--steps"),
        ("--seeds 2.5", "--seeds"),
        ("--schedule lane", "did you mean 'lanes'"),
        ("--shard 3", "--shard must look like"),
        ("--shard 5/4", "shard's number"),
        ("--env nowhere:env", "cannot import"),
        ("missing.toml", "there is no experiment file missing.toml"),
        ("--episodes 10", "no horizon"),
        ("--env twin-rooms --steps 30", "cuts an episode"),
        ("--env twin-rooms --agent uccrl", "UCCRL is for continuing problems"),
        ("--env cosine-tlit", "did you mean 'cosine-tilt'"),
        ("--agent ucrl", "did you mean 'uccrl'"),
        ("--agent uccrl --agent UCCRL", "twice"),
    ],
)
def test_bad_input_is_one_message_and_exit_2(words, message, tmp_path, capsys):
    with pytest.raises(SystemExit) as exit_:
        main(["run", "--out", str(tmp_path / "new"), *words.split()])
    [line] = capsys.readouterr().err.splitlines()
    assert exit_.value.code == 2
    assert message in line
    assert not list(tmp_path.iterdir())


def test_tables_round_results_but_not_a_grids_values(capsys):
    reporting.show(pd.DataFrame({"agent.scale": [0.12341, 0.12342, 1], "mean": 0.12341}), "")
    printed = capsys.readouterr().out.split()
    assert printed[-6:] == ["0.12341", "0.1234", "0.12342", "0.1234", "1", "0.1234"]


@pytest.fixture
def swept(tmp_path):
    """Learner a_1 is best with scale 2, and the worse learner b has no scale."""
    finals = np.random.default_rng(0).random((2, 2, 2, 8)) + np.array([[5, 2], [9, 9]])[..., None]
    data = results(finals, env=["x", "y"], agent=["a_1", "b"], scale=[1, 2])
    data = without_setting(data, "b", "scale").assign(environment=("env", ["X", "Y"]))
    data.attrs = {"format_version": 2, "device": "cpu", "seconds": [2, 4, 8, 8] * 2}
    data.to_netcdf(tmp_path / "results.nc", engine="h5netcdf")
    return data


def test_the_summary_has_gap_regret_where_every_run_does(swept, capsys):
    reporting.show_summary(swept.assign(gap_regret=swept.regret + 700))
    assert "70" in capsys.readouterr().out.partition("gap regret")[2]
    reporting.show_summary(swept.assign(gap_regret=swept.regret.where(swept.env == "x")))
    assert "gap" not in capsys.readouterr().out


def test_the_summary_has_no_repeated_rows(swept, capsys):
    reporting.show_summary(swept)
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "cpu" in line]
    assert [[*row[1:3], row[-2]] for row in rows] == 2 * [
        ["a_1", "1", "4,000,000"],
        ["a_1", "2", "2,000,000"],
        ["b", "-", "1,000,000"],
    ]


def test_report_tunes_ranks_and_writes_tables_for_a_paper(swept, tmp_path):
    words = "--tune all --tuning-seeds 2 --rank --reference B --latex --markdown"
    with pytest.raises(SystemExit, match="0"):
        main(["report", str(tmp_path), *words.split()])
    summary, fresh = pd.read_csv(tmp_path / "tuned-summary.csv"), swept.regret[..., 1, 2:, -1]
    assert summary["mean"].tolist() == pytest.approx(fresh.mean("seed").values.ravel())
    assert r"x & a\_1 & scale=2 & $" in (tmp_path / "tuned-summary.tex").read_text()
    assert r"| a\_1 | b | 1.000 [0.833, 1.000] |" in (tmp_path / "tuned-chances.md").read_text()
    assert pd.read_csv(tmp_path / "tuned-ranking.csv").iqm[1] == pytest.approx(0, abs=0.02)


def test_plot_has_a_width_and_a_measure(swept, tmp_path):
    words = "--of Reward --width 3.25 --no-notes --tune each"
    with pytest.raises(SystemExit, match="0"):
        main(["plot", str(tmp_path), *words.split()])
    assert b"/MediaBox [ 0 0 234 " in (tmp_path / "tuned-reward.pdf").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--tune both", "choose from each, all"),
        ("--tuning-seeds 2", "is for --tune"),
        ("--reference b", "is for --rank"),
        ("--rank --reference c", "unknown learner 'c'"),
    ],
)
def test_report_refuses_before_it_writes(words, message, swept, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["report", str(tmp_path), *words.split()])
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["results.nc"]


def test_list(capsys):
    with pytest.raises(SystemExit) as exit_:
        main(["list"])
    assert exit_.value.code == 0
    assert {"cosine-tilt", "smooth-river", "uccrl-kd", "uccrl"} <= {
        *capsys.readouterr().out.split()
    }
