"""What holds for every learner in the table of names: a new one is tested with no change here."""

import jax
import pytest

import uccrl_jax as uj
from tests.helpers import walk
from tests.revisions import small
from uccrl_jax.agents import BY_NAME

CASES = {name: (kind, {}, "blocks") for name, kind in BY_NAME.items()} | {
    "uccrl-kd, lanes": (uj.UCCRLKD, {}, "lanes"),
    "kernel-ucbvi, lanes": (uj.KernelUCBVI, {}, "lanes"),
    "greedy": (uj.KernelUCBVI, {"form": "greedy"}, "blocks"),
    "theory": (uj.KernelUCBVI, {"form": "theory", "max_episodes": 40}, "blocks"),
}
# XLA's default compiler takes over twice as long, so it gets one learner of each kind. The quicker
# one rounds LocalUCRL's regression differently from one program to the next.
AS_COMPILED_FOR_USERS = "uccrl-kd", "uccrl-kd, lanes", "kernel-ucbvi", "optimistic-q", "local-ucrl"


def marked(name):
    if name in AS_COMPILED_FOR_USERS:
        mark = pytest.mark.rounding
    else:  # with a horizon, a run has hundreds of plans
        mark = pytest.mark.long if CASES[name][0].is_episodic else pytest.mark.slow
    return pytest.param(*CASES[name], id=name, marks=mark)


@pytest.mark.parametrize(("kind", "settings", "schedule"), list(map(marked, CASES)))
def test_every_rule_holds_under_both_schedules(kind, settings, schedule):
    uj.check_agent(small(kind, **settings), schedule=schedule)


@pytest.mark.parametrize("kind", [x for x in BY_NAME.values() if x.is_episodic is not None])
def test_the_wrong_kind_of_problem_is_refused_by_name(kind):
    env = walk(horizon=None if kind.is_episodic else 5)
    with pytest.raises(ValueError, match=f"^{kind.__name__} is for .* horizon"):
        uj.run(kind(), env, jax.random.key(0), 10)
