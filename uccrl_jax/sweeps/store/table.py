"""Finished seeds, gathered into a Dataset."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from uccrl_jax.sweeps.store import layout
from uccrl_jax.sweeps.store.manifest import check_size
from uccrl_jax.sweeps.store.schema import Manifest

if TYPE_CHECKING:
    import xarray as xr


_RESERVED = "step", "state", "missing"
_OfEnv = Literal["environment", "optimal_gain", "gain_error", "is_error_estimated"]


class Part(NamedTuple):
    """Some seeds of one point, finished or stopped on the way. Arrays have the seeds first."""

    key: str  # the point's fingerprint
    seeds: np.ndarray
    values: dict[str, np.ndarray]  # curves and outcomes
    state: dict[str, np.ndarray]  # leaves by their paths; empty if they were not kept
    about: dict[str, Any]  # provenance, the batch's size and schedule, and seconds

    @property
    def provenance(self) -> dict[str, str]:
        """What ran these seeds. Older parts have the schedule only beside it."""
        older = {"schedule": self.about["schedule"]} if "schedule" in self.about else {}
        return older | self.about["provenance"]

    def rows(self, rows: slice | np.ndarray) -> "Part":
        """Some of the seeds, as a batch of their own."""
        seeds = self.seeds[rows]
        values, state = (
            {name: x[: len(self.seeds)][rows] for name, x in group.items()}
            for group in (self.values, self.state)
        )
        seconds = self.about["seconds"] * len(seeds) / len(self.seeds)
        about = self.about | {"batch": len(seeds), "seconds": seconds}
        return Part(self.key, seeds, values, state, about)


def joint_provenance(*sources: dict[str, str]) -> dict[str, str]:
    """Each name with all its values, as in {"schedule": "blocks, lanes"}."""
    found: dict[str, set[str]] = {}
    for source in sources:
        for name, text in source.items():
            found.setdefault(name, set()).update(text.split(", "))
    return {name: ", ".join(sorted(texts)) for name, texts in found.items()}


def with_others(seeds: np.ndarray, parts: Iterable[Part]) -> np.ndarray:
    """`seeds`, followed by the others that some parts have."""
    stored = np.concatenate([seeds, *(part.seeds for part in parts)])
    return np.concatenate([seeds, np.setdiff1d(stored, seeds)])


def unknown(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """What stands for values that a run lacks, as a continuing problem lacks returns."""
    return np.full(shape, {"f": np.nan, "b": False}.get(dtype.kind, -1), dtype)


def has_missing(data: "xr.Dataset") -> bool:
    """Whether some runs are missing. In format 1, `missing` can only be a user's own setting."""
    return "missing" in data and data.missing.dims == data.ok.dims


def describe_missing(data: "xr.Dataset") -> str:
    missing = data.missing
    first = zip(missing.dims, np.unravel_index(missing.values.argmax(), missing.shape), strict=True)
    where = ", ".join(f"{dim} {data[dim].values.tolist()[i]!r}" for dim, i in first)
    return f"{int(missing.sum()):,} of {missing.size:,} runs are missing, the first at {where}"


