"""From typed words to values."""

import decimal
from collections.abc import Mapping
from typing import TypeVar

from uccrl_jax.core import checks

Item = TypeVar("Item")


def count(name: str, text: str, high: int = checks.MAX_STEPS) -> int:
    """A whole number written as 1000000, 1_000_000 or 1e6."""
    try:
        value = decimal.Decimal(text)
        if 1 <= value <= high and value == int(value):
            return int(value)
    except decimal.InvalidOperation:
        pass
    return checks.integer(name, text, high=high)  # raises, in the words that Python users get


def named(kind: str, text: str, table: Mapping[str, Item]) -> tuple[str, Item]:
    """Look a name up, in any letter case and with - or _."""
    name = checks.choice(kind, text.strip().lower().replace("_", "-"), table)
    return name, table[name]
