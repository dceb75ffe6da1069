"""Frozen dataclasses that JAX can flatten."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import ModuleType
from typing import Any, ClassVar, Self, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

Scalar: TypeAlias = float | np.floating | np.integer | np.ndarray | jax.Array
"""A Python, NumPy or JAX number, possibly traced."""

Tree = TypeVar("Tree")

_is_in_full = contextvars.ContextVar("is_in_full", default=False)


def field(default: object, check: Callable[..., object] | None, **metadata: bool) -> Any:
    """A dataclass field. `check(name, value)` refuses a bad value, and returns the one to keep."""
    rules = {"check": check, "is_optional": default is None, **metadata}
    return dataclasses.field(default=default, metadata=rules)


def static(
    *, default: object = dataclasses.MISSING, check: Callable[..., object] | None = None
) -> Any:
    """Declare a static setting of a learner or an environment, as in `n: int = static(default=16)`.

    A static setting is compiled in, as one must be if it sets a shape, is a name, or is read by an
    `if`. Its value must be hashable, though a list is turned into a tuple. It cannot be vmapped,
    and each new value compiles again.

    Args:
        default: its value if none is given. Without a default the setting is required.
        check: a function `check(name, value)`, which raises an error for a bad value, and otherwise
            returns the value to keep.

    Returns:
        A dataclass field.
    """
    return field(default, check, static=True)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Pytree:
    """Subclasses are frozen dataclasses whose fields are leaves, unless declared `static`.

    JAX rebuilds a tree from tracers and placeholders, so unflattening skips `__init__`.
    That leaves `__post_init__` free to validate and cast what a user typed.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[object]]]

    def __init_subclass__(cls, *, kw_only: bool = False) -> None:
        super().__init_subclass__()
        inherited = getattr(cls, "__dataclass_fields__", {})
        dataclasses.dataclass(frozen=True, kw_only=kw_only, repr=False)(cls)
        fields = dataclasses.fields(cls)
        for one in fields:
            if not one.metadata and one.name in inherited:  # a new default keeps the old rules
                one.metadata = inherited[one.name].metadata
        fixed = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in fixed]

        keys = [(jax.tree_util.GetAttrKey(name), name) for name in leaves]

        def flatten(tree: Pytree) -> tuple[list[tuple[Hashable, object]], tuple[object, ...]]:
            children = [(key, getattr(tree, name)) for key, name in keys]
            return children, tuple(getattr(tree, name) for name in fixed)

        def unflatten(constants: tuple[object, ...], children: Iterable[object]) -> Pytree:
            tree = object.__new__(cls)
            vars(tree).update(zip(fixed + leaves, (*constants, *children), strict=True))
            return tree

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def __post_init__(self) -> None:
        for one in self.settings():
            check, value = one.metadata.get("check"), getattr(self, one.name)
            if check and not (value is None and one.metadata["is_optional"]):
                self._set(**{one.name: check(one.name, value)})

    def __repr__(self) -> str:
        if not _is_in_full.get() and (summary := self._summary()):
            return summary
        shown = (
            one.name
            for one in dataclasses.fields(self)
            if one.repr
            and not (one.metadata.get("is_for_boxes") and getattr(self, one.name) is None)
        )
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__qualname__}({fields})"

    def _summary(self) -> str | None:
        """A short text to print in place of all the fields."""
        return None

    @classmethod
    def settings(cls) -> list[dataclasses.Field[object]]:
        """The fields that users give."""
        return [one for one in dataclasses.fields(cls) if one.init]

    def _set(self, **fields: object) -> None:
        """Store validated values. Only for `__post_init__`."""
        vars(self).update(fields)

    def _replace(self, **fields: object) -> Self:
        """A copy with some fields changed, and not validated again."""
        tree = object.__new__(type(self))
        vars(tree).update(vars(self), **fields)
        return tree


@contextlib.contextmanager
def in_full() -> Iterator[None]:
    """Within it, trees print every field. Stored labels do, so that they tell values apart."""
    token = _is_in_full.set(True)
    try:
        yield
    finally:
        _is_in_full.reset(token)


def select(condition: jax.Array, new: Tree, old: Tree) -> Tree:
    """`jnp.where` over two trees. Leaves that they share cost nothing."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), new, old)


def outer(vectors: Iterable[jax.Array]) -> jax.Array:
    """The outer product, with one axis for each vector."""
    return functools.reduce(lambda a, b: a[..., None] * b[(None,) * a.ndim], vectors)


def namespace(*values: object) -> ModuleType:
    """`jax.numpy` if any value is a JAX array, else NumPy, which keeps host work in float64."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np
