"""The optimal values and gaps of the oil and the ambulance."""

import jax
import numpy as np
import pytest
from scipy import stats

from tests.helpers import keys, reference
from uccrl_jax.envs import Ambulance, Oil
from uccrl_jax.envs.gains.gap_methods import gaps_of

VALUES = reference("adaptive")["optimal_values"]


@pytest.mark.parametrize("name", [name for name in VALUES if name != "oil_noise_50"])
def test_optimal_values(name):
    problem, kind, number, *start = name.replace("noise", "noisy").split("_")
    if problem == "oil":
        env = Oil(survey=kind, sharpness=float(number))
    else:
        env = Ambulance(calls=kind, move_cost=float(number), start=0 if start else 0.5)
    assert 5 * env.optimal_gain == pytest.approx(
        VALUES[name], abs=0.01 if kind == "noisy" else 1e-4
    )


def test_a_peak_that_is_on_no_grid():
    """The first step forgoes its reward to reach it, and the other four are paid in full."""
    assert 5 * Oil(sharpness=50, peak=0.7 + np.pi / 60).optimal_gain == pytest.approx(4, abs=1e-6)


def episodes(env, policy, count):
    """The returns, mean returns and gaps of some episodes."""
    gaps = gaps_of(env)

    def episode(key):
        def step(state, t):
            action = policy(state, t)
            arrival, reward = env.step(env.noise(jax.random.fold_in(key, t)), state, action, t)
            return arrival, (reward, env.mean_reward(state, action), gaps.at(env, state, action, t))

        return [x.sum() for x in jax.lax.scan(step, env.reset(key), np.int32(range(5)))[1]]

    return np.float64(jax.jit(jax.vmap(episode))(keys(count)))


@pytest.mark.parametrize("env", [Oil(peak=2 / 3), Oil(survey="noisy"), Ambulance()], ids=repr)
def test_return_and_gaps_add_up_to_the_optimal_value(env):
    returns, means, gaps = episodes(env, lambda state, t: 0.2 + state / 2, 20_000)
    assert gaps.mean() > 0.05
    for total in (returns + gaps, means + gaps):
        assert total.mean() == pytest.approx(5 * env.optimal_gain, abs=4 * stats.sem(total) + 1e-4)


def test_a_policy_earns_more_than_the_reference_value_of_the_sharpest_noisy_oil():
    """The reference's 201 actions miss the ridge s·a = 0.7, on which this policy stays."""
    env = Oil(survey="noisy", sharpness=50)

    def policy(state, t):
        return jax.numpy.where(state >= 0.7, 0.7 / state, 1)

    returns, _, gaps = episodes(env, policy, 200_000)
    assert returns.mean() > VALUES["oil_noise_50"] + 4 * stats.sem(returns)
    assert (returns + gaps).mean() == pytest.approx(5 * env.optimal_gain, abs=0.01)
