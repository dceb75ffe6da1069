"""Which steps a run records."""

from collections.abc import Sequence
from typing import TypeAlias

import jax
import numpy as np

from uccrl_jax.core import checks

Record: TypeAlias = int | Sequence[int] | np.ndarray | jax.Array

MAX_RECORD = 2**24
MOST_PADDED = 2**10


def is_count(record: Record) -> bool:
    if checks.is_traced(record):
        raise TypeError("record sets a shape, so it cannot be traced by jit or vmap")
    return np.ndim(record) == 0


def record_steps(record: Record, start: int, end: int, horizon: int | None = None) -> np.ndarray:
    """The recorded steps of a run over (start, end]: ascending, and ending with `end`.

    With a horizon they are all ends of episodes.
    """
    check_whole_episodes("steps", end - start, horizon)
    if is_count(record):
        return start + (horizon or 1) * spaced(record, (end - start) // (horizon or 1))
    steps = listed(record)
    check_whole_episodes("record", steps, horizon)
    if len(steps) and not start < steps[0] <= steps[-1] <= end:
        outside = steps[0] if steps[0] <= start else steps[-1]
        raise ValueError(
            f"record has step {outside}, but this run takes steps {start + 1} to {end}"
        )
    return steps if len(steps) and steps[-1] == end else np.append(steps, np.int32(end))


def room(record: Record, count: int) -> int:
    """How many slots `count` recorded steps get. Short and long runs then share a program."""
    most = checks.integer("record", record) if is_count(record) else np.size(record)
    return max(count, min(most, MOST_PADDED))


def padded(steps: np.ndarray, count: int) -> np.ndarray:
    """Put zeros before the steps, to make `count` of them. No run records step 0."""
    return np.concatenate([np.zeros(count - len(steps), np.int32), steps])


def check_whole_episodes(name: str, steps: int | np.ndarray, horizon: int | None) -> None:
    if horizon is not None and np.any(cuts := np.ravel(steps) % horizon):
        step = np.ravel(steps)[np.flatnonzero(cuts)[0]]
        raise ValueError(f"{name} has {step}, which cuts an episode: use a multiple of {horizon}")


def spaced(wanted_count: Record, steps: int) -> np.ndarray:
    """So many of the steps, or all if there are fewer, spaced for both linear and log axes."""
    count = min(checks.integer("record", wanted_count, high=MAX_RECORD), steps)
    if count == 1:
        return np.array([steps], np.int32)
    t = np.geomspace(1, steps, 4096)
    share = (np.log(t) / np.log(steps) + (t - 1) / (steps - 1)) / 2
    wanted = np.rint(np.interp(np.linspace(0, 1, count), share, t))
    index = np.arange(count)
    slack = np.minimum(np.maximum.accumulate(wanted - index), steps - count + 1)  # no repeats
    return (slack + index).astype(np.int32)


def listed(record: Record) -> np.ndarray:
    """The steps that a user listed, checked."""
    steps = np.asarray(record)
    if steps.ndim != 1 or steps.dtype.kind not in "iuf" or len(steps) > MAX_RECORD:
        raise ValueError(f"record must be a count or a list of at most {MAX_RECORD:,} steps")
    valid = (steps >= 1) & (steps <= checks.MAX_STEPS) & (steps == np.floor(steps))
    if not valid.all():
        checks.integer("a step in record", steps[np.argmin(valid)].item())
    steps = steps.astype(np.int32)
    if (np.diff(steps) <= 0).any():
        raise ValueError("the steps in record must be ascending, with no repeats")
    return steps
