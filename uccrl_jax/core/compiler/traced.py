"""Users' functions whose shapes are known: traced once, and frozen from then on."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.draws import steady
from uccrl_jax.core.compiler.functions import as_pytree, check_callable, name_of
from uccrl_jax.core.compiler.signature import (
    Signature,
    constants_in,
    has_constants,
    inner_programs,
    signature,
)
from uccrl_jax.core.pytree import Pytree, Tree, static

_jit_caches = jax.make_user_context()


@dataclasses.dataclass(frozen=True)
class _Program:
    """Equal programs share their compiled code, whichever functions they came from."""

    identity: Hashable
    output: Any
    name: str = dataclasses.field(compare=False)
    jaxpr: Any = dataclasses.field(compare=False, repr=False)
    source: Callable[..., Any] = dataclasses.field(compare=False, repr=False)
    arguments: tuple[Any, ...] = dataclasses.field(compare=False, repr=False)
    signature: Signature = dataclasses.field(compare=False, repr=False)

    def __deepcopy__(self, memo: Any) -> "_Program":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """JAX's programs cannot be pickled, so the function is, as Python does that."""
        return _retraced, (self.name, self.source, self.arguments)


def _retraced(name: str, source: Callable[..., Any], arguments: tuple[Any, ...]) -> _Program:
    return dataclasses.replace(trace(name, source, *arguments).program, name=name)


class Traced(Pytree):
    """What a function computed, for fixed shapes, when it was wrapped.

    The arrays that it closed over are leaves. It compiles again only if its program changes.
    """

    program: _Program = static()
    consts: list[Any]
    is_thawed: bool = static(default=False)  # whether it calls the Python function again

    @property
    def shapes(self) -> Any:
        """Of what it returns."""
        return self.program.output.unflatten(v.aval for v in self.program.jaxpr.outvars)

    def __call__(self, *args: Any) -> Any:
        if self.is_thawed:
            return self.program.source(*args)
        pairs = zip(jax.tree.leaves(args), self.program.jaxpr.invars, strict=True)
        inputs = [jnp.asarray(x, v.aval.dtype) for x, v in pairs]
        outputs = jax.core.eval_jaxpr(self.program.jaxpr, self.consts, *inputs)
        return self.program.output.unflatten(map(jnp.asarray, outputs))

    def is_current(self) -> bool:
        """Whether the function that it came from still computes the same."""
        program = self.program
        return program.signature.reads_like(
            _trace(program.name, program.source, program.arguments)[0]
        )


def trace(name: str, function: Any, *args: Any, then: Callable[[Any], Any] | None = None) -> Traced:
    """Trace `then(function(*args))` for good. The arguments may be shapes."""
    check_callable(name, function)
    args = jax.eval_shape(lambda *xs: xs, *args)
    source = function if then is None else functools.partial(_composed, then, function)

    def afresh() -> tuple[Signature, Any, Any]:
        with _jit_caches(object()):  # so that a `jit` inside the function runs its code again
            return _trace(name, source, args)

    found = _trace(name, source, args)
    again = steady(name, afresh, found[0], function)
    if not again[0].reads_like(found[0]) or _shares_arrays(found[1], again[1]):
        found = again
    read, closed, shapes = found
    if found is again:  # no cache of the user's holds this one
        _copy_arrays(closed)
    identity = read.text, read.objects
    jaxpr, output = closed.jaxpr, jax.tree.structure(shapes)
    program = _Program(identity, output, name_of(function), jaxpr, source, args, read)
    with modes.without_debugging():
        return Traced(program, [jnp.asarray(_copied(x)) for x in closed.consts])


def trace_with_leaves(name: str, function: Any, *args: Any) -> Callable[..., Any]:
    """Like `trace`, but the leaves of a `jax.tree_util.Partial` stay leaves."""
    leaves, structure = jax.tree.flatten(as_pytree(name, function))
    return _Bound(trace(name, functools.partial(_rebuilt, structure), leaves, *args), leaves)


def _rebuilt(structure: Any, leaves: list[Any], *args: Any) -> Any:
    return structure.unflatten(leaves)(*args)


def _composed(then: Callable[[Any], Any], function: Callable[..., Any], *args: Any) -> Any:
    return then(function(*args))


class _Bound(Pytree):
    traced: Traced
    leaves: list[Any]

    def __call__(self, *args: Any) -> Any:
        return self.traced(self.leaves, *args)


def shapes_of(name: str, function: Any, *args: Any, then: Callable[[Any], Any]) -> Any:
    """The shapes and types of `then(function(*args))`."""
    check_callable(name, function)
    return _trace(name, functools.partial(_composed, then, function), args)[2]


def thawed(tree: Tree) -> Tree:
    """For a debugger: the tree with each `Traced` back in Python, unless that has changed since."""

    def thaw(node: Any) -> Any:
        if not isinstance(node, Traced):
            return node
        # Its leaves may be another's, as after picking one from a stack.
        is_own = has_constants(node.program.signature, node.consts)
        return node._replace(is_thawed=is_own and node.is_current())

    return jax.tree.map(thaw, tree, is_leaf=lambda node: isinstance(node, Traced))


def _trace(name: str, function: Any, args: tuple[Any, ...]) -> tuple[Signature, Any, Any]:
    try:
        with modes.without_debugging():
            closed, shapes = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*args)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"JAX cannot trace {name}: use jax.numpy for NumPy and math, and jnp.where for `if`"
        ) from error
    return signature(closed), closed, shapes


def _shares_arrays(one: Any, other: Any) -> bool:
    """Two separate traces of a function share an array only if that is the user's own."""
    pairs = zip(constants_in(one.jaxpr), constants_in(other.jaxpr), strict=True)
    return any(isinstance(x, np.ndarray) and np.may_share_memory(x, y) for x, y in pairs)


def _copy_arrays(program: Any) -> None:
    """A program holds NumPy arrays by reference, and would see later changes to them."""
    if consts := getattr(program, "consts", None):
        consts[:] = map(_copied, consts)
    for equation in program.eqns:
        for atom in equation.invars:
            if isinstance(atom, Literal):
                atom.val = _copied(atom.val)
        for inner in inner_programs(equation):
            _copy_arrays(inner)


def _copied(value: Any) -> Any:
    return copy.deepcopy(value) if isinstance(value, np.ndarray) else value
