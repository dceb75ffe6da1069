"""A Griffe extension that shows only what is for users, and doctests as code.

Griffe reads the source. So it cannot see that `Pytree` makes its subclasses dataclasses, nor which
default a call such as `number(default=0.1)` declares.
"""

import inspect
import pkgutil
import re
from collections.abc import Iterator

import griffe

import uccrl_jax as uj
from uccrl_jax.core.pytree import Pytree

PUBLIC = [getattr(module, name) for module in (uj, uj.envs) for name in module.__all__]
CONSTRUCTED = uj.Agent, uj.Env, uj.BinnedKDE, uj.Smoothness
"""Users make these, and their subclasses. Other pytrees they only receive."""

INTERNAL = {
    "CellAgent": ["plays_by_budgets"],
    "Env": ["precise_gain", "without_masses"],
    "GainBound": ["from_scaled"],
    "Kernel": ["breaks", "envelope", "is_constant", "spacing", "transform"],
    "LearnerState": ["fail"],
    "Spec": ["keywords"],
}
"""Members that have no underscore because other modules use them, but are not for users."""

DOCTEST = re.compile(r"^( *)>>> .*(\n\1 *\S.*)*", re.MULTILINE)


class Reference(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        for one in list(_within(pkg)):
            if one.docstring:  # Markdown would take a doctest for a quotation
                one.docstring.value = DOCTEST.sub(r"\1```pycon\n\g<0>\n\1```", one.docstring.value)
            if isinstance(one, griffe.Class):
                _describe_class(one)
            elif isinstance(one, griffe.Attribute):
                one.annotation = None
            elif isinstance(one, griffe.Function):
                # Most annotations are unions of private aliases. Docstrings say it in words.
                for parameter in one.parameters:
                    parameter.annotation = None


def _within(parent: griffe.Object) -> Iterator[griffe.Object]:
    for member in parent.members.values():
        if not member.is_alias:
            yield member
            if member.is_module or member.is_class:
                yield from _within(member)


def _describe_class(described: griffe.Class) -> None:
    kind = pkgutil.resolve_name(described.path)
    for name in INTERNAL.get(described.name, []):
        described.members.pop(name, None)
    described.bases = [
        griffe.ExprName(base.__name__, parent=described.package) for base in _public_bases(kind)
    ]
    if issubclass(kind, CONSTRUCTED) and kind not in (uj.Agent, uj.Env):
        parameters = griffe.Parameters(
            *map(_parameter, inspect.signature(kind).parameters.values())
        )
        described.set_member("__init__", griffe.Function("__init__", parameters=parameters))
    elif issubclass(kind, Pytree | tuple):
        described.members.pop("__init__", None)


def _public_bases(kind: type) -> list[type]:
    """The nearest bases that the reference describes."""
    public = [base for base in kind.__mro__[1:] if any(base is name for name in PUBLIC)]
    return [base for base in public if not any(base in other.__mro__[1:] for other in public)]


def _parameter(parameter: inspect.Parameter) -> griffe.Parameter:
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    kind = griffe.ParameterKind[parameter.kind.name.lower()]
    return griffe.Parameter(parameter.name, kind=kind, default=default)
