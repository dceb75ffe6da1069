"""What tells a plot's curves apart: their styles, and their entries in the legend."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from uccrl_jax.analysis.layout import styled
from uccrl_jax.core import checks

if TYPE_CHECKING:
    from matplotlib.typing import ColorType

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", (0, (3, 1, 1, 1, 1, 1)))


def styles(
    names: Sequence[Sequence[str]], colors: "Mapping[str, ColorType]"
) -> list[dict[str, Any]]:
    """Keywords for each curve's line. `names` are what `colors` may call it, narrowest first."""
    from matplotlib.colors import is_color_like, to_hex

    checks.instance("colors", colors, Mapping, '{"uccrl": "tab:red"}')
    for name, value in colors.items():
        if not is_color_like(value):
            raise ValueError(f"colors has {value!r} for {name!r}, which is not a colour")
    known = dict.fromkeys(itertools.chain(*names))
    if colors and not colors.keys() & known:  # one dict may serve all the figures of a paper
        checks.choice("label in colors", next(iter(colors)), known)

    cycle = itertools.cycle(styled("axes.prop_cycle", [{"linestyle": x} for x in DASHES]))
    found, uses = [], collections.Counter[str]()
    for own, ours, given in zip(names, itertools.cycle(COLOURS), cycle):
        style: dict[str, Any] = {"color": ours} | given
        style["color"] = next((colors[x] for x in own if x in colors), style["color"])
        colour = to_hex(style["color"])
        if repeats := uses[colour]:
            style.setdefault("linestyle", DASHES[repeats % len(DASHES)])
        uses[colour] += 1
        found.append(style)
    return found


def entry(label: str, notes: Mapping[str, Sequence[str]]) -> str:
    """A curve's label with its notes, given by panel. One that is true of only some names them."""
    places: dict[str, list[str]] = {}
    for panel, own in notes.items():
        for note in dict.fromkeys(own):
            places.setdefault(note, []).append(panel)
    groups: dict[tuple[str, ...], list[str]] = {tuple(notes): []}
    for note, panels in places.items():
        groups.setdefault(tuple(panels), []).append(note)
    parts = [
        f"in {' and '.join(panels)}: " * (len(panels) < len(notes)) + ", ".join(own)
        for panels, own in groups.items()
        if own
    ]
    return f"{label} ({'; '.join(parts)})" if parts else label
