"""Users' text, written so that LaTeX, Markdown and matplotlib show it as it is.

With `math`, whatever stands between two dollar signs is left to be set as mathematics.
"""

import re
import unicodedata
from collections.abc import Callable

FORMULA = r"\$[^$]+\$"

_GREEK = {
    letter: f"$\\{name.lower() if letter.islower() else name.title()}$"
    for letter in "αβγδζηθικλμνξπρστυχψωΓΔΘΛΞΠΣΥΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")]
}
# pdfLaTeX reads accented letters, but stops at Greek ones and at mathematical signs.
_SIGNS = {"ε": "varepsilon", "ϵ": "epsilon", "φ": "varphi", "ϕ": "phi", "≤": "leq", "≥": "geq"}
_SIGNS |= {"≈": "approx", "≠": "neq", "∞": "infty", "×": "times", "±": "pm", "√": "surd"}
_LATEX = str.maketrans(
    _GREEK
    | {sign: f"$\\{name}$" for sign, name in _SIGNS.items()}
    | {x: f"\\{x}" for x in "#$%&_{}"}
    | {x: f"{{{x}}}" for x in "[*"}  # at the start of a row, \\ would take them for its options
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "`": r"\textasciigrave{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "−": "$-$",
    }
)


def as_typed(label: object) -> str:
    """A grid's value, with all its digits. A column of floats makes 1.0 of the 1 that was typed."""
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def for_latex(text: str, math: bool = False) -> str:
    return _escaped(text, math, lambda x: re.sub("-(?=-)", "-{}", x.translate(_LATEX)))


def for_markdown(text: str, math: bool = False) -> str:
    """For a cell of a table, which a bar would end even inside a formula."""
    if math:
        text = re.sub(FORMULA, lambda x: x[0].replace(r"\|", r"\Vert{}"), text)
        text = re.sub(FORMULA, lambda x: x[0].replace("|", r"\vert{}"), text)
    return _escaped(text, math, lambda x: re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", x))


def for_matplotlib(text: str, math: bool = False) -> str:
    from matplotlib import rcParams

    if rcParams["text.usetex"]:
        return for_latex(text, math)
    if not rcParams["text.parse_math"]:
        return text
    return _escaped(text, math, lambda x: x.replace("$", r"\$"))


def _escaped(text: str, math: bool, escape: Callable[[str], str]) -> str:
    text = " ".join(text.splitlines())
    parts = re.split(f"({FORMULA})", text) if math else [text]
    return "".join(part if i % 2 else escape(part) for i, part in enumerate(parts))
