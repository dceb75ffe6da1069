"""Progress and tables."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from rich import box
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from uccrl_jax.experiments.plots import notes
from uccrl_jax.experiments.statistics import LEVEL, mean_interval

if TYPE_CHECKING:
    import xarray as xr


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """A callback for `sweep`. It draws only on a terminal."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Compiling", total=None)
        yield lambda done, total: bar.update(
            task, description="Running", completed=done, total=total
        )


def summary(data: "xr.Dataset") -> Table:
    steps, seeds = int(data.step[-1]), data.sizes["seed"]
    table = Table(box=box.SIMPLE_HEAD, title_justify="left", caption_justify="left")
    table.title = Text(f"{data.attrs['env']}\nSeeds: {seeds:,}. Steps each: {steps:,}.")
    table.add_column("Learner")
    for heading in ("Mean regret", f"{LEVEL:.0%} interval", "Steps a second"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Device")
    captions = []
    for i, seconds in enumerate(np.atleast_1d(data.attrs["seconds"])):
        one = data.isel(agent=i, step=-1)
        mean, low, high = mean_interval(one.regret.values[one.ok.values])
        interval = "-" if np.isnan(low) else f"{low:z,.0f} to {high:z,.0f}"
        cells = (one.agent.item(), f"{mean:z,.0f}", interval, f"{seeds * steps / seconds:z,.0f}")
        table.add_row(*map(Text, (*cells, data.attrs["device"])))
        captions.append(f"{one.agent.item()}: {', '.join(notes(one))}")
    table.caption = Text("\n".join(captions))
    return table
