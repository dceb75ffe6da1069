"""The size of a figure's experiments, and a place for their work."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from uccrl_jax.sweeps.sweep import sweep

if TYPE_CHECKING:
    import xarray as xr

Size = TypeVar("Size")


class Job(NamedTuple):
    folder: Path | None  # None keeps nothing
    quick: bool
    progress: Callable[[int, int], None] | None = None

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full

    def path(self, name: str) -> Path:
        """The small version never takes the place of the full one."""
        assert self.folder is not None
        return self.folder / (name + "-quick" * self.quick)

    def sweep(self, name: str, *args: Any, **options: Any) -> "xr.Dataset":
        """`sweep`, which goes on from what an earlier call has saved."""
        out = None if self.folder is None else self.path("sweeps") / name
        return sweep(*args, **options, out=out, progress=self.progress)
