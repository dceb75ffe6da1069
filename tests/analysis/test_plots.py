import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex

import uccrl_jax as uj
from tests.synthetic import STEPS, never_run, results, without_setting

LONG = [
    "KernelUCRL with a Hoeffding bonus and no pooling at all",
    r"$\epsilon$-greedy Q-learning, $\epsilon_t = 1/\sqrt{t}$",
    "a_very_long_name_with_no_spaces_in_it_at_all_whatsoever_v2_final",
    "_hidden",
    "UCCRL-KD",
    "PSRL",
    "50% & more",
    "Uniform",
]
ENVS = ["An inventory with lost sales and a lead time", "queue", "river", "tilt", "peak", "vortex"]


def made(envs=2, learners=2, unit=1.0, names=LONG):
    sizes = np.outer(unit * 10.0 ** np.arange(envs), 1 + np.arange(learners))
    finals = sizes[..., None] * np.random.default_rng(0).lognormal(0, 0.2, (envs, learners, 4))
    return results(finals, env=ENVS[:envs], agent=names[:learners])


def legend_of(ax):
    legend = ax.get_legend() or ax.figure.legends[0]
    return [text.get_text().replace("\n", " ") for text in legend.get_texts()]


def boxes(figure):
    """Each panel, each piece of text that is drawn, and the legend."""
    figure.draw_without_rendering()
    parts = list(figure.legends)
    for ax in figure.axes:
        parts += [ax, ax.title, ax.get_legend()]
        for axis in (ax.xaxis, ax.yaxis):
            low, high = axis.get_view_interval()
            ticks = axis.get_major_ticks(len(axis.get_majorticklocs()))
            ticks += axis.get_minor_ticks(len(axis.get_minorticklocs()))
            parts += [axis.label, axis.offsetText]
            parts += [tick.label1 for tick in ticks if low <= tick.get_loc() <= high]
    shown = [x for x in parts if x and not (isinstance(x, plt.Text) and not x.get_text())]
    return [(x, x.get_window_extent()) for x in shown]


def assert_fits(figure):
    found = boxes(figure)
    for part, box in found:
        assert all(figure.bbox.padded(0.5).contains(*corner) for corner in box.corners()), part
    for (a, first), (b, second) in itertools.combinations(found, 2):
        assert not first.padded(-0.5).overlaps(second), (a, b)
    assert min(min(ax.bbox.size) for ax in figure.axes) / figure.dpi > 0.7


@pytest.mark.parametrize(
    ("envs", "learners", "unit", "options", "style"),
    [
        (1, 8, 1e5, {}, {}),
        (2, 2, 1e-7, {"math": True}, {"font.size": 11}),
        (3, 5, 1, {"of": "reward", "log": True}, {}),
        (6, 8, 1, {"notes": False}, {"font.size": 9, "font.family": "serif"}),
    ],
)
def test_nothing_overlaps_in_one_column(envs, learners, unit, options, style):
    data = made(envs, learners, unit)
    data.notes[:] = "tight radii × 0.3, 16 cells, told the span"
    with plt.rc_context(style):
        figure = uj.plot(data, width=3.25, **options).figure
    assert (figure.get_figwidth(), len(figure.axes)) == (3.25, envs)
    assert_fits(figure)


def test_each_panel_has_its_environments_means():
    data = made()
    for of, per, ylabel in [(None, 1, "Regret"), ("reward", STEPS, "Average reward per step")]:
        axes = uj.plot(data, of=of).figure.axes
        drawn = [[line.get_ydata() for line in ax.lines] for ax in axes]
        np.testing.assert_allclose(drawn, data[of or "regret"].mean("seed") / per)
        assert [ax.get_title().replace("\n", " ") for ax in axes] == ENVS[:2]
        assert axes[0].get_ylabel().replace("\n", " ") == ylabel


