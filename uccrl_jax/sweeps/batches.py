"""One batch of seeds on one device, advanced a chunk of steps at a time."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from uccrl_jax.engine.recording import padded
from uccrl_jax.sweeps import sizes
from uccrl_jax.sweeps.programs import OUTCOMES, Programs
from uccrl_jax.sweeps.store.manifest import provenance
from uccrl_jax.sweeps.store.states import stored
from uccrl_jax.sweeps.store.table import Part, joint_provenance, unknown

CHUNK_SECONDS, WIDE_CHUNK_SECONDS = 0.5, 10.0
"""How long a chunk lasts. It is short, since it cannot be interrupted.

On an accelerator it is longer, since thousands of lanes wait for the slowest at its end.
"""

OVERHEADS_A_CHUNK = 8
"""A chunk also lasts this many times what it costs to start one, as by copying a large state."""

LEAST_CHUNK = 2**10


class Pace(NamedTuple):
    """How long a point's chunks are to be."""

    seconds: float
    steps: int = 0  # that fit in them, at the speed last measured


class Batch:
    def __init__(self, programs: Programs, seeds: np.ndarray, saved: Part | None) -> None:
        self.recipe, self.seeds, self.end = programs.recipe, seeds, programs.recipe.end
        self._programs = programs
        self._provenance = provenance() | {"schedule": self.recipe.schedule}
        if saved is None:
            self.t, self.seconds, self.values = 0, 0.0, {}
            self.state = programs.start(seeds)
        else:
            self.t, self.seconds = saved.about["t"], saved.about["seconds"]
            self.values = {name: x.copy() for name, x in saved.values.items()}
            self.state = programs.restore(saved.state, len(seeds))
            self._provenance = joint_provenance(saved.provenance, self._provenance)

    def chunks(self, paces: dict[str, Pace]) -> Iterator[int]:
        """Run to the end, and yield the seed-steps of each chunk.

        `paces` is shared by the batches of each point. No result depends on where chunks end.
        """
        key = self.recipe.key
        if key not in paces:
            overhead = self._run(0)
            is_wide = sizes.is_wide(self.recipe, self._programs.device)
            seconds = WIDE_CHUNK_SECONDS if is_wide else CHUNK_SECONDS
            paces[key] = Pace(max(seconds, OVERHEADS_A_CHUNK * overhead))
        while self.t < self.end:
            pace, began = paces[key], self.t
            length = max(LEAST_CHUNK, pace.steps)
            length += -length % (self.recipe.outline.spec.horizon or 1)
            elapsed = self._run(length if self._is_alive() else self.end)
            self.seconds += elapsed
            is_typical = len(self.seeds) == self.recipe.size or not pace.steps or self.t < self.end
            # Failed seeds take no time. At their pace the next batch would be one long chunk.
            if is_typical and self._is_alive():
                paces[key] = pace._replace(steps=int((self.t - began) * pace.seconds / elapsed))
            yield len(self.seeds) * (self.t - began)

    def _run(self, steps: int) -> float:
        """Take up to so many steps, and return the seconds that took."""
        began, record_steps = time.perf_counter(), self.recipe.point.record_steps
        first = int(record_steps.searchsorted(np.int32(self.t), "right"))
        offset = min(first, len(record_steps) - self.recipe.records)
        wanted = record_steps[max(offset, 0) : offset + self.recipe.records]
        stop = np.int32(min(self.t + steps, int(wanted[-1])))
        wanted = padded(wanted, self.recipe.records)
        self.state, fresh = self._programs.advance(self.state, wanted, stop)
        last = int(record_steps.searchsorted(stop, "right"))
        for name, value in jax.device_get(fresh).items():
            new = value[: len(self.seeds)]
            if name in OUTCOMES:
                self.values[name] = new
                continue
            if name not in self.values:
                self.values[name] = unknown((len(new), len(record_steps)), new.dtype)
            self.values[name][:, first:last] = new[:, first - offset : last - offset]
        self.t = int(stop)
        return time.perf_counter() - began

    def _is_alive(self) -> bool:
        return bool(np.any(self.values.get("ok", True)))

    def part(self, keep_state: bool) -> Part:
        """The results so far, ready to save, without the seeds that only pad the batch."""
        arrays = stored(self.state) if keep_state else {}
        # On a CPU the arrays are views of the state, which the next chunk writes over.
        copy = True if self._programs.device.platform == "cpu" else None
        state = {name: np.array(x[: len(self.seeds)], copy=copy) for name, x in arrays.items()}
        about = {
            "provenance": self._provenance,
            "t": self.t,
            "seconds": self.seconds,
            "batch": self.recipe.size,
            "schedule": self.recipe.schedule,
        }
        return Part(self.recipe.key, self.seeds, dict(self.values), state, about)
