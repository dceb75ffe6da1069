import importlib.util
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import uccrl_jax as uj
from uccrl_jax import agents, envs
from uccrl_jax.cli import main
from uccrl_jax.cli.figures import _guest
from uccrl_jax.figures.leaderboard import entrants, pages
from uccrl_jax.figures.leaderboard.classes import CLASSES
from uccrl_jax.figures.leaderboard.runs import FIRST_TUNING_SEED, Entry
from uccrl_jax.figures.leaderboard.standings import standings

PUBLISHED = Path(__file__).parents[2] / "docs" / "leaderboard"
MINE = """
import jax
import numpy as np
import uccrl_jax as uj

class Coin(uj.Agent):
    left: float = uj.number(default=0.5, within="[0, 1]")
    tuning_grid = {"left": np.array([0.9, 0.0, 0.3])}

    def act(self, spec, memory, obs, t, key):
        return jax.random.bernoulli(key, self.left).astype(int) % spec.num_actions

class Greedy(Coin):
    tuning_grid = {"left": [i / 10 for i in range(11)]}

class Typo(Coin):
    tuning_grid = {"lef": [0.1]}

class Outside(Coin):
    tuning_grid = {"left": [0.1, 2]}

class Wild(Coin):
    tuning_grid = {}

    def act(self, spec, memory, obs, t, key):
        return 7 * super().act(spec, memory, obs, t, key)

class Staged(Coin):
    is_episodic = True
"""


