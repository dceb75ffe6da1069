"""A progress bar with the time left, for a terminal or a notebook."""

import contextlib
import importlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from uccrl_jax.core.compiler import modes

if TYPE_CHECKING:
    from rich.progress import Progress

_NOTEBOOK_SECONDS = 0.25  # between updates, since Jupyter limits a kernel's messages


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Yields a `progress` for `sweep`. It draws nothing in a pipe or a log, or over a debugger."""
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    is_terminal = _is_terminal(console.file) and not console.is_jupyter
    bar = Progress(
        *Progress.get_default_columns(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=is_terminal and _is_terminal(sys.stdout),  # or prints leave their pipe
    )
    task = bar.add_task("Compiling", total=None)
    with contextlib.ExitStack() as stack:
        draw = stack.enter_context(_in_notebook(bar)) if console.is_jupyter else None
        if is_terminal and not modes.is_debugging():
            stack.enter_context(bar)

        def update(done: int, total: int) -> None:
            bar.update(task, description="Running", completed=done, total=total)
            if draw is not None:
                draw()

        yield update


def _is_terminal(stream: object) -> bool:
    """A script may have put a logger there that can only write."""
    return hasattr(stream, "isatty") and stream.isatty()


@contextlib.contextmanager
def _in_notebook(bar: "Progress") -> Iterator[Callable[[], None]]:
    """Yields a function that draws the bar again. rich's own display would need ipywidgets."""
    display, [task] = importlib.import_module("IPython.display").display, bar.tasks
    handle, due = display(bar.make_tasks_table([task]), display_id=True), 0.0

    def draw() -> None:
        nonlocal due
        if time.monotonic() >= due:
            handle.update(bar.make_tasks_table([task]))
            due = time.monotonic() + _NOTEBOOK_SECONDS

    try:
        yield draw
        bar.update(task.id, description="Done", completed=1, total=1)
    except BaseException:
        bar.update(task.id, description="Stopped")
        raise
    finally:
        handle.update(bar.make_tasks_table([task]))
