"""How many seeds a batch has: those that the device's memory holds, or a few megabytes of them."""

import itertools
import math
import re
import threading
import warnings
import weakref
from collections.abc import Hashable

import jax

from uccrl_jax.core.compiler import modes
from uccrl_jax.engine.schedules.lanes import CPU_LANES
from uccrl_jax.engine.state import Curves
from uccrl_jax.sweeps.programs import Programs
from uccrl_jax.sweeps.recipes import Recipe

SMALL_BATCH_BYTES = 2**23
SMALL_BATCH_STEPS = 2**19
BATCHES_PER_WORKER = 32
"""This many batches are enough for the workers to finish together, and cost Python little time."""

ASSUMED_LIMIT = 2**32
"""The bytes of an accelerator that does not report its memory."""

USABLE = 0.9
"""The share of the memory that a batch may take. The rest is for fragmentation and constants."""

# It comes as a JaxRuntimeError or a ValueError, and autotuning wraps it in another status.
_OUT_OF_MEMORY = re.compile(r"RESOURCE_EXHAUSTED|out.of.memory", re.IGNORECASE)

_MOST_RECENT = 16
_compiling: weakref.WeakValueDictionary[Hashable, threading.Lock] = weakref.WeakValueDictionary()


def memory_limit(device: jax.Device) -> int | None:
    """The bytes that JAX may take on an accelerator, or None for a CPU.

    What is free now is left out of it, so that the same card always gets the same batches.
    """
    if device.platform == "cpu":
        return None
    return (device.memory_stats() or {}).get("bytes_limit") or ASSUMED_LIMIT


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, RuntimeError | ValueError) and bool(_OUT_OF_MEMORY.search(str(error)))


def is_wide(recipe: Recipe, device: jax.Device) -> bool:
    """Whether all of a batch's seeds run side by side, so that more of them make it faster."""
    return recipe.schedule == "lanes" and memory_limit(device) is not None


def wanted(recipe: Recipe, device: jax.Device, share: int) -> tuple[int, int]:
    """The size of a batch if memory allows, and how many seeds it has beside its padding.

    `share` is the device's share of the point's seeds.
    """
    if modes.is_debugging():
        return 1, 1
    if is_wide(recipe, device):
        return share, share
    # Each size is compiled, so there are few, and the length of the run has no say in them.
    size = at_a_time = CPU_LANES if recipe.schedule == "lanes" else 1
    even = math.ceil(share / BATCHES_PER_WORKER)
    most = SMALL_BATCH_BYTES // _least_bytes(recipe) if even > size else 0
    while size < even and 8 * size <= min(most, max(8, even)):
        size *= 8
    return size, min(size, max(at_a_time, even, SMALL_BATCH_STEPS // recipe.end))


class Sizes:
    """The largest batch that each program may have, as the workers of a sweep find that out."""

    def __init__(self) -> None:
        self._most: dict[Hashable, int] = {}
        self._recent: dict[Hashable, Programs] = {}

    def compile(self, recipe: Recipe, device: jax.Device, is_fresh: bool) -> Programs:
        """Compile for the recipe's size, or for an equal share of it that fits the device."""
        # A batch may take less time than it does to look its programs up in JAX's caches.
        recent, name = self._recent, (recipe.key, self._allowed(recipe), device, is_fresh)
        if name not in recent:
            recent = dict(list(recent.items())[-_MOST_RECENT:])
            recent[name] = self._compile(recipe, device, is_fresh)
            self._recent = recent
        return recent[name]

    def _compile(self, recipe: Recipe, device: jax.Device, is_fresh: bool) -> Programs:
        limit = memory_limit(device)
        # Workers wait for one another only if they may need the same program.
        with _compiling.setdefault(recipe.program, threading.Lock()):
            if limit is not None:
                self._lower(recipe, USABLE * limit / _least_bytes(recipe))
            for attempt in itertools.count():
                sized = recipe._replace(size=self._allowed(recipe))
                try:
                    programs = Programs(sized, device, is_fresh)
                except Exception as error:
                    if not is_out_of_memory(error):
                        raise
                    self.halve(sized, device, error)
                    continue
                if limit is None or (needed := programs.memory()) <= USABLE * limit:
                    break
                if sized.size == 1:
                    if needed <= limit:
                        break
                    cause = f"it needs {_megabytes(needed)}, and JAX may use {_megabytes(limit)}"
                    raise _no_room(recipe, device, cause)
                # A second miss means that much of the memory does not shrink with the batch.
                factor = min(USABLE * limit / needed, 0.5 if attempt else 1)
                self._lower(recipe, factor * sized.size)
        return programs

    def halve(self, recipe: Recipe, device: jax.Device, error: Exception) -> None:
        """Halve the size of a batch that has run out of memory, or raise if it had one seed."""
        if recipe.size == 1:
            raise _no_room(recipe, device, str(error).splitlines()[0].rstrip(".")) from error
        self._lower(recipe, math.ceil(recipe.size / 2))
        warnings.warn(
            f"{device.device_kind} ran out of memory with {recipe.size:,} seeds in a batch: "
            f"continuing with {self._allowed(recipe):,}",
            RuntimeWarning,
            stacklevel=2,
        )

    def _allowed(self, recipe: Recipe) -> int:
        most = self._most.get(recipe.program) if self._most else None
        return min(recipe.size, most or recipe.size)

    def _lower(self, recipe: Recipe, most: float) -> None:
        """Shrink to an equal share of the recipe's size, since padding costs as much as seeds."""
        if most < self._allowed(recipe):
            batches = math.ceil(recipe.size / max(1, int(most)))
            self._most[recipe.program] = math.ceil(recipe.size / batches)


def _least_bytes(recipe: Recipe) -> int:
    """The fewest bytes that a seed takes: its state, and the curves of a chunk."""
    curves = jax.eval_shape(lambda state: Curves.blank(state, recipe.records), recipe.outline)
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves((recipe.outline, curves)))


def _no_room(recipe: Recipe, device: jax.Device, cause: str) -> MemoryError:
    agent, env, *_ = recipe.point
    return MemoryError(
        f"one seed of {type(agent).__name__} on {env.describe()} does not fit in the memory of "
        f"{device.device_kind} ({cause}): use fewer cells or representatives, free the device, "
        "or raise XLA_PYTHON_CLIENT_MEM_FRACTION"
    )


def _megabytes(count: int) -> str:
    return f"{count / 1e6:,.2f} MB"
