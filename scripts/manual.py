"""For scripts that measure the manual's examples, and print its tables."""

import ast
import sys
from collections.abc import Callable
from typing import Any

from scripts.examples import ROOT, blocks

_DEFINITIONS = ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef


def from_manual(page: str, name: str) -> Any:
    """What a page calls `name`. Of the code before it, only imports and definitions are run."""
    code = "".join(x.code for x in blocks(ROOT / "docs" / page) if x.language == "python")
    names: dict[str, Any] = {}
    for statement in ast.parse(code).body:
        source = ast.unparse(statement)
        if isinstance(statement, _DEFINITIONS) or source.startswith(f"{name} ="):
            exec(source, names)
        if name in names:
            return names[name]
    raise LookupError(f"{page} does not define {name}")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def run_parts(*parts: Callable[[], None]) -> None:
    """Run the parts that the command line names, or all of them."""
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
