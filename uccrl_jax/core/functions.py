"""Users' functions, held in pytrees.

`jit` tells functions apart by identity, and would reuse an old program after a notebook changes
a global that the function reads. Neither wrapper here lets that happen.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from uccrl_jax.core.pytree import Pytree, static


@dataclasses.dataclass(frozen=True)
class _Program:
    identity: int
    text: str
    source: Any = dataclasses.field(compare=False)  # kept alive, so that its identity is not reused
    jaxpr: Any = dataclasses.field(compare=False)
    output: Any = dataclasses.field(compare=False)


class Traced(Pytree):
    """What a function computed, for fixed shapes, when it was wrapped.

    The arrays that it closed over are leaves. It compiles again only if its program changes.
    """

    program: _Program = static()
    consts: list[Any]

    @property
    def source(self) -> Callable[..., Any]:
        return self.program.source

    @property
    def shapes(self) -> Any:
        """Of what it returns."""
        return self.program.output.unflatten(v.aval for v in self.program.jaxpr.outvars)

    def __call__(self, *args: Any) -> Any:
        pairs = zip(jax.tree.leaves(args), self.program.jaxpr.invars, strict=True)
        inputs = [jnp.asarray(x, v.aval.dtype) for x, v in pairs]
        outputs = jax.core.eval_jaxpr(self.program.jaxpr, self.consts, *inputs)
        return self.program.output.unflatten(map(jnp.asarray, outputs))


def trace(name: str, function: Any, *args: Any, then: Callable[[Any], Any] = lambda x: x) -> Traced:
    """Trace `then(function(*args))`. The arguments may be shapes."""
    _check_callable(name, function)
    try:
        closed, shapes = jax.make_jaxpr(lambda *xs: then(function(*xs)), return_shape=True)(*args)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"JAX cannot trace {name}: use jax.numpy for NumPy and math, and jnp.where for `if`"
        ) from error
    output = jax.tree.structure(shapes)
    text = f"{closed.jaxpr} {output} {embedded(closed.jaxpr)}"
    program = _Program(id(function), text, function, closed.jaxpr, output)
    return Traced(program, [jnp.asarray(x) for x in closed.consts])


def embedded(jaxpr: Any) -> list[Any]:
    """Digests of the constants inside a program's equations, which its text may leave out."""
    found = []
    for equation in jaxpr.eqns:
        found += [digest(var.val) for var in equation.invars if isinstance(var, Literal)]
        for inner in jax.tree.leaves(equation.params, is_leaf=lambda x: hasattr(x, "eqns")):
            if hasattr(inner, "eqns"):
                found += [*map(digest, getattr(inner, "consts", [])), *embedded(inner)]
    return found


def digest(array: Any) -> Any:
    if isinstance(array, jax.core.Tracer):
        return id(array)
    is_key = jnp.issubdtype(jnp.result_type(array), jax.dtypes.prng_key)
    x = np.asarray(jax.random.key_data(array) if is_key else array)
    return x.shape, hashlib.sha256(x.tobytes()).hexdigest()


def as_pytree(name: str, function: Any) -> Any:
    """For a function whose shapes are not known yet. A plain one compiles anew for each wrapping.

    A callable pytree, such as a `jax.tree_util.Partial`, is kept as it is, with its leaves.
    """
    _check_callable(name, function)
    if not jax.tree_util.all_leaves([function]):
        return function

    def call(*args: Any) -> Any:
        return function(*args)

    call.__name__ = name_of(function)
    return jax.tree_util.Partial(call)


def name_of(function: Any) -> str:
    """A function's name, without the address that `repr` would add."""
    if isinstance(function, functools.partial):
        given = [*map(str, function.args), *(f"{k}={v!s}" for k, v in function.keywords.items())]
        return name_of(function.func) + (f"[{', '.join(given)}]" if given else "")
    return getattr(function, "__name__", type(function).__name__)


def _check_callable(name: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, got {function!r}")
