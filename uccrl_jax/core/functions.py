"""Users' functions, held in pytrees.

One whose shapes are known is traced once, and is `Traced` from then on. Any other stays live, and
`programs.compiled` traces it again to see whether it has changed.
"""

import copy
import dataclasses
import functools
import gc
import inspect
import pickle
import random
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from uccrl_jax.core import modes
from uccrl_jax.core.pytree import Pytree, Tree, static
from uccrl_jax.core.signature import Signature, constants_in, inner_programs, signature

_RETRACES = 200
"""Of a function that may have drawn a number: a draw often leaves no mark, as a rare event does."""

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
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


def trace(name: str, function: Any, *args: Any, then: Callable[[Any], Any] = lambda x: x) -> Traced:
    """Trace `then(function(*args))` for good. The arguments may be shapes."""
    _check_callable(name, function)
    args = jax.eval_shape(lambda *xs: xs, *args)

    def source(*xs: Any) -> Any:
        return then(function(*xs))

    def afresh() -> tuple[Signature, Any, Any]:
        with _jit_caches(object()):  # so that a `jit` inside the function runs its code again
            return _trace(name, source, args)

    found, before = _trace(name, source, args), _generator_states(function)
    again = afresh()
    if not again[0].reads_like(found[0]) or _generator_states(function) != before:
        if not all(afresh()[0].reads_like(again[0]) for _ in range(_RETRACES)):
            raise frozen_draw(name)
        found = again
    elif _shares_arrays(found[1], again[1]):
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
    traced = trace(name, lambda own, *xs: jax.tree.unflatten(structure, own)(*xs), leaves, *args)
    return _Bound(traced, leaves)


class _Bound(Pytree):
    traced: Traced
    leaves: list[Any]

    def __call__(self, *args: Any) -> Any:
        return self.traced(self.leaves, *args)


def shapes_of(name: str, function: Any, *args: Any, then: Callable[[Any], Any]) -> Any:
    """The shapes and types of `then(function(*args))`."""
    _check_callable(name, function)
    return _trace(name, lambda *xs: then(function(*xs)), args)[2]


def thawed(tree: Tree) -> Tree:
    """For a debugger: the tree with each `Traced` back in Python, unless that has changed since."""
    return jax.tree.map(
        lambda x: x._replace(is_thawed=x.is_current()) if isinstance(x, Traced) else x,
        tree,
        is_leaf=lambda x: isinstance(x, Traced),
    )


def frozen_draw(name: str) -> ValueError:
    return ValueError(
        f"{name} computes something else each time it is called, as with np.random or a counter. "
        "JAX traces it once, so that one value would stay for good: draw from a key with "
        "jax.random, and keep what changes in the state"
    )


def as_pytree(name: str, function: Any) -> Any:
    """For a function whose shapes are not known yet. A plain one compiles anew for each wrapping.

    A callable pytree, such as a `jax.tree_util.Partial`, is kept as it is, with its leaves.
    """
    _check_callable(name, function)
    return live(function) if jax.tree_util.all_leaves([function]) else function


def live(function: Callable[..., Any]) -> Callable[..., Any]:
    """A pytree with no leaves that calls `function`, and is equal to no other."""

    def call(*args: Any) -> Any:
        return function(*args)

    call.__name__ = name_of(function)
    return jax.tree_util.Partial(call)


def has_live_code(structure: Any) -> bool:
    """Whether a tree holds a user's subclass or function, whose code may read anything."""
    if (node := structure.node_data()) is None:
        return False
    kind = node[0]
    is_code = issubclass(kind, Pytree) or any("__call__" in vars(base) for base in kind.__mro__)
    is_ours = kind.__module__.partition(".")[0] == "uccrl_jax"
    return (is_code and not is_ours) or any(map(has_live_code, structure.children()))


def name_of(function: Any) -> str:
    """A function's name, without the address that `repr` would add."""
    if isinstance(function, functools.partial):
        given = [*map(str, function.args), *(f"{k}={v!s}" for k, v in function.keywords.items())]
        return name_of(function.func) + (f"[{', '.join(given)}]" if given else "")
    return getattr(function, "__name__", type(function).__name__)


def _trace(name: str, function: Any, args: tuple[Any, ...]) -> tuple[Signature, Any, Any]:
    try:
        with modes.without_debugging():
            closed, shapes = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*args)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"JAX cannot trace {name}: use jax.numpy for NumPy and math, and jnp.where for `if`"
        ) from error
    return signature(closed), closed, shapes


def _generator_states(function: Any) -> bytes:
    """The states of Python's and NumPy's generators, and of any that the function names."""
    owner, plain = getattr(function, "__self__", function), inspect.unwrap(function)
    held = list(getattr(owner, "__dict__", {}).values())
    if inspect.isfunction(plain):
        held += [plain.__globals__.get(name) for name in plain.__code__.co_names]
        held += [x for cell in plain.__closure__ or () for x in gc.get_referents(cell)]
    named = [x for x in held if type(x) in _GENERATORS]
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False), named))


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


def _check_callable(name: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, got {function!r}")
