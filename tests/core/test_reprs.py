import jax
import numpy as np
import pytest
from jax.tree_util import Partial

import uccrl_jax as uj
from tests import saved
from tests.helpers import compilations, riverswim, walk
from uccrl_jax.sweeps.points import plain


def radius(context, width):
    return width, width


def result():
    curve, state = np.float32([1, 2.5]), jax.device_get(saved.load("run"))
    return uj.Result(np.int32([1, 50]), curve, -curve, np.nan * curve, curve, curve, None, state)


def stacked(*trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def test_settings_are_shown_as_typed_unless_at_their_defaults():
    agent = uj.UCCRLKD(scale=0.3, delta=0.05, radius=Partial(radius, width=np.ones((9, 2))))
    assert repr(agent) == "UCCRLKD(scale=0.3, radius=Partial(radius, width=float64[9, 2]))"
    assert repr(uj.envs.SmoothRiver(dim=2)) == "SmoothRiver(dim=2)"
    assert repr(riverswim()) == "Tabular(transitions=float32[6, 2, 6], rewards=float32[6, 2])"
    assert repr(walk(horizon=5, optimal_gain=0.5)) == (
        "make_env(step=_walk, low=[0.0], high=[1.0], num_actions=2, horizon=5, optimal_gain=0.5)"
    )


def test_a_spec_prints_its_arguments():
    spec = uj.make_spec(low=[0, -1], high=[9, 1], discrete=[True, False], actions=[0.1, 0.2])
    assert eval(repr(spec).replace("Spec", "uj.make_spec")) == spec


def test_a_result_says_how_it_ended():
    good = result()
    bad = good._replace(state=good.state._replace(status=np.int32(2), failed_at=np.int32(7)))
    for words in ("agent=UCCRL(cells=(2,)", "steps=50", "ok=True", "final_regret=-2.5"):
        assert words in repr(good)
    assert "pseudo_regret" not in repr(good)
    assert "ok=False, failed_at=7, status=BAD_REWARD" in " ".join(repr(bad).split())
    for words in ("batch=[2]", "ok=1 of 2", "final_reward=5 on average"):
        assert words in repr(stacked(good, bad._replace(reward=3 * good.reward)))


@pytest.fixture(scope="module")
def things():
    model = uj.fit_kbrl([[0.0]], [0], [1.0], [[0.0]], num_actions=1, bandwidth=1)
    policy = uj.load_policy(saved.FOLDER / "policy.npz")
    found = [walk(), result(), saved.load("kerns"), policy, uj.FixedPolicy(policy), model]
    return [*found, model.solve(horizon=3), *(kind() for kind in uj.envs.BY_NAME.values())]


def test_all_are_short_and_compile_nothing_whatever_their_leaves(things):
    texts = []
    with compilations() as seen:
        for thing in things:
            jax.eval_shape(lambda traced: texts.append(repr(traced)), thing)
            shapes = jax.eval_shape(lambda x: x, thing)
            texts.extend(map(repr, (thing, stacked(*[thing] * 9), shapes)))
            texts.extend(repr(jax.tree.map(lambda _, x=x: x, thing)) for x in (None, "text", 0))
    assert max(map(len, texts)) < 600
    assert not seen


def test_stored_labels_have_every_field():
    text = "PSRL(cells=None, max_span=None, max_sweeps=2000, scale=np.float32(1.0))"
    assert plain(uj.PSRL()) == text
    assert plain(Partial(radius, width=uj.PSRL())) == f"radius[width={text}]"
    assert repr(uj.PSRL()) == "PSRL()"
