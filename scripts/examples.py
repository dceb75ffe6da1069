"""The fenced blocks of the manual, and what runs each of them."""

import enum
import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
PAGES_THAT_INSTALL = README, ROOT / "docs/tutorials/first-run.md"
NOTEBOOK = ROOT / "docs/tutorials/first-sweep.ipynb"

_FENCED = re.compile(r"^ *(```+|~~~+)([^\n]*)\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"# ([\w-]+\.(?:py|toml))\n")


class Runner(enum.Enum):
    PAGE = "tests/docs/test_examples.py, with the rest of its page"
    INSTALL = "scripts/installed.py, in a copy of the checkout"
    DEVICE = "scripts/installed.py, outside the checkout"
    CI = ".ci/run itself"
    TOO_SLOW = "nothing, since it takes many minutes"


# The first pattern that a command matches decides. Any other command runs with its page.
_SPECIAL = {
    r"(python3? -m )?pip install |python3? -m venv |(source|\.) \S+/activate$": Runner.INSTALL,
    r"scripts/demo\.sh$": Runner.INSTALL,
    r"uccrl check-device": Runner.DEVICE,
    r"scripts/test\.sh( --all)?$|mkdocs build --strict$|\.ci/run$": Runner.CI,
    r"uccrl figures(?!.* --quick)|python3? -m scripts\.|scripts/|mkdocs ": Runner.TOO_SLOW,
}


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str

    def __str__(self) -> str:
        return f"{self.page.relative_to(ROOT)}:{self.line}"

    @property
    def file_name(self) -> str | None:
        """The name under which it is saved, if its first line is a comment with only that."""
        found = _FILE_NAME.match(self.code) if self.language in ("python", "toml") else None
        return found[1] if found else None

    @property
    def runners(self) -> set[Runner]:
        """What runs its commands. A block that keeps the rules has one runner, or is text."""
        if self.language != "sh":
            return {Runner.PAGE} if self.language in ("python", "toml") else set()
        lines = self.code.replace("\\\n", " ").splitlines()
        commands = [re.sub(r"(^|\s)#.*", "", line).strip() for line in lines]
        return {_runner(command) for command in commands if command}


def blocks(page: Path) -> list[Block]:
    return parse(page, page.read_text(encoding="utf-8"))


def parse(page: Path, text: str) -> list[Block]:
    return [
        Block(page, text.count("\n", 0, x.start()) + 1, x[2].strip(), textwrap.dedent(x[3]))
        for x in _FENCED.finditer(text)
    ]


def run_by(runner: Runner, *pages: Path) -> list[Block]:
    return [block for page in pages for block in blocks(page) if block.runners == {runner}]


def faults(found: list[Block]) -> list[str]:
    """For each of a page's blocks that nothing runs, where it is and what to do."""
    reasons = [(block, _fault(block, found[i + 1 :])) for i, block in enumerate(found)]
    return [f"{block}: {reason}" for block, reason in reasons if reason]


def _runner(command: str) -> Runner:
    return next((who for rule, who in _SPECIAL.items() if re.match(rule, command)), Runner.PAGE)


def _fault(block: Block, later: list[Block]) -> str | None:
    if block.language not in ("python", "sh", "toml", "text"):
        return "its language must be python, sh, toml or text"
    if Runner.TOO_SLOW in block.runners:
        return "CI cannot run such a command, so name it in prose"
    if len(block.runners) > 1:
        return "lines that install, test or check a device need a block of their own"
    if Runner.INSTALL in block.runners and block.page not in PAGES_THAT_INSTALL:
        return "only the README and the first tutorial may install"
    if block.language == "toml":
        if not block.file_name:
            return "its first line must be a comment with its file's name"
        shell = [x.code for x in later if x.language == "sh" and x.runners == {Runner.PAGE}]
        if not any(block.file_name in code.split() for code in shell):
            return f"no later sh block uses {block.file_name}"
    return None
