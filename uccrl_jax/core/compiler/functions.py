"""Users' functions that stay live, held in pytrees. `programs.compiled` notices their changes."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from uccrl_jax.core.pytree import Pytree


def as_pytree(name: str, function: Any) -> Any:
    """For a function whose shapes are not known yet. A plain one compiles anew for each wrapping.

    A callable pytree, such as a `jax.tree_util.Partial`, is kept as it is, with its leaves.
    """
    check_callable(name, function)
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


def check_callable(name: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, got {function!r}")
