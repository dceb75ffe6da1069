"""Frozen dataclasses that JAX can flatten."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Self, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

Scalar: TypeAlias = Any
"""A Python, NumPy or JAX number, possibly traced."""

Tree = TypeVar("Tree")


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field that is compiled in: it must be hashable, and cannot be vmapped."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Pytree:
    """Subclasses are frozen dataclasses whose fields are leaves, unless declared `static`.

    JAX rebuilds a tree from tracers and placeholders, so unflattening skips `__init__`.
    That leaves `__post_init__` free to validate and cast what a user typed.
    """

    def __init_subclass__(cls, *, kw_only: bool = False) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, kw_only=kw_only)(cls))  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in fixed]

        keys = [(jax.tree_util.GetAttrKey(name), name) for name in leaves]

        def flatten(tree: Pytree) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
            children = [(key, getattr(tree, name)) for key, name in keys]
            return children, tuple(getattr(tree, name) for name in fixed)

        def unflatten(constants: tuple[Any, ...], children: Iterable[Any]) -> Any:
            tree = object.__new__(cls)
            vars(tree).update(zip(fixed + leaves, (*constants, *children), strict=True))
            return tree

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def _set(self, **fields: Any) -> None:
        """Store validated values. Only for `__post_init__`."""
        vars(self).update(fields)

    def _replace(self, **fields: Any) -> Self:
        """A copy with some fields changed, and not validated again."""
        tree = object.__new__(type(self))
        vars(tree).update(vars(self), **fields)
        return tree


def select(condition: jax.Array, new: Tree, old: Tree) -> Tree:
    """`jnp.where` over two trees. Leaves that they share cost nothing."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), new, old)


def outer(vectors: Iterable[jax.Array]) -> jax.Array:
    """The outer product, with one axis for each vector."""
    return functools.reduce(lambda a, b: a[..., None] * b[(None,) * a.ndim], vectors)


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any value is a JAX array, else NumPy, which keeps host work in float64."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np
