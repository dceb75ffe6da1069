"""Short text for `repr`. It compiles nothing, and takes whatever JAX has put in a tree's leaves."""

import dataclasses
import functools
import textwrap
from typing import TypeGuard

import jax
import numpy as np

from uccrl_jax.core.pytree import Pytree
from uccrl_jax.core.random import is_key
from uccrl_jax.core.types import Array

_MOST_LISTED = 6
_LONGEST = 80
_LINE = 120


class Text(str):
    """Words that `brief` passes on as they are."""


def call(name: str, /, **fields: object) -> str:
    """`name(field=value, ...)`, on one line or else with a line for each field."""
    parts = [f"{key}={brief(value)}" for key, value in fields.items()]
    if len(line := f"{name}({', '.join(parts)})") <= _LINE and "\n" not in line:
        return line
    return f"{name}(\n" + textwrap.indent(",\n".join(parts), "    ") + ",\n)"


def brief(value: object) -> str:
    """A number as it would be typed, a function by its name, and a large array by its shape."""
    if isinstance(value, Text):
        return value
    if isinstance(value, Pytree):
        return repr(value)
    if is_known(value) and np.size(value) <= _MOST_LISTED and np.ndim(value) <= 1:
        x = np.asarray(value)
        return f"[{', '.join(map(str, x))}]" if x.ndim else str(x[()])
    if isinstance(value, np.ndarray | jax.Array | jax.ShapeDtypeStruct):
        return "traced " * isinstance(value, jax.core.Tracer) + f"{value.dtype}{list(value.shape)}"
    if isinstance(value, tuple | list) and type(value) in (tuple, list):
        items = [*map(brief, value[:_MOST_LISTED]), *["..."] * (len(value) > _MOST_LISTED)]
        text = ", ".join(items)
        return f"[{text}]" if isinstance(value, list) else f"({text}{',' * (len(value) == 1)})"
    if isinstance(value, functools.partial):
        given = [f"{key}={brief(x)}" for key, x in value.keywords.items()]
        given = [*map(brief, value.args), *given]
        return f"Partial({', '.join([brief(value.func), *given])})" if given else brief(value.func)
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    text = " ".join(repr(value).split()) if not isinstance(value, str) else repr(value)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


def typical(value: object) -> Text:
    """One number, or the mean of a batch of them."""
    if not is_known(value) or not np.size(value):
        return Text(brief(value))
    x = np.asarray(value)
    if (x == x.flat[0]).all() or np.isnan(x).all():
        return Text(x.flat[0])
    return Text(f"{x.mean(dtype=np.float64):.6g} on average")


def batch(scalar: object) -> dict[str, object]:
    """A field that gives the shape of a batch, from a leaf that is otherwise one number."""
    return {"batch": list(shape)} if (shape := getattr(scalar, "shape", ())) else {}


def is_known(value: object) -> TypeGuard[Array]:
    """Whether it is an array whose numbers can be read here and now."""
    if isinstance(value, jax.core.Tracer) or is_key(value):
        return False
    if isinstance(value, jax.Array):
        return not value.is_deleted() and value.is_fully_addressable
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"


def changed_settings(tree: Pytree) -> dict[str, object]:
    """The settings that are not at their defaults."""

    def is_default(one: dataclasses.Field[object], value: object) -> bool:
        if isinstance(one.default, int | float) and is_known(value):
            return bool(np.all(np.asarray(value) == one.default))
        return value is one.default or (
            isinstance(value, int | float | str | tuple) and repr(value) == repr(one.default)
        )

    values = {one: getattr(tree, one.name) for one in tree.settings() if one.repr}
    return {one.name: value for one, value in values.items() if not is_default(one, value)}