@pytest.fixture
def leaderboard(tmp_path, monkeypatch, capsys):
    """Runs the command beside a module of the user's, and returns its status and messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("rival.py").write_text(MINE)

    def call(*options):
        sys.modules.pop("rival", None)
        with pytest.raises(SystemExit) as stop:
            main(["figures", "leaderboard", "--quick", *options])
        return stop.value.code, capsys.readouterr().err

    yield call
    sys.modules.pop("rival", None)


@pytest.mark.slow
def test_a_users_learner_is_tuned_on_other_seeds_and_ranked(leaderboard, monkeypatch):
    finite = CLASSES["finite"]
    monkeypatch.setitem(CLASSES, "finite", finite._replace(learners=("OptimisticQ",)))
    options = "--only", "Finite", "--agent", "rival:Coin"
    assert leaderboard(*options)[0] == 0
    folder = Path("figures/leaderboard-quick")
    results = pd.read_csv(folder / "finite.csv").set_index(["learner", "settings"])

    def regret(agent, seed):
        key = jax.random.key(seed)
        return uj.run(agent, uj.envs.RiverSwim(), key, 5000, gap_regret=True).gap_regret[-1].item()

    grid = [(d, s) for d in (0.99, 0.9) for s in (1, 0.25, 0.05, 0.01, 0.001)]
    tried = {x: regret(uj.OptimisticQ(discount=x[0], scale=x[1]), FIRST_TUNING_SEED) for x in grid}
    discount, scale = min(tried, key=tried.get)
    assert results.choice["OptimisticQ", "tuned"] == f"discount={discount}, scale={scale}"
    for settings, chosen in ("default", {}), ("tuned", {"discount": discount, "scale": scale}):
        finals = [regret(uj.OptimisticQ(**chosen), seed) for seed in range(4)]
        row = results.loc["OptimisticQ", settings]
        assert [row["mean"], row.worst] == pytest.approx([np.mean(finals), max(finals)])
        assert row.seconds > 0

    # Always swimming right is optimal.
    assert results.loc["rival:Coin", "tuned"][["choice", "worst"]].tolist() == ["left=0.0", 0]
    ranking = pd.read_csv(folder / "finite-ranking.csv")
    assert ranking.iloc[0][["learner", "settings"]].tolist() == ["rival:Coin", "tuned"]
    text = (folder / "finite.md").read_text(encoding="utf-8")
    assert "Do not cite" in text
    assert "| tuned: left=0.0 | 0 |" in text

    # Times would differ if anything ran again.
    before = (folder / "finite.csv").read_bytes()
    assert leaderboard(*options)[0] == 0
    assert (folder / "finite.csv").read_bytes() == before

    # Another grid adds to the stored runs.
    Path("rival.py").write_text(MINE.replace("0.9, 0.0, 0.3", "0.9, 0.3"))
    assert leaderboard(*options)[0] == 0
    assert "tuned: left=0.3" in (folder / "finite.md").read_text(encoding="utf-8")

    status, said = leaderboard("--only", "finite", "--agent", "rival:Wild")
    assert status == 1
    assert "For rival:Wild on RiverSwim, 6 states, 4 of 4 runs failed" in said

    Path("rival.py").write_text(MINE.replace("key, self.left)", "key, self.left / 2)"))
    status, said = leaderboard(*options)
    assert status == 2
    assert f"delete {Path('figures/sweeps-quick/leaderboard/rival-coin')}" in said


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--only finit", "did you mean 'finite'"),
        ("--agent rival:Greedy", "11 combinations, but each learner may try 10"),
        ("--agent rival:Typo", "did you mean 'left'"),
        ("--agent rival:Outside", "cannot be tuned with left=2"),
        ("--agent rival:Absent", "cannot import"),
        ("--agent jax:devices", "a subclass of Agent"),
        ("--agent rival:Staged --only finite", "can run in none of the classes"),
        ("--agent rival:Coin --only continuing-box", "finite number of actions"),
    ],
)
def test_bad_input_is_refused_before_any_work(leaderboard, options, cause):
    status, said = leaderboard(*options.split())
    assert status == 2
    assert cause in said
    assert not Path("figures").exists()


def test_the_control_classes_name_gymnax_if_it_is_missing(leaderboard, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    status, said = leaderboard("--only", "control")
    assert status == 2
    assert "without gymnax" in said


def test_a_stock_learner_goes_by_its_label_or_its_name():
    labels = [_guest(name).label for name in ("kl-ucrl", "sccal-plus", "UCCRL", "local_ucrl")]
    assert labels == ["KL-UCRL", "SCCAL+", "UCCRL", "LocalUCRL"]


def test_its_options_are_refused_for_other_figures(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["figures", "--agent", "psrl"])
    assert "are for `uccrl figures leaderboard`" in capsys.readouterr().err


def entry(learner, benchmark, finals):
    """With returns [settings, seeds], where NaN is a failed run."""
    finals, labels = np.float32(finals), ["default", "tuned"][: len(finals)]
    runs, curves = ("agent", "seed"), ("agent", "seed", "step")
    variables = {
        "recent_return": (curves, finals[..., None]),
        "finished_episodes": (curves, np.ones_like(finals, int)[..., None]),
        "ok": (runs, ~np.isnan(finals)),
        "status": (runs, np.isnan(finals).astype(int)),
        "notes": ("agent", [""] * len(labels)),
    }
    about = {"seconds": [8.0] * len(labels), "device": "cpu", "machine": "any"}
    data = xr.Dataset(variables, {"agent": labels, "seed": range(4), "step": [10]}, about)
    return Entry(learner, benchmark, "scale=2" * (len(labels) - 1), data)


def test_returns_rank_upwards_failures_count_and_labels_stay_text():
    odd = "a|b *c* $x$"
    entries = [
        entry(odd, "Puddle world", [[5, 6, 7, np.nan], [9, 10, 11, 12]]),
        entry("Uniform", "Puddle world", [[1, 2, 3, 4]]),
    ]
    with pytest.warns(RuntimeWarning, match="counts as the worst"):
        found = standings(entries, "recent_return")
    np.testing.assert_array_equal(
        found.results[["worst", "failed", "seconds"]], [[np.nan, 1, 2], [9, 0, 2], [1, 0, 2]]
    )
    # Of 12 runs, the middle two of each beat 9 and 10, 5 and 6, and 2 and 3. A tie counts half.
    assert found.ranking.iqm.tolist() == pytest.approx([10 / 12, 6 / 12, 3 / 12])
    assert found.ranking.learner.tolist() == [odd, odd, "Uniform"]
    text = pages.page(found, CLASSES["control"], "control.png", quick=False)
    assert r"| a\|b \*c\* \$x\$ | tuned: scale=2 | 10.5 [" in text
    assert text.index("| Uniform | default | 2.5") < text.index("| default | 6.0")
    [ax] = pages.picture(found.ranking, "Control", quick=False).axes
    assert ax.get_yticklabels()[0].get_text() == r"a|b *c* \$x\$"


def test_every_learner_and_benchmark_is_entered_with_the_same_budget():
    stock = entrants.stock()
    entered = {type(stock[x].agent) for one in CLASSES.values() for x in one.learners}
    assert entered == set(agents.BY_NAME.values()) - {uj.FixedPolicy}
    makers = [x.make for one in CLASSES.values() for x in one.benchmarks.values()]
    assert {getattr(make, "func", make) for make in makers} >= set(envs.BY_NAME.values())
    budgets = {x: len(one.candidates) for x, one in stock.items() if one.candidates}
    assert budgets == dict.fromkeys(stock.keys() - {"Uniform"}, entrants.BUDGET)
    assert max(one.seeds for one in CLASSES.values()) <= FIRST_TUNING_SEED


@pytest.mark.parametrize("kind", CLASSES)
def test_the_manual_has_every_entry(kind):
    problems, results = CLASSES[kind], pd.read_csv(PUBLISHED / f"{kind}.csv")
    assert set(zip(results.benchmark, results.learner, strict=True)) == {
        (benchmark, learner) for benchmark in problems.benchmarks for learner in problems.learners
    }
    assert set(results.seeds + results.failed) == {problems.seeds}
