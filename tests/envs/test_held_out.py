"""The narrow peak and the vortex, against their definitions in plain NumPy."""

import jax
import numpy as np
import pytest
from scipy import stats

import uccrl_jax as uj
from tests.helpers import keys
from uccrl_jax.envs import NarrowPeak, Vortex

SHOCK = stats.triang(0.5, loc=-0.1, scale=0.2)
STROKES = np.array([[0.1, 0], [-0.1, 0], [0, 0.1], [0, -0.1]])


def solve(rewards, expect):
    """The gain and the span, by value iteration. `expect(v)` has actions on its first axis."""
    v = np.zeros_like(rewards)
    for _ in range(400):
        change = rewards + expect(v).max(axis=0) - v
        v += 0.9 * (change - change.min())
    assert np.ptp(change) < 1e-7
    return change.mean(), np.ptp(v)


def mean_rewards(env, points):
    return np.asarray(jax.jit(jax.vmap(lambda s: env.mean_reward(s, 0)))(np.float32(points)), float)


def test_the_narrow_peaks_gain_matches_a_grid():
    s, env = np.linspace(0, 1, 801), NarrowPeak()
    rewards = np.interp(s, [0, 0.2, 0.8, 0.85, 0.9, 1], [0.25, 0, 0, 1, 0, 0])
    aims = s[:, None] + np.array([-0.1, 0, 0.1])[:, None, None]
    p = np.diff(SHOCK.cdf((s[1:] + s[:-1]) / 2 - aims), prepend=0, append=1)
    gain, span = solve(rewards, lambda v: p @ v)
    np.testing.assert_allclose(mean_rewards(env, s[:, None]), rewards, atol=2e-6)
    assert env.optimal_gain == pytest.approx(gain, abs=3e-5)
    assert float(env.spec.span) == pytest.approx(span, abs=1e-3)
    assert env.gain_error < 2e-4
    # Aiming nearest the peak misses it by a uniform amount, which gives a closed form.
    assert env.optimal_gain == pytest.approx(17 / 48, abs=1e-7)


@pytest.mark.slow
def test_the_vortex_has_the_gain_and_span_that_it_was_built_for():
    cuts = np.linspace(0, 1, 65)
    points = np.stack(np.meshgrid(*[cuts[1:] - 1 / 128] * 2, indexing="ij"), -1).reshape(-1, 2)
    aims = points + 0.06 * np.sin(2 * np.pi * points[:, ::-1]) * [1, -1] + STROKES[:, None]
    p = np.diff(sum(SHOCK.cdf(cuts + turn - aims[..., None]) for turn in (-1, 0, 1)))
    rewards = mean_rewards(Vortex(), points)
    gain, span = solve(rewards, lambda v: (p[:, :, 0] @ v.reshape(64, 64) * p[:, :, 1]).sum(-1))
    assert 0.05 < rewards.min() < rewards.max() < 0.95
    assert gain == pytest.approx(Vortex().optimal_gain, abs=1e-3)
    assert span == pytest.approx(float(Vortex().spec.span), abs=0.01)


@pytest.mark.parametrize("env", [NarrowPeak(), Vortex()], ids=lambda env: env.describe())
def test_samples_follow_the_masses_and_the_declared_constants_hold(env):
    spec, rng = env.spec, np.random.default_rng(0)
    edges = [np.linspace(0, 1, 41, dtype=np.float32)] * spec.dim
    model = jax.jit(jax.vmap(lambda s, a: (env.masses(s, a, *edges), env.mean_reward(s, a))))
    draw = jax.jit(jax.vmap(lambda key, s, a: env.step(env.noise(key), s, a), (0, None, None)))
    s = rng.random((2000, spec.dim), np.float32)
    s[:2], a = [[0.02], [0.97]], rng.integers(spec.num_actions, size=2000, dtype=np.int32)
    masses, means = map(np.asarray, model(s, a))
    for i in range(6):
        states, rewards = draw(keys(40_000), s[i], a[i])
        seen = np.histogramdd(np.asarray(states), edges)[0] / 40_000
        assert abs(seen - masses[i]).sum() < 0.05
        assert float(rewards.mean()) == pytest.approx(means[i], abs=0.01)

    near = np.clip(s + 0.01 * rng.standard_normal(s.shape, np.float32), 0, 1)
    apart, moved = np.linalg.norm(near - s, axis=1) + 1e-6, model(near, a)
    assert (abs(moved[1] - means) <= spec.smoothness.reward * apart).all()
    change = abs(moved[0] - masses).reshape(2000, -1).sum(axis=1)
    assert (change <= spec.smoothness.transition * apart).all()


def test_the_general_certificate_agrees():
    bound = uj.certified_gain(NarrowPeak(), 512)
    assert float(bound.gain) == pytest.approx(NarrowPeak().optimal_gain, abs=1e-4)
