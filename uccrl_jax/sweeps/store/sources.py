"""A digest of a user's Python code, for points whose programs cannot be compared.

A program depends on the environment and the settings, so it shows an edit only at a point that
two sweeps share. The code is the same at all points, but it is a rougher guide: an edit that
changes nothing may count, and one to a library, a list or an object's attribute does not.
"""

import contextlib
import dis
import functools
import hashlib
import inspect
import site
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType

import jax
import numpy as np

from uccrl_jax.core.compiler.signature import digest
from uccrl_jax.sweeps.store.schema import Source


def source(code: Mapping[str, object]) -> Source:
    """Of some classes and functions, by name."""
    digests = {
        name: hashlib.sha256(repr(_Reader(x).read(x)).encode()).hexdigest()[:20]
        for name, x in code.items()
    }
    return {"python": "{}.{}".format(*sys.version_info), "digests": digests}


class _Reader:
    """Follows the user's functions and classes through the variables that they read."""

    def __init__(self, root: object) -> None:
        # Its package counts as the user's even if it is installed among the libraries.
        module = root.__module__ if isinstance(root, type | FunctionType) else "__main__"
        self._package = str(module).partition(".")[0]
        self._seen: dict[int, object] = {}

    def read(self, value: object) -> object:
        """As nested lists of text."""
        if value is None or isinstance(value, int | float | str | np.number):
            return repr(value)
        if isinstance(value, tuple):
            return list(map(self.read, value))
        if id(value) in self._seen:
            return None
        self._seen[id(value)] = value
        return list(map(self.read, self._parts(value)))

    def _parts(self, value: object) -> Iterable[object]:
        """Lists are left out, since code may append to them as it is traced."""
        if isinstance(value, np.ndarray | jax.Array):
            # Another device may round a table of floats otherwise.
            return digest(value) if value.dtype.name.startswith(("int", "bool")) else value.shape
        if isinstance(value, dict):
            return tuple(value.items())
        if isinstance(value, CodeType):
            return _instructions(value)
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, classmethod):
            return [value.__func__]
        if isinstance(value, type):
            return [x for kind in value.__mro__ if self._is_users(kind) for x in _members(kind)]
        if isinstance(value, FunctionType) and self._is_users(value):
            return self._function(value)
        if callable(value) and hasattr(value, "__wrapped__"):  # as by `jax.jit`
            return [value.__wrapped__]
        return [type(value)]

    def _function(self, function: FunctionType) -> Iterator[object]:
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        found = [function.__globals__.get(x) for x in _names(function.__code__, "LOAD_GLOBAL")]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # the variable has no value yet
                found.append(cell.cell_contents)
        for value in found:
            if isinstance(value, ModuleType) and self._is_users(value):
                yield from map(
                    vars(value).get, _names(function.__code__, "LOAD_ATTR", "LOAD_METHOD")
                )
            else:
                yield value

    def _is_users(self, thing: type | FunctionType | ModuleType) -> bool:
        module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
        package = str(module).partition(".")[0]
        if package == "uccrl_jax" or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        libraries = *site.getsitepackages(), site.getusersitepackages()
        return package == self._package or not file.startswith(libraries)


def _members(kind: type) -> list[object]:
    """Without the defaults of settings, which are compared as they are given."""
    settings = getattr(kind, "__dataclass_fields__", {})
    return [
        (name, value)
        for name, value in sorted(vars(kind).items())
        if name in ("__call__", "__post_init__")
        or not (name.startswith(("__", "_abc_")) or name in settings)
    ]


def _instructions(code: CodeType) -> Iterator[object]:
    """With no line numbers, and with local variables by number."""
    for step in dis.get_instructions(code):
        yield step.opname, step.arg if step.opcode in dis.haslocal else step.argval


def _names(code: CodeType, *operations: str) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner, *operations)
