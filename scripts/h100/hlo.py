"""What a program that XLA compiled for a GPU asks of the card, read from `Compiled.as_text()`."""

import collections
import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_LINE = re.compile(r"  (ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(.*)")
_ARRAY = re.compile(r"(pred|[a-z]+(\d+))\[([\d,]*)\]")
_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_NO_KERNEL |= {"after-all", "add-dependency", "copy-done", "fusion-done", "async-done"}
_CONTROL = {"while", "conditional", "call"}
_PARTIAL_READS = {"gather", "dynamic-slice", "slice"}
_IN_PLACE = {"scatter", "dynamic-update-slice"}


class Instruction(NamedTuple):
    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str
    is_root: bool

    @property
    def bytes(self) -> int:
        return sum(size * width for size, width in self._arrays())

    @property
    def numbers(self) -> int:
        return sum(size for size, _ in self._arrays())

    @property
    def scope(self) -> str:
        return "".join(re.findall(r'op_name="(.*?)"', self.attributes))

    @property
    def known_trips(self) -> int | None:
        found = re.search(r'known_trip_count":\{"n":"(\d+)"', self.attributes)
        return found and int(found[1])

    @property
    def callees(self) -> list[str]:
        """A loop's condition and body, a conditional's branches from 0 or false, or a kernel."""
        keys = (
            "condition body calls to_apply branch_computations false_computation true_computation"
        )
        listed = (
            re.findall(rf"\b{key}=(\{{.*?\}}|%[\w.-]+)", self.attributes) for key in keys.split()
        )
        return re.findall(r"%([\w.-]+)", " ".join(map("".join, listed)))

    def _arrays(self) -> Iterator[tuple[int, int]]:
        for _, bits, sizes in _ARRAY.findall(self.shape):
            yield math.prod(map(int, re.findall(r"\d+", sizes))), int(bits or 8) // 8


Computation = dict[str, Instruction]
Trips = Callable[[Instruction], list[float]]
"""How often a loop of unknown length runs its body, or a conditional each branch, each time."""


class Program:
    def __init__(self, text: str) -> None:
        self.computations: dict[str, Computation] = {}
        for line in text.splitlines():
            if head := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
                current = self.computations[head[2]] = {}
                self.entry = head[2]  # the last one is
            elif found := _LINE.match(line):
                root, name, shape, opcode, operands, attributes = found.groups()
                operands = re.findall(r"%([\w.-]+)", operands)
                current[name] = Instruction(name, shape, opcode, operands, attributes, bool(root))

    def instructions(self, name: str) -> Iterator[Instruction]:
        """Those of a computation and of its loops and branches, but not the insides of kernels."""
        for instruction in self.computations[name].values():
            yield instruction
            if instruction.opcode in _CONTROL:
                for callee in instruction.callees:
                    yield from self.instructions(callee)

    def cost(self, name: str, trips: Trips) -> collections.Counter[str]:
        """A call's launches, trips to the host, bytes read and written, and atomic additions."""
        total: collections.Counter[str] = collections.Counter()
        for instruction in self.computations[name].values():
            if instruction.opcode in _NO_KERNEL:
                continue
            if instruction.opcode not in _CONTROL:
                total.update(self.kernel_cost(name, instruction))
                continue
            if instruction.opcode == "call":
                calls = [1.0]
            elif instruction.opcode == "conditional":
                calls = trips(instruction)
                total["host"] += 1
            elif instruction.known_trips is None:
                [count] = trips(instruction)
                calls = [count + 1, count]
                total["host"] += count + 1
            else:
                calls = [0, instruction.known_trips]
            for count, callee in zip(calls, instruction.callees, strict=True):
                total.update({k: count * x for k, x in self.cost(callee, trips).items()})
        return total

    def most_written(self, name: str) -> int:
        """The most bytes that one kernel writes, in a computation or its loops and branches."""
        return max(
            (
                max(map(self.most_written, x.callees))
                if x.opcode in _CONTROL
                else self.kernel_cost(name, x)["written"]
                for x in self.computations[name].values()
                if x.opcode not in _NO_KERNEL
            ),
            default=0,
        )

    def kernel_cost(self, name: str, kernel: Instruction) -> dict[str, int]:
        """A slice, a gather or a write in place counts only the bytes that it touches."""
        if kernel.opcode == "fusion":
            inside = self.computations[kernel.callees[0]]
            inputs = [x for x in inside.values() if x.opcode == "parameter"]
            [root] = (x for x in inside.values() if x.is_root)
        else:
            inputs, root = [self.computations[name][x] for x in kernel.operands], kernel
            inside = {x.name: x for x in [*inputs, root]}
        if kernel.opcode == "fusion-start":  # an asynchronous copy of a slice
            return {"launches": 1, "read": inputs[-1].bytes, "written": inputs[-1].bytes}
        scattered = (inside[x.operands[-1]] for x in inside.values() if x.opcode == "scatter")
        return {
            "launches": 1,
            "read": sum(_read(inside, x) for x in inputs),
            "written": _written(inside, root),
            "atomics": sum(x.numbers for x in scattered),
        }


def _read(inside: Computation, array: Instruction) -> int:
    def by(user: Instruction) -> int:
        is_first = user.operands[0] == array.name
        if user.opcode in ("bitcast", "reshape"):
            return _read(inside, user) if not user.is_root else array.bytes
        if is_first and user.opcode in _PARTIAL_READS:
            return user.bytes
        return 0 if is_first and user.opcode in _IN_PLACE else array.bytes

    return min(array.bytes, sum(by(x) for x in inside.values() if array.name in x.operands))


def _written(inside: Computation, result: Instruction) -> int:
    match result.opcode:
        case "tuple" | "bitcast":
            return sum(_written(inside, inside[x]) for x in result.operands)
        case "dynamic-update-slice":
            return inside[result.operands[1]].bytes
        case "scatter":
            return 2 * inside[result.operands[-1]].bytes
    return result.bytes
