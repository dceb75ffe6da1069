"""A seed's result does not depend on how it was split, batched or recorded."""

import functools

import jax
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import SCHEDULES, assert_same_bits, keys, member, walk

STEPS = 20_000
AGENT = uj.UCCRLKD(cells=8, scale=0.3)
ENVS = {"river": lambda: uj.envs.SmoothRiver(alpha=0.7), "walk": lambda: walk(optimal_gain=0.61)}


@pytest.fixture(scope="module", params=[(e, s) for e in ENVS for s in SCHEDULES], ids="-".join)
def case(request):
    name, schedule = request.param
    env = ENVS[name]()
    run = functools.partial(uj.run, AGENT, env, total_steps=STEPS, schedule=schedule)
    return env, schedule, run, run(keys(2)[1], STEPS, record=1)


def test_split_anywhere(case):
    env, schedule, run, whole = case
    for split in [1, 2, 3, 17, 127, 128, 1023, 1024, 1025, 7777, STEPS - 1]:
        first = run(keys(2)[1], split, record=1)
        rest = uj.resume(first.state, env, STEPS - split, record=1, schedule=schedule)
        assert_same_bits(rest, whole)


def test_batch_and_record(case):
    _, _, run, whole = case
    batch = member(jax.jit(jax.vmap(lambda key: run(key, STEPS, record=333)))(keys(19)), 1)
    assert_same_bits(batch.state, whole.state)
    for name in ("step", "reward", "regret", "pseudo_regret", "episodes"):
        assert_same_bits(getattr(batch, name)[-1:], getattr(whole, name))


def test_resume_under_vmap_with_listed_steps():
    env = walk()
    run = functools.partial(uj.run, uj.UCCRL(cells=4), env, schedule="blocks")
    first = jax.vmap(lambda key: run(key, 100, record=[30, 60]))(keys(2))
    rest = jax.vmap(
        lambda s: uj.resume(s, env, 200, record=[50, 150, 300, 900], schedule="blocks")
    )(first.state)
    whole = jax.vmap(lambda key: run(key, 300, record=[150, 200]))(keys(2))
    assert rest.step[0].tolist() == [50, 150, 300, 900, 300]
    rewards = np.asarray(rest.reward)
    np.testing.assert_array_equal(rewards[:, [1, 2, 4]], np.asarray(whole.reward)[:, [0, 2, 2]])
    assert np.isnan(rewards[:, [0, 3]]).all()


def test_a_hundred_million_rewards_add_up():
    env = walk(
        step=lambda z, s, a: (s, 0.3),
        noise=lambda key: (),
        optimal_gain=0.3,
        reward_range=(-7, 1000),
    )
    result = uj.run(uj.UCCRL(cells=1), env, jax.random.key(0), 10**8, schedule="blocks")
    assert float(result.reward[-1]) == pytest.approx(3e7, rel=1e-7)
    assert result.regret[-1] == 0


def test_x64_changes_nothing():
    env, agent = uj.envs.CosineTilt(), uj.UCCRLKD(cells=4)
    plain = uj.run(agent, env, jax.random.key(0), 5000, schedule="blocks")
    with jax.enable_x64():
        wide = uj.run(agent, env, jax.random.key(0), 5000)
    assert_same_bits(wide.regret, plain.regret)
