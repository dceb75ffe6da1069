"""`jit`, with a cache that follows edits to users' code and frees old programs.

`jax.jit` tells code apart by identity, so it would run an old program after a notebook changes a
global that a method or a function reads. And it keeps every program, each with hundreds of memory
maps, until Linux's limit on those kills the process.
"""

import collections
import contextlib
import functools
import gc
import inspect
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import jax

from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.draws import steady
from uccrl_jax.core.compiler.functions import has_live_code
from uccrl_jax.core.compiler.signature import Signature, signature

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")

FEWEST_KEPT, MOST_KEPT = 32, 256

_programs: collections.OrderedDict[Hashable, jax.stages.Wrapped] = collections.OrderedDict()
_signatures: dict[Hashable, Hashable] = {}
_lock = threading.Lock()


def reread_user_code() -> None:
    """Have the next calls trace users' code again. They compile again only if it has changed."""
    _signatures.clear()


class Compiled(Generic[Arguments, Output]):
    """A function that `compiled` has wrapped. It takes positional arguments only."""

    def __init__(
        self,
        function: Callable[Arguments, Output],
        static: tuple[str, ...],
        probe: Callable[..., object] | None,
        options: dict[str, Any],
    ) -> None:
        functools.update_wrapper(self, function)
        names = list(inspect.signature(function).parameters)
        self.plain, self._probe, self._options = function, probe or function, options
        self._static = tuple(names.index(name) for name in static)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        with modes.without_debugging():
            return self.jitted(*args, **kwargs)(*args)

    def trace(self, *args: object, device: jax.Device | None = None) -> jax.stages.Traced:
        """The program for these arguments, which may be shapes."""
        return self.jitted(*args, device=device).trace(*args)

    def jitted(self, *args: object, device: jax.Device | None = None) -> jax.stages.Wrapped:
        """The `jax.jit` function that serves arguments of these shapes and with this code."""
        leaves, structure = jax.tree.flatten(
            [x for i, x in enumerate(args) if i not in self._static]
        )
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        outline = self, structure, shapes, tuple(args[i] for i in self._static), device
        if (code := _signatures.get(outline)) is None:
            trees = structure, *(x for x in args if isinstance(x, jax.tree_util.PyTreeDef))
            is_live = any(map(has_live_code, trees))
            code = _signatures[outline] = self._read(outline, args) if is_live else ()
        with _lock:
            if (found := _programs.get(key := (outline, code))) is not None:
                _programs.move_to_end(key)
                return found
            _make_room()
            found = _programs[key] = jax.jit(
                _copy(self.plain, is_live=code != ()),
                static_argnums=self._static,
                **self._options,
            )
        return found

    def _read(self, outline: Hashable, args: tuple[object, ...]) -> Hashable:
        def read() -> tuple[Signature, jax.tree_util.PyTreeDef]:
            trace = jax.make_jaxpr(
                _copy(self._probe, is_live=True), self._static, return_shape=True
            )
            closed, shapes = trace(*args)
            return signature(closed), jax.tree.structure(shapes)

        code = read()
        if (outline, code) in _programs:
            return code
        return steady("a function or method of yours", read, code[0], args)


def compiled(
    *static: str, probe: Callable[..., object] | None = None, **options: object
) -> Callable[[Callable[Arguments, Output]], Compiled[Arguments, Output]]:
    """Like `jax.jit`. Users' code in the arguments is traced anew after `reread_user_code`.

    Args:
        static: the names of the arguments that are compiled in.
        probe: a function of the same arguments that is quicker to trace, and calls all the code
            of theirs that the function does. By default the function itself is traced.
        options: for `jax.jit`.
    """
    return lambda function: Compiled(function, static, probe, options)


def _copy(function: Callable[..., Output], is_live: bool) -> Callable[..., Output]:
    """A function that JAX has not seen. What JAX caches for it is freed with it."""

    @functools.wraps(function)
    def copy(*args: object) -> Output:
        with modes.afresh() if is_live else contextlib.nullcontext():
            return function(*args)

    return copy


def _make_room() -> None:
    if len(_programs) >= MOST_KEPT:
        _programs.popitem(last=False)
    while len(_programs) > FEWEST_KEPT and _is_crowded():
        for _ in range(max(1, len(_programs) // 4)):
            _programs.popitem(last=False)
        gc.collect()  # it takes seconds, so only when the maps must go at once


def _is_crowded() -> bool:
    """Whether the process has used half of the memory maps that Linux allows it."""
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_bytes())
        return Path("/proc/self/maps").read_bytes().count(b"\n") > limit // 2
    except OSError:
        return False
