"""Validation of what users type. Every message names the setting."""

import contextlib
import difflib
import math
import numbers
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeGuard, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.types import Array, Truth

Value = TypeVar("Value", bound=Scalar)

MAX_STEPS = 2**31 - 1
MAX_BYTES = 2**31
"""The most that the tables of one seed may take."""

MAX_SEED = 2**32 - 1
"""A key keeps only 32 bits of its seed, so a larger one would repeat a smaller."""


def is_traced(*trees: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def integer(name: str, value: object, low: int = 1, high: int = MAX_STEPS) -> int:
    """A whole number in [low, high], known before tracing. 1e6 counts as one."""
    refuse_tracer(name, value)
    if (
        isinstance(value, np.ndarray | jax.Array)
        and value.ndim == 0
        and jnp.issubdtype(value.dtype, jnp.number)
    ):
        value = value.item()
    if not (_is_real(value) and low <= value <= high and value == int(value)):
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, got {value!r}")
    return int(value)


def index(name: str, value: object, count: int) -> tuple[jax.Array | np.int32, Truth]:
    """An int32 below `count`, and whether it was one. That is False only if it is traced."""
    if not is_traced(value):
        return np.int32(integer(name, value, 0, count - 1)), np.True_
    value = jnp.asarray(value)
    if value.shape:
        raise ValueError(f"{name} must be one number: use jax.vmap for several")
    whole = value.astype(jnp.int32)
    return whole, (whole >= 0) & (whole < count) & (whole.astype(value.dtype) == value)


def number(name: str, value: object, interval: str = "(-inf, inf)") -> Scalar:
    """A float32 leaf within an interval written like "(0, 1]".

    A traced value cannot be refused. Out of range it becomes NaN, which fails the run.
    """
    value = array(name, value)
    if value.ndim:
        raise ValueError(
            f"{name} must be one number, got shape {value.shape}; use jax.vmap to try several"
        )
    low, high = (float(end) for end in interval[1:-1].split(","))
    above = value >= low if interval[0] == "[" else value > low
    below = value <= high if interval[-1] == "]" else value < high
    if is_traced(value):
        return jnp.where(above & below, value, math.nan)
    if not (above and below):
        raise ValueError(f"{name} must be in {interval}, got {value!s}")
    return value[()]


def require(holds: Array | np.bool_, message: Callable[..., str]) -> Truth:
    """Raise `message(*index)` for the first entry that does not hold.

    Returns whether all do. If that is traced nothing was raised, and the caller must give NaN.
    """
    if not is_traced(holds) and not np.all(holds):
        raise ValueError(message(*np.argwhere(~np.asarray(holds))[0]))
    return holds.all()


def nan_unless(valid: Truth, value: Value) -> Value | jax.Array:
    """NaN in place of `value` unless `valid`, which `require` returned and may be traced."""
    return jnp.where(valid, value, math.nan) if is_traced(valid) else value


def constant(name: str, value: object, interval: str = "(-inf, inf)") -> float:
    """Like `number`, for a setting that is compiled in."""
    refuse_tracer(name, value)
    number(name, value, interval)
    return float(np.asarray(value))


def array(name: str, value: object) -> Array:
    """Numbers as float32: a NumPy array, unless they are traced."""
    if is_traced(value):
        return jnp.asarray(value).astype(jnp.float32)
    try:
        given = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None
    if given.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be numeric, got {value!r}")
    with np.errstate(over="ignore"):
        return given.astype(np.float32)


def per_axis(name: str, value: Any, high: int = MAX_STEPS) -> int | tuple[int, ...]:
    """A count for all axes, or one for each."""
    refuse_tracer(name, value)
    if np.ndim(value) == 0:
        return integer(name, value, high=high)
    return tuple(integer(name, item, high=high) for item in value)


def for_each_axis(name: str, value: Any, dim: int, of: str = "states") -> tuple[Any, ...]:
    """Repeat a single value `dim` times, or check that there are that many."""
    if np.ndim(value) == 0:
        return (value,) * dim
    if len(value) != dim:
        raise ValueError(f"{name} has {len(value)} entries, but {of} have shape [{dim}]")
    return tuple(value)


def memory(size: int, what: str, remedy: str, limit: int = MAX_BYTES) -> None:
    """Refuse tables whose `size`, in bytes for one seed, is more than the limit."""
    if size > limit:
        raise ValueError(
            f"{what} needs at least {size / 2**30:,.1f} GiB, over the limit of "
            f"{limit // 2**30} GiB: {remedy}"
        )


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: object, options: Collection[str]) -> str:
    """One of some names. A near miss gets a suggestion."""
    if isinstance(value, str) and value in options:
        return value
    near = difflib.get_close_matches(str(value).lower(), options, n=1)
    hint = f" (did you mean {near[0]!r}?)" if near else ""
    known = f"choose from {', '.join(options)}" if options else "there are none"
    raise ValueError(f"unknown {name} {value!r}{hint}; {known}")


def instance(name: str, value: object, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be something like {example}, got {value!r}")


@contextlib.contextmanager
def returned(rule: str, value: object) -> Iterator[None]:
    """Turn a failed chex assertion on what a user's function returned into an error of theirs."""
    try:
        yield
    except AssertionError:
        raise ValueError(f"{rule}, got {outline(value)}") from None


def one_number(name: str, value: object) -> jax.Array:
    """Check that the user's function of this name has returned a single number."""
    value = jnp.asarray(value)
    with returned(f"{name} must return one number", value):
        chex.assert_rank(value, 0)
    return value


def reward(name: str, value: object) -> jax.Array:
    """The reward that a user's function returned, as one float32."""
    value = jnp.asarray(value).astype(jnp.float32)
    with returned(f"{name} must return a reward of shape ()", value):
        chex.assert_rank(value, 0)
    return value


def outline(tree: object) -> str:
    """The types and shapes in a tree of arrays, such as "(float32[3], int32[])"."""

    def text(x: Any) -> str:
        dtype = x.dtype if hasattr(x, "dtype") else jnp.result_type(x)  # which would hide a float64
        return f"{dtype}{list(jnp.shape(x))}"

    return str(jax.tree.map(text, tree)).replace("'", "")


def _is_real(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def refuse_tracer(name: str, value: object) -> None:
    if is_traced(value):
        raise TypeError(f"{name} is compiled in, so it cannot be traced by jit or vmap")
