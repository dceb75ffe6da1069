import json

import pytest

from scripts.examples import NOTEBOOK


def test_it_is_stored_without_outputs():
    cells = json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"]
    assert not [cell["id"] for cell in cells if cell.get("outputs") or cell.get("execution_count")]


@pytest.mark.slow
@pytest.mark.usefixtures("cache_for_subprocesses")
def test_it_runs_and_shows_a_table_and_a_figure(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    from traitlets.config import Config

    for name in ("JUPYTER_DATA_DIR", "IPYTHONDIR"):  # or the user's own kernel might be started
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    on_loopback = Config({"KernelManager": {"ip": "127.0.0.1"}})
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600, config=on_loopback)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.data for output in outputs if "data" in output]
    (table,) = [data["text/plain"] for data in shown if "<table" in data.get("text/html", "")]
    assert {"mean", "kernel-ucrl", "uccrl", "uniform"} <= set(table.split())
    assert sum("image/png" in data for data in shown) == 1
