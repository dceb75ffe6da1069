"""The base of the classes that users subclass, whose fields get validation without asking."""

import dataclasses
import inspect
from collections.abc import Hashable
from types import MappingProxyType
from typing import ClassVar

import jax
import numpy as np

from uccrl_jax.core import checks, fields
from uccrl_jax.core.compiler.functions import as_pytree, is_ours
from uccrl_jax.core.pytree import Pytree


class Extensible(Pytree):
    """A pytree that forgives, or refuses by name, the slips that dataclasses pass in silence."""

    _open_properties: ClassVar[tuple[str, ...]] = ()
    """Properties that a subclass may turn into fields."""

    def __init_subclass__(cls, *, kw_only: bool = False) -> None:
        inherited = {one.name: one.type for one in cls.settings()}
        # A dataclass would ignore a new default that has no annotation.
        defaults = {name: kind for name, kind in inherited.items() if name in vars(cls)}
        cls.__annotations__ = defaults | inspect.get_annotations(cls)
        super().__init_subclass__(kw_only=kw_only)
        if is_ours(cls):
            return
        taken = {name for base in filter(is_ours, cls.__mro__) for name in vars(base)}
        for setting in cls.settings():
            if setting.name in taken - {*inherited, *cls._open_properties}:
                raise TypeError(
                    f"{cls.__name__} has a setting named {setting.name}, which its base class "
                    "uses for something else: choose another name, or to override that, leave "
                    "out the annotation"
                )
            if setting.metadata.get("check") is None and setting.name in cls.__annotations__:
                setting.metadata = _implied_rules(setting)


def _implied_rules(setting: dataclasses.Field[object]) -> MappingProxyType[str, object]:
    """The validation of a field that declares none."""
    if setting.type in (float, "float") and not setting.metadata.get("static"):
        return fields.number(default=setting.default, within="[-inf, inf]").metadata
    check = _hashable if setting.metadata.get("static") else _leaves
    return MappingProxyType({**setting.metadata, "check": check, "is_optional": True})


def _hashable(name: str, value: object) -> Hashable:
    checks.refuse_tracer(name, value)
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return tuple(_hashable(name, item) for item in value)
    if not isinstance(value, Hashable):
        raise TypeError(f"{name} is static, so it must be hashable, as a tuple is; got {value!r}")
    return value


def _leaves(name: str, value: object) -> object:
    if callable(value):
        return as_pytree(name, value)
    for leaf in [] if isinstance(value, Pytree) else jax.tree.leaves(value):
        if not isinstance(leaf, int | float | np.ndarray | np.number | np.bool_ | jax.Array):
            raise TypeError(
                f"{name} is {value!r}, but a leaf must be made of numbers: declare the field as "
                "static(default=...)"
            )
    return value
