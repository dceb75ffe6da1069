"""The bar draws in a terminal and in a notebook, and nowhere else."""

import io
import sys
import types

import pytest

import uccrl_jax as uj


class Terminal(io.StringIO):
    def isatty(self):
        return True


def sweep(**options):
    uj.sweep(uj.UCCRL(cells=2), uj.envs.CosineTilt(), 1, 3000, record=5, **options)


@pytest.mark.parametrize(
    ("stream", "options", "is_drawn"),
    [
        (Terminal, {}, True),
        (Terminal, {"progress": False}, False),
        (Terminal, {"progress": lambda done, total: None}, False),
        (io.StringIO, {}, False),
    ],
)
def test_in_a_terminal(stream, options, is_drawn, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")  # as many logs have it
    monkeypatch.setattr(sys, "stderr", screen := stream())
    sweep(**options)
    assert "100%" in screen.getvalue() if is_drawn else not screen.getvalue()


def test_with_a_logger_that_can_only_write(monkeypatch):
    written = []
    monkeypatch.setattr(sys, "stderr", types.SimpleNamespace(write=written.append, flush=list))
    sweep()
    assert not written


def test_in_a_notebook(monkeypatch):
    def show(table):
        shown.append(table._repr_mimebundle_([], [])["text/plain"])

    def display(table, display_id):
        show(table)
        return types.SimpleNamespace(update=show)

    shown = []
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    sweep()
    assert [text.split()[0] for text in (*shown[:2], shown[-1])] == ["Compiling", "Running", "Done"]
