"""The manual's examples, for scripts that measure them."""

import re
from pathlib import Path
from typing import Any


def from_manual(page: str, name: str, *blocks: int) -> Any:
    """Something that the numbered examples of a page define."""
    text, names = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8"), {}
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    for block in blocks:
        exec(examples[block].partition("uj.check_env")[0], names)
    return names[name]
