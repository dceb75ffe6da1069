"""Recognising the spaces of gymnax and Gymnasium, without importing either."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeGuard

import numpy as np

from uccrl_jax.core.types import Truth


class _Discrete(Protocol):
    n: int


class _Shaped(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype

    def contains(self, x: np.ndarray) -> Truth: ...


class _Composite(Protocol):
    spaces: Sequence[object] | Mapping[str, object]


def is_a(kind: str, thing: object) -> bool:
    """`isinstance` by the name of the class, since either library may be missing."""
    return any(base.__name__ == kind for base in type(thing).__mro__)


def is_discrete(space: object) -> TypeGuard[_Discrete]:
    return is_a("Discrete", space)


def is_box(space: object) -> TypeGuard[_Shaped]:
    return is_a("Box", space)


def is_composite(space: object) -> TypeGuard[_Composite]:
    return is_a("Tuple", space) or is_a("Dict", space)


def is_shaped(space: object) -> TypeGuard[_Shaped]:
    return getattr(space, "shape", None) is not None


def is_continuous(space: Any) -> bool:
    return is_box(space) and np.dtype(space.dtype).kind == "f"


def first_value(space: _Discrete) -> int:
    return int(getattr(space, "start", 0))
