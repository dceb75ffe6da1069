"""Fields that carry their own validation. `Pytree` runs it when a user constructs one.

Like `dataclasses.field`, each is annotated with the type of its value, so it returns `Any`.
A field whose default is None may be left unset.
"""

import dataclasses
import functools
from collections.abc import Collection
from types import MappingProxyType
from typing import Any

import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.compiler.functions import as_pytree
from uccrl_jax.core.pytree import Pytree, field, static


def number(*, default: object = dataclasses.MISSING, within: str = "(-inf, inf)") -> Any:
    """Declare a setting that is a number in a range: `number(default=0.1, within="(0, 1]")`.

    The setting is a traced float32, as is any field annotated as `float`: it can be vmapped, and a
    new value does not compile again. A value outside the range raises a `ValueError`. Under `jit`
    or `vmap` it fails the run instead, with `Status.BAD_SETTING`.

    Args:
        default: its value if none is given. Without a default the setting is required, and with
            None it may be left unset.
        within: the interval, with a square bracket for an end that is included.

    Returns:
        A dataclass field.
    """
    return field(default, functools.partial(checks.number, interval=within), is_number=True)


def function(*, default: object = None) -> Any:
    """Declare a user's function. The parameters of a `jax.tree_util.Partial` are leaves."""
    return field(default, as_pytree)


def integer(
    *, default: object = dataclasses.MISSING, low: int = 1, high: int = checks.MAX_STEPS
) -> Any:
    """Declare a whole number that is compiled in."""
    return static(default=default, check=functools.partial(checks.integer, low=low, high=high))


def constant(*, default: object = dataclasses.MISSING, within: str = "(-inf, inf)") -> Any:
    """Declare a real number that is compiled in."""
    return static(default=default, check=functools.partial(checks.constant, interval=within))


def choice(*, default: str | None, among: Collection[str]) -> Any:
    """Declare one of some names, which is compiled in."""
    check = functools.partial(checks.choice, options=among)
    return field(default, check, static=True, is_choice=True)


def flag(*, default: bool | None = False) -> Any:
    """Declare True or False, which is compiled in."""
    return static(default=default, check=checks.flag)


def for_boxes(declared: Any) -> Any:
    """Mark a setting that only a box of actions uses. Without one, nothing stored shows it."""
    declared.metadata = MappingProxyType({**declared.metadata, "is_for_boxes": True})
    return declared


def derived() -> Any:
    """Declare something that is worked out from the other fields, and is no setting."""
    return dataclasses.field(default=None, init=False, repr=False, compare=False)


def check_unbatched(tree: Pytree) -> None:
    """Refuse numbers that `vmap` has stacked, used outside `vmap`."""
    for one in tree.settings():
        if one.metadata.get("is_number") and (shape := np.shape(getattr(tree, one.name))):
            raise ValueError(f"{one.name} holds a batch of shape {shape}: use jax.vmap over it")
