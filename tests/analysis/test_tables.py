import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import uccrl_jax as uj
from tests.synthetic import results


def cells(markdown):
    """The text that a Markdown reader finds in each cell."""
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    parts = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in parts for part in cell} <= {"text"}
    return ["".join(part.content for part in cell) for cell in parts]


def one_row(mean, low, high, agent="a"):
    return pd.DataFrame([{"agent": agent, "mean": mean, "low": low, "high": high}])


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((1234.567, 1111.1, 1388.8), "1230 [1110, 1390]"),
        ((0.51234, 0.50011, 0.52456), "0.512 [0.500, 0.525]"),
        ((-0.001, -2.04, 2.06), "0.0 [-2.0, 2.1]"),
        ((1.2345e-5, 1.1e-5, 1.4e-5), "(1.23 [1.10, 1.40]) × 10⁻⁵"),
        ((2.5e8, 2.4e8, 2.61e8), "(2.50 [2.40, 2.61]) × 10⁸"),
        ((100_000.25, 100_000, 100_000.5), "100000.2 [100000.0, 100000.5]"),
        ((50, 50 - 2e-6, 50 + 2e-6), "50"),
        ((0, 0, 0), "0"),
        ((12.3456, np.nan, np.nan), "12.3"),
        ((0.7123, -np.inf, np.inf), "0.712 [-∞, ∞]"),
        ((np.nan, np.nan, np.nan), "–"),
    ],
)
def test_digits_follow_the_interval(numbers, text):
    assert cells(uj.to_markdown(one_row(*numbers)))[-1] == text


@given(st.text("ab1 _%&|$\\`*[]()<>~#!{}^-;é", min_size=1).filter(lambda x: x == x.strip()))
def test_any_label_is_read_back_from_markdown(label):
    assert cells(uj.to_markdown(one_row(1, 0, 2, label)))[2] == label


def test_latex():
    finals = np.array([[[1, 2, 3], [10, 20, 30]]]) * np.array([1, 1e-6])[:, None, None]
    data = results(finals, env=["x_1", "y"], agent=["50% & $|$", "[η ≤ 1]"])
    assert uj.to_latex(uj.report(data), across="env").splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"Learner & x\_1 & y \\",
        r"\midrule",
        r"50\% \& \$\textbar{}\$ & $2.0\ [-0.5, 4.5]$ & $(2.0\ [-0.5, 4.5]) \times 10^{-6}$ \\",
        r"{[}$\eta$ $\leq$ 1] & $20\ [-5, 45]$ & $(2.0\ [-0.5, 4.5]) \times 10^{-5}$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_mathematics_on_request():
    table = one_row(1, 0, 2, r"$|\epsilon_t|$-greedy_2, $5")
    assert r"$|\epsilon_t|$-greedy\_2, \$5 &" in uj.to_latex(table, math=True)
    assert r"| $\vert{}\epsilon_t\vert{}$-greedy\_2, \$5 |" in uj.to_markdown(table, math=True)


def test_which_columns_are_shown():
    finals = np.random.default_rng(0).random((2, 1, 2, 4))
    finals[1, 0, 0, 0] = np.nan
    with pytest.warns(RuntimeWarning, match="failed seeds"):
        table = uj.report(results(finals, env=["x", "y"], agent=["a"], scale=[0.12341, 0.12342]))
    found = cells(uj.to_markdown(table))
    assert found[:6] == ["Environment", "Learner", "scale", "Seeds", "Failed", "Mean regret"]
    assert found[8:18:6] == ["0.12341", "0.12342"]
    assert cells(uj.to_markdown(table[:2]))[:4] == [*found[:3], "Mean regret"]
    wide = cells(uj.to_markdown(table[1:], ["agent.scale", "median"], across="env"))
    assert (wide[:3], wide[6:8]) == (["scale", "x: median", "y: median"], ["0.12341", ""])
    with pytest.raises(ValueError, match="some rows differ neither"):
        uj.to_markdown(table, ["agent", "mean"], across="env")
    with pytest.raises(ValueError, match="did you mean 'median'"):
        uj.to_latex(table, ["medain"])
    with pytest.raises(TypeError, match=r"rank\(data\)\.overall"):
        uj.to_latex(uj.rank(results(np.eye(3), agent=[*"abc"])))


def test_lengths_across_are_named():
    table = uj.report(results(np.ones((1, 2, 3)), agent=["a"], steps=[10, 20]))
    assert uj.to_markdown(table, across="steps").startswith("| Learner | steps = 10 | steps = 20 |")
