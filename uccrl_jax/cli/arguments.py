"""From typed words to values."""

import decimal
from collections.abc import Iterable
from typing import Any

from uccrl_jax.core import checks


def count(name: str, given: Any, low: int = 1, high: int = checks.MAX_STEPS) -> int:
    """A whole number written as 1000000, 1_000_000 or 1e6."""
    try:
        if (
            isinstance(given, str)
            and low <= (value := decimal.Decimal(given)) <= high
            and value == int(value)
        ):
            return int(value)
    except decimal.InvalidOperation:
        pass
    return checks.integer(name, given, low, high)


def match(kind: str, text: Any, names: Iterable[str]) -> str:
    """The name that was meant, in any letter case and with - or _."""
    known = list(dict.fromkeys(names))
    alike = [name for name in known if _loose(name) == _loose(str(text))]
    # Names such as L and l must be typed exactly.
    return alike[0] if len(alike) == 1 else checks.choice(kind, text, known)


def shard(text: str) -> tuple[int, int]:
    index, slash, total = text.partition("/")
    if not slash:
        raise ValueError(f"--shard must look like 3/8, got {text!r}")
    return count("i in --shard i/n", index, low=0), count("n in --shard i/n", total)


def _loose(text: str) -> str:
    return text.strip().lower().replace("_", "-")
