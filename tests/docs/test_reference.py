"""The reference is drawn from the docstrings, so they must be whole."""

import inspect
import re

import pytest

import uccrl_jax as uj
from scripts.examples import ROOT

REFERENCE = ROOT / "docs" / "reference"
PUBLIC = {
    f"{prefix}{name}": getattr(module, name)
    for prefix, module in {"": uj, "envs.": uj.envs}.items()
    for name in module.__all__
    if name not in ("__version__", "envs") and (module is uj or name not in uj.__all__)
}
MODULES = {name: x for name, x in PUBLIC.items() if inspect.ismodule(x)}
MEMBERS = {f"{prefix}.{x}": getattr(one, x) for prefix, one in MODULES.items() for x in one.__all__}


def takes_arguments(thing):
    is_made = inspect.isclass(thing) and issubclass(thing, uj.Agent | uj.Env | uj.BinnedKDE)
    return is_made or (callable(thing) and not inspect.isclass(thing))


def drawn_on(page):
    return re.findall(r"^::: uccrl_jax\.(\S+)", page.read_text(encoding="utf-8"), re.MULTILINE)


def test_the_reference_has_every_public_name_once():
    drawn = [name for page in REFERENCE.glob("*.md") for name in drawn_on(page)]
    assert not [name for name in PUBLIC if drawn.count(name) != 1]


def test_the_index_gives_each_names_page():
    index = (REFERENCE / "index.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| \[.*?\]\((\S+)\) \|(.*)", index, re.MULTILINE)
    listed = {name: page for page, row in rows for name in re.findall(r"`(\w+)`", row)}
    drawn = {name: page.name for page in REFERENCE.glob("*.md") for name in drawn_on(page)}
    expected = {name: drawn[name] for name in PUBLIC if name in uj.__all__}
    assert listed == expected | {"envs": "environments.md"}


@pytest.mark.parametrize(
    "name", [name for name, thing in (PUBLIC | MEMBERS).items() if takes_arguments(thing)]
)
def test_every_parameter_and_setting_is_in_a_docstring(name):
    thing = (PUBLIC | MEMBERS)[name]
    bases = [base for base in getattr(thing, "__mro__", ()) if base in PUBLIC.values()]
    text = "\n".join(one.__doc__ or "" for one in bases or [thing])
    entries = re.findall(r"^ +((?:\*{0,2}\w+, )*\*{0,2}\w+):", text, re.MULTILINE)
    named = {*re.findall(r"\w+", " ".join(entries)), *re.findall(r"`(\w+)", text)}
    assert not [x for x in inspect.signature(thing).parameters if x not in named]
