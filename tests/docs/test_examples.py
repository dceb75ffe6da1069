"""Every fenced block of the manual runs, as it is typed. docs/explanation/code.md has the rules."""

import contextlib
import importlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from scripts import examples
from scripts.examples import PAGES, README, ROOT, Runner

WITH_LONG_RUNS = ["README.md", "idea-to-figure.md"]
NEEDS = {"gymnax": r"gymnax\b", "gymnasium": r"import gymnasium", "submitit": r"uccrl submit"}
SECONDS_A_BLOCK = 600

pytestmark = pytest.mark.usefixtures("standard_promotion", "cache_for_subprocesses")


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def marked(page):
    mark = pytest.mark.long if page.name in WITH_LONG_RUNS else pytest.mark.slow
    return pytest.param(page, id=name_of(page), marks=mark)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The reader's empty folder, from which modules can be imported, with `uccrl` on the PATH."""
    (folder := tmp_path / "reader").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    yield folder
    for module in folder.glob("*.py"):  # another page may have its own of the same name
        sys.modules.pop(module.stem, None)


def run_blocks(blocks):
    names = {}
    for block in blocks:
        if block.file_name:
            Path(block.file_name).write_text(block.code, encoding="utf-8")
            importlib.invalidate_caches()
        if block.language == "sh":
            run_in_shell(block)
        elif block.language == "python":
            if not names or block.page == README:  # its readers copy one block at a time
                names = {"__name__": "example"}
            # The blank lines give a traceback the page's own line numbers.
            exec(compile("\n" * block.line + block.code, f"<{name_of(block.page)}>", "exec"), names)


def run_in_shell(block):
    with subprocess.Popen(["bash", "-e", "-c", block.code], start_new_session=True) as shell:
        try:
            status = shell.wait(SECONDS_A_BLOCK)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert status == 0, f"{block} failed:\n{block.code}"


@pytest.mark.parametrize("page", [marked(x) for x in PAGES if examples.run_by(Runner.PAGE, x)])
def test_a_page_runs(page, folder, slurm):
    blocks = examples.run_by(Runner.PAGE, page)
    code = re.sub(r"#.*", "", "".join(block.code for block in blocks))
    for module, use in NEEDS.items():
        if re.search(use, code):
            pytest.importorskip(module)
    run_blocks(blocks)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_something_runs_every_block(page):
    faults = examples.faults(examples.blocks(page))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("```\nuccrl list\n```", "its language"),
        ("- A list:\n\n    ```bash\n    uccrl list\n    ```", "its language"),
        ("```sh\nuccrl figures regret  # or --quick\n```", "in prose"),
        ("```sh\npython -m scripts.control\n```", "in prose"),
        ("```sh\nuccrl check-device\nuccrl list\n```", "of their own"),
        ("```sh\npip install .\n```", "may install"),
        ("```toml\nseeds = 2\n```", "its file's name"),
        ("```sh\nuccrl run a.toml\n```\n```toml\n# a.toml\n```", "no later sh block"),
    ],
)
def test_a_block_that_nothing_runs_is_found(text, reason):
    (fault,) = examples.faults(examples.parse(ROOT / "docs/page.md", text))
    assert reason in fault


def test_blocks_share_their_files_and_names_and_a_failing_line_fails(folder):
    page = (
        "```python\n# mine.py\nsize = 3\n```\n"
        "```python\nimport mine\nopen('area', 'w').write(str(size * mine.size))\n```\n"
        "```sh\ncp area copy\nfalse\ntouch beyond\n```\n"
    )
    with pytest.raises(AssertionError, match=r"docs/page\.md:9 failed"):
        run_blocks(examples.parse(ROOT / "docs/page.md", page))
    assert (folder / "copy").read_text() == "9"
    assert not (folder / "beyond").exists()
