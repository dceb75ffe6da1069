"""`PuddleWorld`, against the NumPy model that gave its optimal return."""

import jax
import numpy as np
import pytest
from scipy import stats

import uccrl_jax as uj
from scripts.puddle_optimum import PUDDLES
from tests.helpers import assert_same_bits, keys

ENV, COUNT = uj.envs.PuddleWorld(), 40_000


def test_steps_follow_the_model_and_episodes_restart():
    @jax.jit
    @jax.vmap
    def step(key, action, age):
        state, noise = ENV.reset(key)._replace(age=age), ENV.noise(jax.random.fold_in(key, 1))
        after, reward = ENV.step(noise, state, action)
        seen = ENV.observe(state), ENV.arrival(after), ENV.observe(after)
        return noise, seen, reward, ENV.ended(after), after.age

    rng = np.random.default_rng(0)
    actions, ages = np.int32(rng.integers(4, size=COUNT)), np.int32(rng.choice([998, 999], COUNT))
    found = jax.device_get(step(keys(COUNT), actions, ages))
    (shock, fresh), (x, arrival, now), reward, (terminated, truncated), age = found

    led = np.clip(x + np.array(PUDDLES.actions)[actions] + shock, 0, 1)
    paid, at_goal = PUDDLES.arrive(led.T)
    assert at_goal.sum() > 20
    assert paid.min() < -40
    np.testing.assert_allclose(reward, paid, atol=1e-4)
    np.testing.assert_array_equal([terminated, truncated], [at_goal, ages == 999])
    ends = at_goal | (ages == 999)
    np.testing.assert_allclose(arrival, np.where(at_goal[:, None], fresh, led), atol=1e-6)
    np.testing.assert_allclose(now, np.where(ends[:, None], fresh, led), atol=1e-6)
    np.testing.assert_array_equal(age, np.where(ends, 0, 999))

    assert stats.kstest(shock.ravel(), stats.norm(0, 0.01).cdf).pvalue > 1e-3
    starts, uniform = np.concatenate([x, fresh]), rng.random((10**6, 2))
    assert starts.sum(axis=1).max() <= 1.9
    edges = [[0, 0.5, 0.9, 0.95, 1], [0, 0.5, 0.85, 0.9, 1]]
    counts = [np.histogramdd(s, edges)[0].ravel() for s in (starts, uniform[uniform.sum(1) <= 1.9])]
    assert stats.chi2_contingency(counts).pvalue > 1e-3


@pytest.mark.slow
def test_sarsa_nears_the_optimum_and_its_run_is_saved_whole(tmp_path):
    result = uj.run(uj.Sarsa(), ENV, jax.random.key(0), 30_000, record=1, window=10_000)
    last = jax.device_get(result.window)
    assert -24 < last.rewards.sum() / last.terminated.sum() < -19
    uj.save(tmp_path / "run.npz", result.state)
    assert_same_bits(uj.load_state(tmp_path / "run.npz", env=ENV).env_state, result.state.env_state)
    assert uj.load_state(tmp_path / "run.npz").t == 30_000
