"""Noticing a draw from `np.random` or the like, which JAX would make once and keep for good."""

import gc
import pickle
import random
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from uccrl_jax.core.signature import Signature

Trace = TypeVar("Trace", bound=tuple[Any, ...])

_GENERATORS = {np.random.Generator, np.random.RandomState, random.Random}
_TRACES_IF_CHANGED, _TRACES_IF_DRAWN = 3, 200
"""A draw often leaves no mark on a program, as when it decides a rare event."""


def steady(name: str, trace: Callable[[], Trace], earlier: Signature) -> Trace:
    """`trace()`, which starts with a signature, unless that varies from call to call.

    It may differ from the `earlier` one, which a stale cache could have given.
    """
    generators = [x for x in gc.get_objects() if type(x) in _GENERATORS]

    def states() -> bytes:
        return pickle.dumps((generators, random.getstate(), np.random.get_state(legacy=False)))

    before, found = states(), trace()
    has_changed = not found[0].reads_like(earlier)
    count = _TRACES_IF_DRAWN if states() != before else _TRACES_IF_CHANGED * has_changed
    if not all(trace()[0].reads_like(found[0]) for _ in range(count)):
        raise ValueError(
            f"{name} computes something else each time it is called, as with np.random or a "
            "counter. JAX traces it once, so that one value would stay for good: draw from a key "
            "with jax.random, and keep what changes in the state"
        )
    return found
