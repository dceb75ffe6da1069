"""Users' functions that stay live, held in pytrees. `programs.compiled` notices their changes."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax

from uccrl_jax.core.pytree import Pytree, in_full

Output = TypeVar("Output")


def as_pytree(name: str, function: Callable[..., Output]) -> Callable[..., Output]:
    """A user's function as a pytree. A plain function compiles anew each time it is wrapped.

    A callable pytree, such as a `jax.tree_util.Partial`, is kept as it is, with its leaves.
    """
    check_callable(name, function)
    return live(function) if jax.tree_util.all_leaves([function]) else function


def live(function: Callable[..., Output]) -> Callable[..., Output]:
    """A pytree with no leaves that calls `function`, and is equal to no other."""

    def call(*args: object, **keywords: object) -> Output:
        return function(*args, **keywords)

    vars(call)["__wrapped__"], call.__name__ = function, name_of(function)  # for its signature
    return jax.tree_util.Partial(call)


def has_live_code(structure: jax.tree_util.PyTreeDef) -> bool:
    """Whether a tree holds a user's subclass or function, whose code may read anything."""
    if (node := structure.node_data()) is None:
        return False
    kind = node[0]
    is_code = issubclass(kind, Pytree) or any("__call__" in vars(base) for base in kind.__mro__)
    return (is_code and not is_ours(kind)) or any(map(has_live_code, structure.children()))


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "uccrl_jax"


def name_of(function: object) -> str:
    """A function's name, without the address that `repr` would add."""
    if isinstance(function, functools.partial):
        with in_full():
            given = [*map(str, function.args)]
            given += [f"{name}={value!s}" for name, value in function.keywords.items()]
        return name_of(function.func) + (f"[{', '.join(given)}]" if given else "")
    return getattr(function, "__name__", type(function).__name__)


def check_callable(name: str, function: object) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, got {function!r}")
