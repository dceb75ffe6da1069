"""Rewriting a program on small arrays as one on single numbers.

On a GPU, XLA ends a kernel at many a reshape, slice or short sum. Here a small array is a NumPy
array of traced scalars, so those are done while tracing, and under `vmap` a kernel sees only
elementwise operations. An equation without a rule is run as it is, on whole arrays.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from uccrl_jax.core.compiler import equations

MOST_NUMBERS = 32
"""A larger array stays whole."""

Value: TypeAlias = Any
"""A JAX array, or a NumPy array of objects that are its scalars."""

_CLIP = lax.GatherScatterMode.CLIP
ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp
    convert_element_type copy cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt
    integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg nextafter not or pow
    rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh
    sqrt square stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)


def is_small(shape: Sequence[int]) -> bool:
    return 0 < math.prod(shape) <= MOST_NUMBERS


def pieces(x: Value) -> list[jax.Array]:
    """The scalars of a small array, or a large one by itself."""
    return list(_apart(x).flat) if is_small(np.shape(x)) else [whole(x)]


def from_pieces(found: Iterable[jax.Array], shape: tuple[int, ...]) -> Value:
    if is_small(shape):
        return _objects(found, shape)
    [only] = found
    return only


def rule(equation: JaxprEqn, args: Sequence[Value]) -> list[Value]:
    """For `equations.evaluate`."""
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        return equations.call(params[_CALLS[name]], args, rule)
    arrays = [*equation.invars, *equation.outvars]
    if not equation.effects and all(is_small(equations.type_of(v).shape) for v in arrays):
        if name in ELEMENTWISE:
            return [_each(lambda *xs: equations.apply(equation, xs)[0], *map(_apart, args))]
        # Another version of JAX may give an equation parameters that its rule does not know.
        with contextlib.suppress(TypeError, KeyError):
            if name in _RULES and (found := _RULES[name](*map(_apart, args), **params)) is not None:
                return found if equation.primitive.multiple_results else [found]
    return equations.apply(equation, list(map(whole, args)))


def _objects(items: Iterable[jax.Array], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(items, object, math.prod(shape)).reshape(shape)


def _is_apart(x: Value) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == object


def _apart(x: Value) -> np.ndarray:
    if _is_apart(x):
        return x
    x = jnp.asarray(x)
    return from_pieces(x.ravel() if x.ndim else [x], x.shape)


def whole(x: Value) -> jax.Array:
    if not _is_apart(x):
        return x
    return jnp.stack(list(x.flat)).reshape(x.shape) if x.ndim else x[()]


def _each(function: Callable[..., jax.Array], *arrays: np.ndarray) -> np.ndarray:
    shape = np.broadcast_shapes(*{x.shape for x in arrays})
    rows = zip(*(np.broadcast_to(x, shape).flat for x in arrays), strict=True)
    return _objects(itertools.starmap(function, rows), shape)


def _reduce(combine: Callable[..., jax.Array], x: np.ndarray, axes: Any, **_: object) -> Value:
    rows = np.moveaxis(x, axes, range(-len(axes), 0))
    shape = rows.shape[: x.ndim - len(axes)]
    totals = (functools.reduce(combine, row) for row in rows.reshape(math.prod(shape), -1))
    return from_pieces(totals, shape)


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: object) -> Value:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _reshape(x: np.ndarray, new_sizes: Any, dimensions: Any, **_: object) -> Value:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _slice(x: Value, start_indices: Any, limit_indices: Any, strides: Any) -> Value:
    return x[(*map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...)]


def _iota(dtype: Any, shape: Any, dimension: int, **_: object) -> Value:
    return from_pieces(map(jnp.asarray, np.indices(shape, dtype)[dimension].flat), shape)


def _dynamic_slice(x: np.ndarray, *starts: np.ndarray, slice_sizes: Any) -> Value:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        windows = [x.take(range(i, i + size), axis) for i in range(x.shape[axis] - size + 1)]
        x = windows[0]
        for i, window in enumerate(windows[1:], 1):  # a start out of range is clamped, as in JAX
            x = _each(functools.partial(lax.select, start[()] >= i), window, x)
    return x


def _scatter(
    x: np.ndarray, index: np.ndarray, part: np.ndarray, dimension_numbers: Any, **params: Any
) -> Value:
    """Only what `x.at[i, j]` and the like make: one index, with the other axes whole."""
    axes, combine = dimension_numbers.scatter_dims_to_operand_dims, params["update_jaxpr"]
    is_plain = index.ndim == 1 and axes == dimension_numbers.inserted_window_dims
    if not is_plain or part.shape != tuple(np.delete(x.shape, axes)) or params["mode"] == _CLIP:
        return None

    def write(old: jax.Array, new: jax.Array, *place: int) -> jax.Array:
        if combine is not None:
            [new] = jax.core.eval_jaxpr(combine, params["update_consts"], old, new)
        hits = (i == int(place[axis]) for i, axis in zip(index, axes, strict=True))
        return lax.select(functools.reduce(lax.bitwise_and, hits), new, old)

    return _each(write, x, np.expand_dims(part, axes), *np.indices(x.shape))


def _dot(x: np.ndarray, y: np.ndarray, dimension_numbers: Any, **params: Any) -> Value:
    contracted, batched = dimension_numbers
    kinds = {x.flat[0].dtype, y.flat[0].dtype, params["preferred_element_type"]} - {None}
    if batched[0] or kinds != {np.dtype(np.float32)}:
        return None
    last = range(-len(contracted[0]), 0)
    x, y = np.moveaxis(x, contracted[0], last), np.moveaxis(y, contracted[1], last)
    kept = x.ndim - len(last)
    products = _each(lax.mul, np.expand_dims(x, tuple(range(kept, kept + y.ndim - len(last)))), y)
    return _reduce(lax.add, products, last)


def _cond(index: np.ndarray, *args: Value, branches: Sequence[ClosedJaxpr], **params: Any) -> Value:
    """Every branch is taken, as under `vmap`."""
    if params.get("branches_platforms") is not None:
        return None
    results = zip(*(equations.call(branch, args, rule) for branch in branches), strict=True)
    return [_each(lax.select_n, index, *map(_apart, choices)) for choices in results]


_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_RULES: dict[str, Callable[..., Value]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "cond": _cond,
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "iota": _iota,
    "reduce_and": functools.partial(_reduce, lax.bitwise_and),
    "reduce_max": functools.partial(_reduce, lax.max),
    "reduce_min": functools.partial(_reduce, lax.min),
    "reduce_or": functools.partial(_reduce, lax.bitwise_or),
    "reduce_prod": functools.partial(_reduce, lax.mul),
    "reduce_sum": functools.partial(_reduce, lax.add),
    "reshape": _reshape,
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    **dict.fromkeys(("scatter", "scatter-add", "scatter-sub", "scatter-mul"), _scatter),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes[:-1], dtype=int), axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: [np.moveaxis(x, axis, 0)[i, ...] for i in range(x.shape[axis])],
}
"""A rule may return None, to leave an equation as it is."""
