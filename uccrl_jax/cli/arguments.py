"""From typed words to values."""

import decimal
import tomllib
from collections.abc import Iterable

from uccrl_jax.core import checks


def count(name: str, given: object, low: int = 1, high: int = checks.MAX_STEPS) -> int:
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


def match(kind: str, text: object, names: Iterable[str]) -> str:
    """The name that was meant, in any letter case and with - or _."""
    known = list(dict.fromkeys(names))
    found = alike(str(text), known)
    # Names such as L and l must be typed exactly.
    return found[0] if len(found) == 1 else checks.choice(kind, text, known)


def alike(text: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if _loose(name) == _loose(text)]


def shard(text: str) -> tuple[int, int]:
    index, slash, total = text.partition("/")
    if not slash:
        raise ValueError(f"--shard must look like 3/8, got {text!r}")
    return count("i in --shard i/n", index, low=0), count("n in --shard i/n", total)


def option(text: str) -> tuple[str, object]:
    """KEY=VALUE, with the value read as in TOML if that changes nothing that Slurm will see."""
    key, equals, typed = text.partition("=")
    if not equals:
        raise ValueError(f"--option must look like timeout_min=120, got {text!r}")
    key = key.replace("-", "_")
    try:
        value = tomllib.loads(f"value = {typed}")["value"]
    except tomllib.TOMLDecodeError:
        return key, typed
    # 02:00:00 is no time of day, and the account 1e3 is not 1000.0.
    is_number = isinstance(value, int | float) and (str(value) == typed or "slurm_" not in key)
    return key, value if is_number or isinstance(value, str | bool | list | dict) else typed


def _loose(text: str) -> str:
    return text.strip().lower().replace("_", "-")
