"""MkDocs hooks for what plain Markdown lacks: generated pages, and details of the layout."""

import inspect
import json
import re
from pathlib import Path

import typer
from markdown import Extension, Markdown
from markdown.inlinepatterns import SimpleTextInlineProcessor
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from PIL import Image

from uccrl_jax.cli.commands import app

ROOT = Path(__file__).parents[2]
NOTEBOOK = Path("tutorials/first-sweep.ipynb")
COMMANDS = "<!-- commands -->"
PICTURE = re.compile(r"!\[[^\]]*\]\(([^)]+\.png)\)")
PIXELS_AN_INCH = 130  # at which a figure's labels are about as large as the page's text


class Stars(Extension):
    """Keep the stars of ρ* and Q*, as a forge does. Python-Markdown takes two for emphasis."""

    def extendMarkdown(self, md: Markdown) -> None:
        star = SimpleTextInlineProcessor(r"(?<=(?<![\w*])[QVhπρ])(\*)(?!\*)")
        md.inlinePatterns.register(star, "star", 75)  # after code and links, before emphasis


@event_priority(50)  # before mkdocstrings takes its copy of the extensions
def on_config(config: MkDocsConfig) -> None:
    config.markdown_extensions.append(Stars())


def on_files(files: Files, config: MkDocsConfig) -> None:
    changes = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changes))
    files.append(File.generated(config, NOTEBOOK.with_suffix(".md").as_posix(), content=notebook()))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    # Links that on a forge lead to the changelog or the notebook lead here to their pages.
    markdown = re.sub(r"\]\(((?:\.\./)*)\.\./CHANGELOG\.md", r"](\1changelog.md", markdown)
    if not page.file.generated_by:
        markdown = markdown.replace(f"{NOTEBOOK.name})", f"{NOTEBOOK.stem}.md)")
        folder = Path(page.file.abs_src_path).parent
        markdown = PICTURE.sub(lambda found: found[0] + width(folder / found[1]), markdown)
    markdown = re.sub(r"(?<=\d) ± (?=\d)", "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}", markdown)
    return markdown.replace(COMMANDS, commands()) if COMMANDS in markdown else markdown


def width(picture: Path) -> str:
    """Pictures are drawn for print, so their width in inches says how large to show them."""
    if not picture.exists():  # MkDocs reports the broken link
        return ""
    with Image.open(picture) as image:
        inches = image.width / image.info.get("dpi", [PIXELS_AN_INCH])[0]
    return f'{{ width="{inches * PIXELS_AN_INCH:.0f}" }}'


def notebook() -> str:
    parts = []
    for cell in json.loads((ROOT / "docs" / NOTEBOOK).read_text(encoding="utf-8"))["cells"]:
        text = "".join(cell["source"])
        parts.append(f"```python\n{text}\n```" if cell["cell_type"] == "code" else text)
    parts.insert(1, f"[Download the notebook]({NOTEBOOK.name}){{ download .md-button }}")
    return "\n\n".join(parts)


def commands() -> str:
    """A section for each command, with what its `--help` prints."""
    lines = []
    for name, command in typer.main.get_command(app).commands.items():
        context = command.make_context(f"uccrl {name}", [], resilient_parsing=True)
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        lines += [f"## uccrl {name}", "", f"```text\n{usage}\n```", ""]
        lines += [inspect.cleandoc(command.help), ""]
        if records := [one.get_help_record(context) for one in command.params]:
            lines += ["| Argument or option | Meaning |", "|---|---|"]
            lines += [f"| <code>{_escaped(a)}</code> | {_escaped(b)} |" for a, b in records]
        lines.append("")
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """Help is plain text, apart from its backticks."""
    return re.sub(r"`[^`]*`|([|<*\[])", lambda x: f"&#{ord(x[1])};" if x[1] else x[0], text)
