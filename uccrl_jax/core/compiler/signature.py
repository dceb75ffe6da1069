"""When two traced programs are certain to compute the same thing."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from jax.typing import ArrayLike

from uccrl_jax.core.random import is_key

Program: TypeAlias = Jaxpr | ClosedJaxpr

_CALLS_OUT = {"pure_callback", "io_callback", "buffer_callback", "ffi_call"}


class Signature(NamedTuple):
    """Programs with equal signatures are interchangeable within one process."""

    text: str  # a digest of the operations, with the constants inside them
    constants: str  # a digest of the arrays that the program closed over
    objects: tuple[Hashable, ...]  # what no text describes, such as callbacks
    calls_out: bool  # whether its results may depend on code that JAX cannot see

    def reads_like(self, other: "Signature") -> bool:
        """Whether they differ at most in their `objects`."""
        return (self.text, self.constants) == (other.text, other.constants)


def signature(closed: ClosedJaxpr) -> Signature:
    """The signature of what `jax.make_jaxpr` returned."""
    reader = _Reader()
    text = reader.program(closed.jaxpr)
    constants = reader.constants(closed.consts)
    return Signature(text, constants, tuple(dict.fromkeys(reader.objects)), reader.calls_out)


def has_constants(read: Signature, arrays: Iterable[ArrayLike]) -> bool:
    return read.constants == _Reader().constants(arrays)


def digest(array: ArrayLike) -> tuple[tuple[int, ...], str]:
    """The shape of a concrete array, and a hash of its bytes."""
    with jax.core.eval_context():
        x = np.asarray(jax.random.key_data(array) if is_key(array) else array)
    return x.shape, hashlib.sha256(x.tobytes()).hexdigest()


def constants_in(jaxpr: Program) -> Iterator[ArrayLike]:
    """The constants inside a program's equations, at any depth."""
    for equation in jaxpr.eqns:
        yield from (atom.val for atom in equation.invars if isinstance(atom, Literal))
        for inner in inner_programs(equation):
            yield from getattr(inner, "consts", [])
            yield from constants_in(inner)


def inner_programs(equation: JaxprEqn) -> list[Program]:
    return list(filter(_is_program, jax.tree.leaves(equation.params, is_leaf=_is_program)))


def _is_program(value: object) -> TypeGuard[Program]:
    return hasattr(value, "eqns")


class _Same:
    """Equal only to a wrapper of the very same object, which it keeps alive."""

    def __init__(self, held: object) -> None:
        self.held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.held is self.held

    def __hash__(self) -> int:
        return id(self.held)


class _Reader:
    """Walks a program itself, since the printed form rounds numbers and leaves things out."""

    def __init__(self) -> None:
        self.objects: list[Hashable] = []
        self.calls_out = False
        self._inner: dict[int, str] = {}

    def program(self, jaxpr: Jaxpr) -> str:
        numbers: dict[Var, int] = {}

        def atoms(listed: Sequence[Var | Literal]) -> list[object]:
            return [
                (
                    self.array(x.val)
                    if isinstance(x, Literal)
                    else numbers.setdefault(x, len(numbers))
                )
                for x in listed
            ] + [x.aval for x in listed]

        lines: list[object] = [atoms([*jaxpr.constvars, *jaxpr.invars])]
        for equation in jaxpr.eqns:
            inputs, outputs = atoms(equation.invars), atoms(equation.outvars)
            lines.append((inputs, outputs, equation.ctx, list(self._operation(equation))))
        return _hash([lines, atoms(jaxpr.outvars)])

    def constants(self, arrays: Iterable[ArrayLike]) -> str:
        return _hash([self.array(x) for x in arrays])

    def array(self, value: ArrayLike) -> Hashable:
        if not isinstance(value, jax.core.Tracer):
            return digest(value)
        self.objects.append(_Same(value))
        return "traced"

    def _operation(self, equation: JaxprEqn) -> Iterator[object]:
        name = equation.primitive.name
        self.objects.append(equation.primitive)
        self.calls_out |= name in _CALLS_OUT
        parameters = [(key, x) for key, xs in sorted(equation.params.items()) for x in _items(xs)]
        # Beside a program, a function is only its source, or a rule for transforming it.
        has_program = any(_is_program(value) for _, value in parameters)
        yield name
        for key, value in parameters:
            yield key
            if _is_program(value):
                yield self._inner_program(value)
            elif isinstance(value, np.ndarray):
                yield value.dtype, digest(value)
            elif not callable(value) and " at 0x" not in str(value):
                yield str(value)
            elif not has_program:
                self.objects.append(_identity(value))
                self.calls_out |= not name.startswith("debug_")

    def _inner_program(self, inner: Program) -> str:
        if id(inner) not in self._inner:
            constants = self.constants(getattr(inner, "consts", []))
            jaxpr = inner.jaxpr if isinstance(inner, ClosedJaxpr) else inner
            self._inner[id(inner)] = _hash([self.program(jaxpr), constants])
        return self._inner[id(inner)]


def _items(parameter: object) -> tuple[object, ...]:
    """A conditional keeps its branches in a tuple."""
    return parameter if type(parameter) is tuple else (parameter,)


def _identity(value: object) -> Hashable:
    """A lambda is new at each trace, yet the same if its code and the variables it holds are."""
    function: Any = getattr(value, "callback_func", value)
    if hasattr(function, "__self__") and hasattr(function, "__func__"):
        held = [function.__self__, function.__func__]
    elif hasattr(function, "__code__"):
        held = [function.__code__, function.__globals__, *(function.__closure__ or ())]
        held += [*(function.__defaults__ or ()), function.__kwdefaults__]
    else:
        held = [function]
    return getattr(value, "in_tree", None), *map(_Same, held)


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
