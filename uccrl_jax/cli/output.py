"""Progress, and what to say when the work is stopped."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import typer

from uccrl_jax.sweeps.progress import progress_bar


@contextlib.contextmanager
def resumable_work(folder: Path) -> Iterator[Callable[[int, int], None]]:
    """Yields a `progress` for `sweep`. After Ctrl-C or SIGTERM, it says how to resume."""
    try:
        with progress_bar() as progress:
            yield progress
    except (KeyboardInterrupt, SystemExit) as stop:
        typer.echo(
            f"Stopped. The work so far is in {folder}: the same command resumes it.", err=True
        )
        raise SystemExit(getattr(stop, "code", 130)) from None
