"""Users' functions whose shapes are known: traced once, and frozen from then on."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.tree_util import PyTreeDef

from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.draws import steady
from uccrl_jax.core.compiler.functions import as_pytree, check_callable, name_of
from uccrl_jax.core.compiler.signature import (
    Program,
    Signature,
    constants_in,
    has_constants,
    inner_programs,
    signature,
)
from uccrl_jax.core.pytree import Pytree, Tree, static

Value = TypeVar("Value")


class _Trace(NamedTuple):
    signature: Signature
    closed: ClosedJaxpr
    shapes: object  # of what the function returns


@dataclasses.dataclass(frozen=True)
class _Program:
    """Equal programs share their compiled code, whichever functions they came from."""

    identity: Hashable
    output: PyTreeDef
    name: str = dataclasses.field(compare=False)
    jaxpr: Jaxpr = dataclasses.field(compare=False, repr=False)
    source: Callable[..., object] = dataclasses.field(compare=False, repr=False)
    arguments: tuple[object, ...] = dataclasses.field(compare=False, repr=False)  # shapes
    signature: Signature = dataclasses.field(compare=False, repr=False)

    def __deepcopy__(self, memo: object) -> "_Program":
        return self

    def __reduce__(self) -> tuple[object, ...]:
        """JAX's programs cannot be pickled, so the function is, as Python does that."""
        return _retraced, (self.name, self.source, self.arguments)


def _retraced(name: str, source: Callable[..., object], arguments: tuple[object, ...]) -> _Program:
    return dataclasses.replace(trace(name, source, *arguments).program, name=name)


class Traced(Pytree):
    """A function's program, for fixed shapes, as it was when wrapped.

    The arrays that it closed over are leaves. It compiles again only if its program changes.
    """

    program: _Program = static()
    consts: list[jax.Array]
    is_thawed: bool = static(default=False)  # whether it calls the Python function again

    @property
    def shapes(self) -> Any:
        """The shapes of its result."""
        return self.program.output.unflatten(v.aval for v in self.program.jaxpr.outvars)

    def __call__(self, *args: object) -> Any:
        if self.is_thawed:
            return self.program.source(*args)
        pairs = zip(jax.tree.leaves(args), jax.tree.leaves(self.program.arguments), strict=True)
        inputs = [jnp.asarray(x, shape.dtype) for x, shape in pairs]
        outputs = jax.core.eval_jaxpr(self.program.jaxpr, self.consts, *inputs)
        return self.program.output.unflatten(map(jnp.asarray, outputs))

    def is_current(self) -> bool:
        """Whether the function that it came from still computes the same."""
        program = self.program
        return program.signature.reads_like(
            _trace(program.name, program.source, program.arguments).signature
        )


def trace(
    name: str,
    function: Callable[..., Value],
    *args: object,
    then: Callable[[Value], object] | None = None,
) -> Traced:
    """Trace `then(function(*args))` for good. The arguments may be shapes."""
    check_callable(name, function)
    args = jax.eval_shape(lambda *xs: xs, *args)
    source = function if then is None else functools.partial(_composed, then, function)

    def afresh() -> _Trace:
        with modes.afresh():
            return _trace(name, source, args)

    found = _trace(name, source, args)
    again = steady(name, afresh, found.signature, function)
    if not again.signature.reads_like(found.signature) or _shares_arrays(found, again):
        found = again
    read, closed, shapes = found
    if found is again:  # no cache of the user's holds this one
        _copy_arrays(closed)
    identity = read.text, read.objects
    jaxpr, output = closed.jaxpr, jax.tree.structure(shapes)
    program = _Program(identity, output, name_of(function), jaxpr, source, args, read)
    with modes.without_debugging():
        return Traced(program, [jnp.asarray(_copied(x)) for x in closed.consts])


def trace_with_leaves(
    name: str, function: Callable[..., Value], *args: object
) -> Callable[..., Value]:
    """Like `trace`, but the leaves of a `jax.tree_util.Partial` stay leaves."""
    leaves, structure = jax.tree.flatten(as_pytree(name, function))
    return _Bound(trace(name, functools.partial(_rebuilt, structure), leaves, *args), leaves)


def _rebuilt(structure: PyTreeDef, leaves: list[object], *args: object) -> object:
    return structure.unflatten(leaves)(*args)


def _composed(
    then: Callable[[Value], object], function: Callable[..., Value], *args: object
) -> object:
    return then(function(*args))


class _Bound(Pytree):
    traced: Traced
    leaves: list[object]

    def __call__(self, *args: object) -> Any:
        return self.traced(self.leaves, *args)


def shapes_of(
    name: str, function: Callable[..., Value], *args: object, then: Callable[[Value], object]
) -> Any:
    """The shapes and types of `then(function(*args))`."""
    check_callable(name, function)
    return _trace(name, functools.partial(_composed, then, function), args).shapes


def thawed(tree: Tree) -> Tree:
    """For a debugger: the tree with each `Traced` back in Python, unless that has changed since."""

    def thaw(node: object) -> object:
        if not isinstance(node, Traced):
            return node
        # Its leaves may be another's, as after picking one from a stack.
        is_own = has_constants(node.program.signature, node.consts)
        return node._replace(is_thawed=is_own and node.is_current())

    return jax.tree.map(thaw, tree, is_leaf=lambda node: isinstance(node, Traced))


def _trace(name: str, function: Callable[..., object], args: tuple[object, ...]) -> _Trace:
    try:
        with modes.without_debugging():
            closed, shapes = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*args)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"JAX cannot trace {name}: use jax.numpy for NumPy and math, and jnp.where for `if`"
        ) from error
    return _Trace(signature(closed), closed, shapes)


def _shares_arrays(one: _Trace, other: _Trace) -> bool:
    """Two separate traces of a function share an array only if that is the user's own."""
    pairs = zip(constants_in(one.closed.jaxpr), constants_in(other.closed.jaxpr), strict=True)
    return any(isinstance(x, np.ndarray) and np.may_share_memory(x, y) for x, y in pairs)


def _copy_arrays(program: Program) -> None:
    """A program holds NumPy arrays by reference, and would see later changes to them."""
    if consts := getattr(program, "consts", None):
        consts[:] = map(_copied, consts)
    for equation in program.eqns:
        for atom in equation.invars:
            if isinstance(atom, Literal):
                atom.val = _copied(atom.val)
        for inner in inner_programs(equation):
            _copy_arrays(inner)


def _copied(value: Value) -> Value:
    return copy.deepcopy(value) if isinstance(value, np.ndarray) else value
