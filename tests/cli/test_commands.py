import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import uccrl_jax as uj
from uccrl_jax.cli import arguments, main, output


def test_run_leaves_results_a_picture_and_a_table(tmp_path):
    command = [Path(sys.executable).with_name("uccrl"), "run", "--out", tmp_path / "a b"]
    command += ["--env", "Smooth_River", "--agent", "UCCRL", "--steps", "2e3", "--seeds", "3"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    data = uj.load(tmp_path / "a b")
    assert dict(data.sizes) == {"agent": 1, "seed": 3, "step": 200}
    assert f"{float(data.regret[0, :, -1].mean()):.4g}" in done.stdout
    assert "Steps a second" in done.stdout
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
        ("missing.toml", "missing.toml"),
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
    output.show(pd.DataFrame({"agent.scale": [0.12341, 0.12342, 1], "mean": 0.12341}), "")
    printed = capsys.readouterr().out.split()
    assert printed[-6:] == ["0.12341", "0.1234", "0.12342", "0.1234", "1", "0.1234"]


def test_list(capsys):
    with pytest.raises(SystemExit) as exit_:
        main(["list"])
    assert exit_.value.code == 0
    assert {"cosine-tilt", "smooth-river", "uccrl-kd", "uccrl"} <= {
        *capsys.readouterr().out.split()
    }