def test_the_users_axes():
    data = made(names=["a", "b"])
    ax = plt.subplots()[1]
    assert uj.plot(data.assign_coords(env=["x", "y"]), ax) is ax
    assert legend_of(ax) == ["x, a", "x, b", "y, a", "y, b"]
    figure, axes = plt.subplots(2, figsize=(3.25, 4.5), layout="constrained")
    assert uj.plot(data, axes) is axes[0]
    assert [len(ax.lines) for ax in axes] == [2, 2]
    assert_fits(figure)
    assert tuple(figure.get_size_inches()) == (3.25, 4.5)


def test_the_users_style_and_colours():
    data = made(1, 3, names=["a", "b", "c"])
    style = {
        "axes.prop_cycle": plt.cycler(color=["#111111", "#222222"]),
        "figure.figsize": (3, 2),
        "font.size": 6,
        "legend.fontsize": 5,
        "lines.linewidth": 3,
    }
    with plt.rc_context(style):
        ax = uj.plot(data, colors={"b": "red", "in another figure": "blue"})
    assert [to_hex(line.get_color()) for line in ax.lines] == ["#111111", "#ff0000", "#111111"]
    assert [line.get_linestyle() for line in ax.lines] == ["-", "-", "--"]
    assert to_hex(ax.collections[1].get_facecolor()) == "#ff0000"
    assert (ax.figure.get_figwidth(), ax.lines[0].get_linewidth()) == (3, 3)
    assert ax.get_xticklabels()[-1].get_fontsize() == ax.xaxis.label.get_fontsize() == 6
    assert ax.get_legend().get_texts()[0].get_fontsize() == 5


def test_labels_are_text_unless_mathematics_is_asked_for():
    data = made(1, 2, names=[r"$\epsilon$-greedy", "costs $5"])
    assert legend_of(uj.plot(data)) == [r"\$\epsilon\$-greedy", r"costs \$5"]
    assert legend_of(uj.plot(data, math=True)) == [r"$\epsilon$-greedy", r"costs \$5"]
    with pytest.raises(ValueError, match=r"cannot set '\$x\^\$' as mathematics"):
        uj.plot(made(1, 1, names=["$x^$"]), math=True)


def test_a_note_is_shown_only_where_it_is_true():
    data = made(names=["a", "b"]).assign_coords(env=["tilt", "queue"])
    data.notes[:, 0] = ["8 cells, told the span", "8 cells"]
    data.ok[1, 1, 0] = False
    assert legend_of(uj.plot(data)) == [
        "a (8 cells; in tilt: told the span)",
        "b (in queue: 1 failed seeds left out)",
    ]
    with pytest.warns(RuntimeWarning, match="1 failed runs are left out"):
        ax = uj.plot(data, notes=False)
    assert legend_of(ax) == ["a", "b"]
    assert not ax.figure.legends[0].get_title().get_text()


def test_no_curve_is_repeated_or_drawn_of_nothing():
    finals = np.random.default_rng(0).random((3, 2, 4))
    data = without_setting(results(finals, agent=["a", "b", "c"], scale=[0.5, 2]), "b", "scale")
    data = never_run(data, (data.agent == "c") & ((data["agent.scale"] == 2) | (data.seed > 1)))
    assert legend_of(uj.plot(data)) == [
        "a, scale = 0.5",
        "a, scale = 2.0",
        "b",
        "c, scale = 0.5 (only 2 seeds)",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"of": "regert"}, "did you mean 'regret'"),
        ({"of": "pseudo_regret"}, "queue gives no optimal_gain"),
        ({"width": 0}, "width must be in"),
        ({"colors": {"psrl": "red"}}, "unknown label in colors 'psrl'"),
        ({"colors": {"a": "rde"}}, "not a colour"),
        ({"ax": []}, "there are 2 environments"),
    ],
)
def test_bad_input_leaves_no_figure(options, message):
    data = made(names=["a", "b"])
    data["pseudo_regret"] = data.regret.where(data.env != "queue")
    with pytest.raises(ValueError, match=message):
        uj.plot(data, **options)
    assert not plt.get_fignums()
