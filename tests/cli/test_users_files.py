"""The command line among a user's own modules and files."""

import os
import queue
import shutil
import subprocess
import sys

import pytest

import uccrl_jax as uj
from tests.cli.test_files import command, read
from tests.helpers import DATA

TILT = "import uccrl_jax as uj\ndef make():\n    return uj.envs.CosineTilt(theta={})\n"


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("module", ["queue", "sched", "jax", "a_model"])
def test_a_module_beside_the_file_comes_first_and_replaces_no_other(module, tmp_path):
    for theta in (0.25, 0.5):
        (folder := tmp_path / str(theta)).mkdir()
        (folder / f"{module}.py").write_text(TILT.format(theta))
        assert read(f'env = "{module}:make"', folder)["env"]().theta == theta
    assert (sys.modules["queue"], hasattr(__import__("sched"), "scheduler")) == (queue, True)


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("def make():\n    return int('many')", "return int('many')"),
        ("import absent_helper", "import absent_helper"),
        (
            "import uccrl_jax as uj\ndef step(z, s, a):\n    return s, 1.0 if a else 0.0\n"
            "def make():\n"
            "    uj.make_env(reset=lambda k: [0.0], step=step, num_actions=2, low=0, high=1)",
            "return s, 1.0 if a else 0.0",
        ),
    ],
)
def test_an_error_in_the_users_code_shows_its_line(code, line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.py").write_text(code)
    status, _, error = command("run", "--env", "broken:make", "--out", "new", capsys=capsys)
    assert (status, "broken.py" in error, line in error) == (2, True, True)
    assert error.splitlines()[-1].startswith("Error: ")


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["report", "."], "summary.csv"),
        (["report", "results.nc"], "summary.csv"),
        (["plot", "."], "regret.pdf"),
        (["plot", "."], "regret.png"),
        (["figures", "bounds", "--out", "."], "bounds.csv"),
    ],
)
@pytest.mark.slow
def test_only_our_own_files_are_replaced(words, name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DATA / "sweep_v1" / "results.nc", tmp_path)
    (tmp_path / name).write_text("mine")
    status, _, error = command(*words, capsys=capsys)
    assert (status, f"{name} is not one that uccrl wrote" in error) == (2, True)
    assert {path.name for path in tmp_path.iterdir()} == {"results.nc", name}

    (tmp_path / name).unlink()
    assert [command(*words, capsys=capsys)[0] for _ in range(2)] == [0, 0]
    (tmp_path / name).write_text("edited")
    assert command(*words, capsys=capsys)[0] == 2
    assert (tmp_path / name).read_text() == "edited"


def test_a_copy_of_our_own_table_is_no_obstacle(tmp_path, capsys):
    shutil.copy(DATA / "sweep_v1" / "results.nc", tmp_path)
    command("report", tmp_path, capsys=capsys)
    (tmp_path / ".uccrl-written").unlink()
    assert command("report", tmp_path, capsys=capsys)[0] == 0


def test_a_version_in_the_file(tmp_path):
    assert read('version = "March"', tmp_path)["version"] == "March"
    with pytest.raises(TypeError, match="in quotes"):
        uj.sweep(**read("version = 1.10", tmp_path))


@pytest.mark.slow
def test_a_truncated_cache_entry_is_repaired(tmp_path):
    program = (
        "import jax; from uccrl_jax.cli import commands, main;"
        "commands.app = lambda *_, **__: jax.jit(jax.numpy.cos)(1.0); main()"
    )

    def run():
        own = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.run([sys.executable, "-c", program], env=own, capture_output=True)

    run()
    [entry] = tmp_path.glob("uccrl-jax/jit_cos-*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    done = run()
    assert (done.returncode, done.stderr, entry.stat().st_size > 20) == (0, b"", True)
