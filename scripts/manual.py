"""For scripts that measure the manual's examples, and print its tables."""

import ast
import re
from pathlib import Path
from typing import Any

_DEFINITIONS = ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef


def from_manual(page: str, name: str) -> Any:
    """What a page calls `name`. Of the code before it, only imports and definitions are run."""
    text, names = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8"), {}
    for statement in ast.parse("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))).body:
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