class Table:
    """Room for every point's results with some seeds."""

    def __init__(self, manifest: Manifest, seeds: np.ndarray) -> None:
        check_size(manifest, len(seeds))
        self.manifest, self.points, self.seeds = manifest, layout.filled(manifest), seeds
        self.width = max(len(point["marks"]) for point in self.points)
        self.values: dict[str, np.ndarray] = {}
        self.done = np.zeros((len(self.points), len(seeds)), bool)
        self.seconds = np.zeros(len(self.points))
        self.provenance: dict[str, str] = {}
        self._order = np.argsort(seeds)
        self._rows: dict[str, list[int]] = {}
        for row, point in enumerate(self.points):
            self._rows.setdefault(point["key"], []).append(row)

    def columns(self, seeds: np.ndarray) -> np.ndarray:
        return self._order[np.searchsorted(self.seeds, seeds, sorter=self._order)]

    def add(self, part: Part, states: Sequence[Sequence[object]] = ()) -> None:
        """`states`, if any, has those of the part's seeds for each point with its key."""
        columns, values = self.columns(part.seeds), dict(part.values)
        for index, row in enumerate(self._rows[part.key]):
            if states:
                values["state"] = np.array(states[index], dtype=object)
            for name, value in values.items():
                value = self._widen(value) if value.ndim == 2 else value
                if name not in self.values:
                    self.values[name] = unknown((*self.done.shape, *value.shape[1:]), value.dtype)
                self.values[name][row, columns] = value
            self.seconds[row] += part.about["seconds"] * np.mean(~self.done[row, columns])
            self.done[row, columns] = True
        self.provenance = joint_provenance(self.provenance, part.provenance)

    def dataset(self, count: int | None = None) -> "xr.Dataset":
        """The Dataset of all seeds, or of the first `count`. Missing runs look like failed ones."""
        import xarray as xr

        axes = self.manifest["axes"]
        dims, shape = tuple(axes), tuple(map(len, axes.values()))
        done, values = self.done[:, :count], {k: x[:, :count] for k, x in self.values.items()}
        if not done.all():
            for value in values.values():
                value[~done] = unknown((), value.dtype)
            values["missing"] = ~done
        variables: dict[str, xr.DataArray | tuple[tuple[str, ...], np.ndarray]] = {}
        for name, value in values.items():
            variables[name] = (
                (*dims, *("seed", "step")[: value.ndim - 1]),
                value.reshape(*shape, *value.shape[1:]),
            )

        def of_points(values: Sequence[object], but: Collection[str]) -> xr.DataArray:
            """One value or row for each point, without the dimensions that cannot change it."""
            array = np.array(values)
            whole = xr.DataArray(
                array.reshape(*shape, *array.shape[1:]),
                dims=(*dims, "step")[: len(dims) + array.ndim - 1],
            )
            return whole.isel({dim: 0 for dim in dims if dim.split(".")[0] in but})

        def of_envs(name: _OfEnv) -> xr.DataArray:
            return of_points([p[name] for p in self.points], ("agent", *layout.LENGTH_DIMS))

        fixed = ("agent", "env") if len({p["horizon"] for p in self.points}) == 1 else ("agent",)
        t = of_points([self._widen(np.array([p["marks"]]))[0] for p in self.points], fixed)
        variables |= {name: of_envs(name) for name in ("environment", "optimal_gain")}
        if any(point["is_error_estimated"] for point in self.points):
            variables["is_error_estimated"] = of_envs("is_error_estimated")
        variables["regret_error"] = (t * of_envs("gain_error")).transpose(..., "step")
        coords: dict[str, object] = {**axes, "seed": self.seeds[:count].astype(np.int64), "t": t}
        if any(point["setting"] for point in self.points):
            learners = {dict(at)["agent"]: x for at, x in layout.located(self.manifest).items()}
            coords["family"] = "agent", [learners[label]["family"] for label in axes["agent"]]
            coords["setting"] = "agent", [learners[label]["setting"] for label in axes["agent"]]
        if (t == (first := t.values.reshape(-1, self.width)[0])).all():
            coords["step"] = first
        if all(point["horizon"] for point in self.points):
            coords["episode"] = t // of_points([p["horizon"] for p in self.points], fixed)
        for name in dict.fromkeys(name for point in self.points for name in point["settings"]):
            column = _column([point["settings"].get(name) for point in self.points])
            is_taken = name in (*variables, *coords, *_RESERVED)  # by a learner of the user's
            variables["setting_" * is_taken + name] = dims, column.reshape(shape)
        seconds = self.seconds * (done.sum(axis=1) / np.maximum(self.done.sum(axis=1), 1))
        return xr.Dataset(variables, coords, self.provenance | {"seconds": seconds.tolist()})

    def _widen(self, curves: np.ndarray) -> np.ndarray:
        """A short run repeats its first record, so that the last is always the end."""
        return np.pad(curves, ((0, 0), (self.width - curves.shape[1], 0)), mode="edge")


def _column(values: Sequence[object]) -> np.ndarray:
    """One setting at every point: NaN or "" where a learner has no such setting."""
    if any(isinstance(value, str) for value in values):
        return np.array(["" if value is None else str(value) for value in values])
    return np.array([math.nan if value is None else value for value in values])
