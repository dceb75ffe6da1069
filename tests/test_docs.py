import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import uccrl_jax

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_LONG_RUNS = ["idea-to-figure.md"]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def marked(page):
    mark = pytest.mark.long if page.name in WITH_LONG_RUNS else pytest.mark.slow
    return pytest.param(page, id=page.name, marks=mark)


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if examples(page)])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if any("import gymnax" in code for code in examples(page)):
        pytest.importorskip("gymnax")  # it does not install beside the newest jax
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        exec("\n".join(examples(page)), {"__name__": "example"})


def test_the_reference_has_every_public_name():
    words = set(
        re.findall(r"`(\w+)", (ROOT / "docs" / "reference/index.md").read_text(encoding="utf-8"))
    )
    assert set(uccrl_jax.__all__) <= words


def test_import_is_light():
    check = (
        "import sys, uccrl_jax, jax._src.xla_bridge as bridge;"
        "heavy = {'xarray', 'matplotlib', 'h5py', 'h5netcdf', 'pandas'} & set(sys.modules);"
        "print(heavy, bridge.backends_are_initialized())"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set() False\n"
