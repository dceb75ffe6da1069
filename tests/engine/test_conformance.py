"""What holds for every learner in the table of names: a new one is tested with no change here.

A seed's result does not depend, to the bit, on how it was split, batched or recorded.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import assert_same_bits, keys, member, walk
from uccrl_jax.agents import BY_NAME

pytestmark = pytest.mark.rounding

HORIZON, STEPS = 5, 3000
SMALL = {"cells": 8, "max_representatives": 24, "scale": 0.3}
CASES = {name: (kind, {}, "blocks") for name, kind in BY_NAME.items()} | {
    "uccrl-kd, lanes": (uj.UCCRLKD, {}, "lanes"),
    "kernel-ucbvi, lanes": (uj.KernelUCBVI, {}, "lanes"),
    "greedy": (uj.KernelUCBVI, {"form": "greedy"}, "blocks"),
    "theory": (uj.KernelUCBVI, {"form": "theory", "max_episodes": 40}, "blocks"),
}


def problem(is_episodic):
    """Its rewards are not 0 or 1."""
    return walk(optimal_gain=0.61, horizon=HORIZON if is_episodic else None)


@pytest.mark.parametrize(("kind", "settings", "schedule"), CASES.values(), ids=CASES)
def test_seeding_splitting_batching_jit_and_vmap(kind, settings, schedule):
    agent = kind(**{k: v for k, v in SMALL.items() if k in kind.__dataclass_fields__} | settings)
    env, unit = problem(kind.is_episodic), HORIZON if kind.is_episodic else 1
    run = functools.partial(uj.run, agent, env, total_steps=STEPS, schedule=schedule)
    key = keys(2)[1]
    whole = run(key, STEPS, record=1)
    assert whole.ok
    assert_same_bits(run(key, STEPS, record=1), whole)

    for split in unit * np.array([1, 2, 3, 17, 128, 1024 // unit + 1, STEPS // unit - 1]):
        first = run(key, split, record=1)
        assert_same_bits(
            uj.resume(first.state, env, STEPS - split, record=1, schedule=schedule), whole
        )

    batch = jax.jit(jax.vmap(lambda key: run(key, STEPS, record=33)))(keys(11))
    assert len(np.unique(batch.reward[:, -1])) == 11
    assert_same_bits(member(batch, 1).state, whole.state)
    for name in ("step", "reward", "regret", "pseudo_regret", "episodes"):
        assert_same_bits(getattr(batch, name)[1, -1:], getattr(whole, name))

    assert uj.policy(whole.state)(jnp.float32([[0.2], [0.5]]), 0).shape == (2,)


@pytest.mark.parametrize("kind", BY_NAME.values())
def test_the_wrong_kind_of_problem_is_refused_by_name(kind):
    with pytest.raises(ValueError, match=f"^{kind.__name__} is for .* horizon"):
        uj.run(kind(), problem(not kind.is_episodic), jax.random.key(0), 10)
