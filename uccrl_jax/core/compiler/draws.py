"""Noticing a draw from `np.random` or the like, which JAX would make once and keep for good."""

import gc
import inspect
import itertools
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import TypeVar

import jax
import numpy as np

from uccrl_jax.core.compiler.signature import Signature

Trace = TypeVar("Trace", bound=tuple[Signature, *tuple[object, ...]])

_GENERATORS = {np.random.Generator, np.random.RandomState, random.Random}
_LIBRARIES = {"jax", "jaxlib", "numpy", "scipy", "uccrl_jax", *sys.stdlib_module_names} - {
    "__main__"
}
_MOST_OBJECTS = 2000
_TRACES_IF_CHANGED, _TRACES_IF_DRAWN = 3, 200
"""A draw often leaves no mark on a program, as when it decides a rare event."""


def steady(name: str, trace: Callable[[], Trace], earlier: Signature, code: object) -> Trace:
    """`trace()`, which starts with a signature, unless that varies from call to call.

    It may differ from the `earlier` one, which a stale cache could have given. `code` is what
    it traces: a function, or anything that holds some.
    """
    generators = [x for x in _reachable(code) if type(x) in _GENERATORS]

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


def _reachable(root: object) -> list[object]:
    """The objects that some code may use, nearest first. A search of all memory is too slow."""
    found, seen = [root], {id(root)}
    for held in itertools.islice(found, _MOST_OBJECTS):  # it grows on the way
        for item in itertools.islice(_used_by(held), _MOST_OBJECTS):
            if id(item) not in seen and not isinstance(item, str | int | float):
                found.append(item)
                seen.add(id(item))
    return found


def _used_by(held: object) -> Iterator[object]:
    if inspect.isfunction(held):
        yield from (held.__closure__, held.__defaults__, held.__kwdefaults__)
        if _is_users(held.__globals__.get("__name__")):
            yield from map(held.__globals__.get, _names(held.__code__))
    elif inspect.ismodule(held) or inspect.isclass(held):
        if _is_users(held.__name__ if inspect.ismodule(held) else held.__module__):
            yield from (x for name, x in list(vars(held).items()) if name != "__builtins__")
            yield getattr(held, "__bases__", None)
    elif not isinstance(held, jax.Array):
        yield from gc.get_referents(held)


def _names(code: CodeType) -> list[str]:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return [*code.co_names, *(name for x in inner for name in _names(x))]


def _is_users(module: object) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES
