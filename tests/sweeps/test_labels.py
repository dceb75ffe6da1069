"""What a label means in a folder that grows by calls with no point in common."""

import numpy as np
import pytest

import uccrl_jax as uj
from uccrl_jax.sweeps.store import differences, growth, layout
from uccrl_jax.sweeps.store.sources import source
from uccrl_jax.sweeps.sweep import prepare

TILT = uj.envs.CosineTilt()
CODE = """
import jax, uccrl_jax as uj
FIRST, OPTIONS = 0, {"gain": 1.0}

@jax.jit
def choose(x):
    return (x > 0.5).astype(int)

class Mine(uj.Agent):
    rate: float = 0.1

    def init(self, spec, key):
        return spec.grid(2).size * OPTIONS["gain"]

    def act(self, spec, memory, obs, t, key):
        level = obs[0] * self.rate
        return (choose(level) + FIRST) % 2

    def update(self, spec, memory, step):
        return memory
"""


def mine(old="", new=""):
    assert old in CODE
    exec(CODE.replace(old, new), names := {"__name__": "notebook"})
    return names["Mine"]()


def described(agents, env=TILT, grid=None):
    return prepare(agents, env, 10, grid=grid)[0]


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("level", "height", True),
        ("rate: float = 0.1", "rate: float = 0.2  # a setting\n", True),
        ("        return memory", '        """Learn nothing."""\n        return memory', True),
        ("FIRST, OPTIONS =", "grid = 3\nFIRST, OPTIONS =", True),
        ("obs[0] * self", "obs[0] + self", False),
        ("x > 0.5", "x > 0.6", False),
        ("OPTIONS = 0", "OPTIONS = 1", False),
        ('"gain": 1.0', '"gain": 2.0', False),
    ],
)
def test_which_edits_change_a_learners_source(old, new, is_same):
    assert (source({"": type(mine())}) == source({"": type(mine(old, new))})) == is_same


def test_a_function_among_the_settings_has_a_source():
    def of(level):
        return source({"": uj.FixedPolicy(lambda s: s[0] > level).policy})

    assert of(0.5) == of(0.5) != of(0.25)


def test_an_edited_learner_is_noticed_with_no_point_in_common():
    def at(agent, *rates):
        return described({"mine": agent}, grid={"agent.rate": rates})

    old = at(mine(), 0.1)
    assert growth.grown(old, at(mine(), 0.2))["axes"]["agent.rate"] == [0.1, 0.2]
    with pytest.raises(growth.ConflictError, match="code of your learner has been edited"):
        growth.grown(old, at(mine("x > 0.5", "x > 0.6"), 0.2))
    reworded = mine("        return memory", "        same = memory\n        return same")
    assert growth.grown(old, at(reworded, 0.1, 0.2))["axes"]["agent.rate"] == [0.1, 0.2]


def test_a_grid_label_keeps_its_value_in_another_environment():
    old, new = (
        described(uj.OptimisticQ(cells=2), {env: TILT}, {"agent.scale": {"low": scale}})
        for env, scale in [("x", 0.25), ("y", 0.5)]
    )
    with pytest.raises(growth.ConflictError, match=r"'low'.*scale = 0\.25, not 0\.5"):
        growth.grown(old, new)


def test_an_environment_stays_the_same_along_its_grid():
    def at(env, theta):
        return described(uj.Uniform(), env, {"env.theta": [theta]})

    def tilt(alpha):
        return lambda theta: uj.envs.CosineTilt(theta=theta * alpha)

    old = at(TILT, 0.9)
    assert growth.grown(old, at(uj.envs.CosineTilt, 0.5))["axes"]["env.theta"] == [0.5, 0.9]
    with pytest.raises(growth.ConflictError, match="it has kappa = 2, not 1"):
        growth.grown(old, at(uj.envs.CosineTilt(kappa=1), 0.5))
    with pytest.raises(growth.ConflictError, match="code of your environment has been edited"):
        growth.grown(at(tilt(1), 0.9), at(tilt(0.5), 0.5))


def test_what_lacks_a_setting_has_no_gaps_along_it():
    agents = {"q": uj.OptimisticQ(cells=2), "uniform": uj.Uniform()}
    envs = {"tilt": TILT, "river": uj.envs.SmoothRiver()}
    old = described(agents, envs, {"agent.scale": [1], "env.theta": [0.9]})
    new = described({"q": agents["q"]}, {"tilt": TILT}, {"agent.scale": [2], "env.theta": [0.5]})
    whole = growth.grown(old, new)
    keys = np.reshape([point["key"] for point in layout.filled(whole)], (2, 2, 2, 2))
    assert whole["axes"]["agent.scale"] == [1, 2]
    assert list(whole["axes"]) == ["env", "agent", "agent.scale", "env.theta"]
    assert (keys[:, 1, 0] == keys[:, 1, 1]).all()
    assert (keys[1, ..., 0] == keys[1, ..., 1]).all()
    assert (keys == layout.HOLE).sum() == 6


def test_settings_for_a_box_of_actions_are_stored_only_with_one():
    def given(env, **settings):
        return prepare(uj.KernelUCRL(**settings), env, 10, is_stored=False)[0]["points"][0]

    assert not any("action" in name for x in ("given", "settings") for name in given(TILT)[x])
    unset, chosen = given(uj.envs.Hoop()), given(uj.envs.Hoop(), action_cells=3)
    assert "action_cells = None, not 3" in differences.learner_difference(unset, chosen)
