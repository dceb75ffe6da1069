"""Experiments in TOML files, and the commands that follow a run."""

import csv
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import uccrl_jax as uj
from uccrl_jax.cli import experiment_file, main
from uccrl_jax.sweeps.points import first_env

UCCRL = Path(sys.executable).with_name("uccrl")
THREE_DEVICES = {"JAX_NUM_CPU_DEVICES": "3"}
EXPERIMENT = """\
steps = 3e5  # a comment, with an é
seeds = 5
out = "mes résultats"
env = "my_lab:tilt"

[[agent]]
name = "UCCRL"
label = "=1+1"
cells = 4

[[agent]]
name = "uccrl"
label = "$x_1 [bold] é"
cells = 4
Scale = 0.5
"""
MAKERS = """\
import functools
import uccrl_jax as uj

def make(L, l, form):
    return {"Odd": uj.envs.CosineTilt}[form](theta=L, b=l)

def bold():
    return uj.UCCRL(scale=0.3)

partial, tilt = functools.partial(make, 0.5, 0.25, "Odd"), uj.envs.CosineTilt()
"""


def command(*words, capsys):
    with pytest.raises(SystemExit) as exit_:
        main(list(map(str, words)))
    return exit_.value.code, *capsys.readouterr()


def read(text, tmp_path, **flags):
    (tmp_path / "e.toml").write_bytes(text.encode())
    return experiment_file.experiment(tmp_path / "e.toml", tmp_path, flags)[0]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A file, and its results on three virtual devices."""
    folder = tmp_path_factory.mktemp("lab")
    (folder / "my_lab.py").write_text("import uccrl_jax as uj\ntilt = uj.envs.CosineTilt()\n")
    (folder / "e.toml").write_text(EXPERIMENT, encoding="utf-8")
    done = subprocess.run(
        [UCCRL, "run", folder / "e.toml"],
        env=os.environ | THREE_DEVICES | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert not done.stderr  # no progress bar in a log
    return folder / "e.toml", folder / "mes résultats"


@pytest.mark.slow
def test_one_device_gives_the_same_results(lab):
    agents = {"=1+1": uj.UCCRL(cells=4), "$x_1 [bold] é": uj.UCCRL(cells=4, scale=0.5)}
    xr.testing.assert_equal(uj.sweep(agents, uj.envs.CosineTilt(), 5, 300_000), uj.load(lab[1]))


@pytest.mark.slow
def test_local_jobs_merge_to_the_same_results(lab, tmp_path):
    pytest.importorskip("submitit")
    words = ["submit", lab[0], "--jobs", "2", "--cluster", "local", "--wait", "--out", tmp_path]
    # With the same devices, the jobs find their programs in the command's cache.
    subprocess.run([UCCRL, *words], env=os.environ | THREE_DEVICES, check=True)
    xr.testing.assert_equal(uj.load(tmp_path), uj.load(lab[1]))


def test_labels_stay_text_in_tables_csv_and_plots(lab, capsys):
    code, printed, _ = command("report", lab[1], capsys=capsys)
    assert code == 0
    assert "$x_1 [bold]" in printed
    with (lab[1] / "differences.csv").open(encoding="utf-8") as file:
        [row] = csv.DictReader(file)
    assert (row["agent"], row["less"]) == ("$x_1 [bold] é", "'=1+1")
    finals = uj.load(lab[1]).regret.values[..., -1]
    assert float(row["difference"]) == pytest.approx(np.mean(finals[1] - finals[0]), rel=1e-5)
    assert command("plot", lab[1], "--log", capsys=capsys)[0] == 0
    assert (lab[1] / "regret.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    "text",
    [
        'steps = 1000000\nagent = "uccrl-kd"\n[grid]\n"agent.max_span" = [1, 2]',
        '\ufeffSteps = 1e6\r\nagent = ["UCCRL_KD"]\r\n[Grid]\r\nagent.max-span = [1, 2]\r\n',
        "steps = 1_000_000\n[agent.uccrl-kd]\n[grid.agent]\nmax_span = [1, 2]",
        'steps = "1e6"\ngrid = {agent.max_span = [1, 2,]}\n[agent]\nName = "uccrl-kd"',
    ],
)
def test_spellings_of_one_file(text, tmp_path):
    found = read(text, tmp_path)
    assert (found["steps"], found["grid"]) == (10**6, {"agent.max_span": [1, 2]})
    assert found["agents"] == {"uccrl-kd": uj.UCCRLKD()}


def test_settings_name_kernels_and_functions(tmp_path):
    text = '[agent.uccrl-kd]\nkernel = "Biweight(4)"\nconfidence = "Paper"\nradius = "math:sqrt"'
    agent = read(text, tmp_path)["agents"]["uccrl-kd"]
    assert (agent.kernel, agent.confidence, agent.radius(4)) == (uj.kernels.biweight(4), "paper", 2)


@pytest.mark.parametrize(
    "text",
    [
        '[agent."k.d 1"]\nname = "uccrl-kd"\n[grid]\nagent."k.d 1".kernel = ["biweight(4)"]',
        '[agent."k.d 1"]\nname = "uccrl-kd"\n[Grid]\n"Agent.K.d 1.Kernel" = ["biweight(4)"]',
        '[agent."k.d 1"]\nname = "uccrl-kd"\ngrid.kernel = ["biweight(4)"]',
        '[[agent]]\nname = "uccrl-kd"\nlabel = "k.d 1"\n[agent.Grid]\nKernel = ["Biweight(4)"]',
    ],
)
def test_spellings_of_a_learners_own_grid(text, tmp_path):
    assert read(text, tmp_path)["grid"] == {"agent.k.d 1.kernel": [uj.kernels.biweight(4)]}
    assert read(text, tmp_path, steps=10)["grid"].keys() == {"agent.k.d 1.kernel"}
    assert read(text, tmp_path, agent=["uccrl"])["grid"] == {}


def test_a_grids_values_by_label(tmp_path):
    text = """
        agent.scale = {name = "uccrl", grid.radius = {root = "math:sqrt"}}
        [grid]
        agent.scale.delta = [0.1]
        agent.cells = {coarse = [2], fine = [8]}
    """
    assert read(text, tmp_path)["grid"] == {
        "agent.scale.delta": [0.1],
        "agent.cells": {"coarse": [2], "fine": [8]},
        "agent.scale.radius": {"root": math.sqrt},
    }


@pytest.mark.parametrize("text", ["steps = [10, 20]", "episodes = 5", "[grid]\nSteps = [10, 20]"])
def test_a_flag_overrides_the_files_length(text, tmp_path):
    found = read(text, tmp_path, steps=30)
    assert (found["steps"], found["grid"], "episodes" in found) == (30, {}, False)


def test_the_schedule_comes_from_the_file_or_a_flag(tmp_path):
    assert read('Schedule = "Lanes"', tmp_path, schedule=None)["schedule"] == "lanes"
    assert read('schedule = "lanes"', tmp_path, schedule="blocks")["schedule"] == "blocks"


def test_own_functions_and_objects_take_settings_and_grids(tmp_path):
    (tmp_path / "makers.py").write_text(MAKERS)
    found = read(
        '[env]\nname = "makers:make"\nL = 0.5\nform = "Odd"\n[grid]\nenv.l = [0.25]', tmp_path
    )
    env = first_env(found["env"], found["grid"])
    assert (env.theta, env.b, found["steps"], len(found["agents"])) == (0.5, 0.25, 10**6, 2)
    assert read('env = "makers:partial"', tmp_path)["env"]() == env
    text = 'agent = "makers:bold"\n[env]\nname = "makers:tilt"\ntheta = 0.5\n[grid]\nenv.b = [0.25]'
    found = read(text + "\nagent.cells = [2]", tmp_path)
    assert (first_env(found["env"], found["grid"]), found["grid"]["agent.cells"]) == (env, [2])


def test_submit_refuses_another_experiments_folder(lab, tmp_path, capsys):
    (tmp_path / "e.toml").write_text('agent = "uccrl"')
    words = ["submit", tmp_path / "e.toml", "--jobs", "2", "--cluster", "local", "--out", lab[1]]
    code, _, error = command(*words, capsys=capsys)
    assert (code, "another experiment" in error, (lab[1] / "logs").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "is empty"),
        ("step = 10", "did you mean 'steps'"),
        ("steps = 1e30", "steps must be a whole number"),
        ("seeds = 2.5", "seeds must be a whole number"),
        ("steps = 1\nSteps = 2", "given twice"),
        ("steps = 1,000", "not TOML"),
        ('[agent]\nname = "uccrl"\nscael = 1', "did you mean 'scale'"),
        ('[agent]\nname = "uccrl"\nseeds = 4', "unknown setting of uccrl 'seeds'"),
        ('[agent]\nname = "uccrl"\nscale = [1, 2]', "put agent.scale under [grid]"),
        ("steps = [10]\n[grid]\nsteps = [20]", "steps is given twice"),
        ("schedule = true", "unknown schedule True"),
        ("out = true", "out must be"),
        ("[agent]\nscale = 1", "needs a name"),
        ('agent = "uccrl"\n[grid]\nagent.ucrl.scale = [1]', "did you mean 'agent.uccrl.scale'"),
        ("[agent.uccrl]\ngrid.scale = [1]\n[grid]\nagent.uccrl.scale = [2]", "given twice"),
        ("[agent.uccrl]\ngrid.scael = [1]", "did you mean 'scale'"),
        ("[agent.uccrl]\ngrid.scale = 1", "needs a list of values"),
        ("[grid]\nenv.thta = [1]", "did you mean 'env.theta'"),
    ],
)
def test_bad_files_exit_2_with_one_message(text, message, tmp_path, capsys):
    (tmp_path / "e.toml").write_text(text)
    code, _, error = command("run", tmp_path / "e.toml", "--out", tmp_path / "new", capsys=capsys)
    assert (code, len(error.splitlines())) == (2, 1)
    assert message in error
    assert not (tmp_path / "new").exists()


def test_the_manuals_file_is_read(tmp_path):
    page = (Path(__file__).parents[2] / "docs/how-to/sweeps.md").read_text(encoding="utf-8")
    text = page.split("```toml")[1].split("```")[0]
    [own_key] = [line.split()[0] for line in text.splitlines() if line.startswith("agent.kd.")]
    found = read(text, tmp_path)
    assert (list(found["agents"]), list(found["grid"])) == (
        ["kd", "uccrl"],
        ["agent.scale", own_key, "steps"],
    )
    assert found["env"]().alpha == 0.5
