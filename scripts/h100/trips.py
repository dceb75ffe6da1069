"""Counting, on a CPU, how often the loops and branches of a program for a GPU are run."""

import collections
import contextlib
import functools
import re
import traceback
import zlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
from jax import lax

from scripts.h100.hlo import Instruction, Trips

Counts = collections.Counter[tuple[str, int | None]]
"""Calls of each body of each loop or conditional, and under None those of the whole."""

_BODIES = {"while_loop": slice(1, 2), "fori_loop": slice(2, 3), "cond": slice(1, 3)}


@contextlib.contextmanager
def labelled(counts: Counts | None = None) -> Iterator[None]:
    """Name each loop and conditional by where it is traced. With `counts`, count them too."""

    def tick(label: str, body: int | None) -> None:
        if counts is not None:
            counts[label, body] += 0  # so that it is known, even if it never runs
            jax.debug.callback(lambda: counts.update([(label, body)]))

    def counted(label: str, body: int, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: (tick(label, body), function(*args))[1]

    def call(name: str, original: Callable[..., Any], *given: Any, **options: Any) -> Any:
        args = list(given)
        bodies = list(args[1]) if name == "switch" else args[_BODIES[name]]
        stack = [x[:2] for x in traceback.extract_stack() if "/uccrl_jax/" in x.filename]
        place = zlib.crc32(repr(stack[-3:]).encode())
        label = f"at_{getattr(bodies[0], '__name__', '').strip('<>')}_{place:08x}"
        # The false branch is number 0.
        order = reversed(range(2)) if name == "cond" else range(len(bodies))
        bodies = list(map(functools.partial(counted, label), order, bodies))
        args[_BODIES.get(name, slice(1, 2))] = [bodies] if name == "switch" else bodies
        tick(label, None)
        with jax.named_scope(label):
            return original(*args, **options)

    names = [*_BODIES, "switch"]
    with mock.patch.multiple(
        lax, **{name: functools.partial(call, name, getattr(lax, name)) for name in names}
    ):
        jax.clear_caches()
        yield


def label_of(instruction: Instruction) -> str:
    """Empty for a loop that JAX or XLA made."""
    return "".join(re.findall(r"\b(at_\w+)\)*/(?:while|cond)$", instruction.scope))


def once(instruction: Instruction) -> list[float]:
    """As if every loop's body and every branch ran once."""
    return [1.0] * (1 if instruction.opcode == "while" else len(instruction.callees))


def measured(counts: Counts) -> Trips:
    def trips(instruction: Instruction) -> list[float]:
        if (label := label_of(instruction), None) not in counts:
            raise LookupError(f"no trips were counted for {instruction.scope or instruction.name}")
        bodies = range(len(once(instruction)))
        return [counts[label, body] / max(counts[label, None], 1) for body in bodies]

    return trips
