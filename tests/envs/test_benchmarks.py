import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, stats

from tests.helpers import keys
from uccrl_jax.envs import Bumps, CosineTilt, GridRooms, NarrowPeak, Ripples, RiverSwim, SmoothRiver

CELLS = 1000
EDGES = np.linspace(0, 1, CELLS + 1)
S = (EDGES[:-1] + EDGES[1:]) / 2


def noise_cdf(env):
    """Of σZ, by numerical convolution."""
    z = np.linspace(-1, 1, 4001)
    masses = np.diff(np.sign(z) * (1 - (1 - abs(z)) ** (env.alpha + 1))) / 2
    for _ in range(env.kappa):
        masses = signal.fftconvolve(masses, np.r_[0.5, np.ones(3999), 0.5] / 4000)
    reach = float(env.eta) * min(float(env.x0), 1 - float(env.x1))
    return lambda x: np.interp(
        x, np.linspace(-reach, reach, len(masses) + 1), [0, *masses.cumsum()]
    )


def model(env, s, x):
    """Mean rewards [s, a] and distribution functions [s, a, x], from the definitions."""
    s, a = s[:, None, None], np.arange(2)[:, None]
    if isinstance(env, Ripples):
        tilt = (2 * a - 1) * float(env.theta) * np.arcsin(np.sin(np.pi * env.n * s)) * 2 / np.pi
        rewards = (1 + np.cos(2 * np.pi * s)) / 2 + 0 * a
        return rewards[..., 0], x + tilt * np.sin(2 * np.pi * x) / (2 * np.pi)
    b, alpha = float(env.b), env.alpha
    if isinstance(env, CosineTilt):
        tilt = (2 * a - 1) * float(env.theta) * s**alpha
        rewards = (1 - b) * (1 + np.cos(2 * np.pi * s)) / 2 + b * (a == 0)
        return rewards[..., 0], x + tilt * np.sin(2 * np.pi * x) / (2 * np.pi)
    eta, x0, x1 = float(env.eta), float(env.x0), float(env.x1)
    mean = np.where(a, (1 - eta) * s + eta * x1, (1 - eta) * (1 - (1 - s) ** alpha) + eta * x0)
    rewards = (1 - b) * s**env.k + b * (1 - s) ** alpha * (a == 0)
    return rewards[..., 0], noise_cdf(env)(x - mean)


def solve(env):
    """Policy iteration on a fine grid: the gain, the bias and the policy."""
    rewards, cdf = model(env, S, EDGES)
    p, policy, rows = np.diff(cdf), np.ones(CELLS, int), np.arange(CELLS)
    while True:
        solution = np.linalg.solve(
            np.eye(CELLS) - p[rows, policy] + 1 / CELLS, rewards[rows, policy]
        )
        better = (rewards + p @ solution).argmax(axis=1)
        if (better == policy).all():
            return solution.mean(), solution, policy
        policy = better


@pytest.mark.parametrize(
    ("kind", "settings", "gain", "span"),
    [
        (CosineTilt, {}, 0.54951884, 0.900),
        (CosineTilt, {"alpha": 0.5}, 0.54457071, 0.867),
        (CosineTilt, {"dim": 2}, 0.54951884, 0.900),
        (SmoothRiver, {}, 0.2872786, 4.249),
        (SmoothRiver, {"k": 1}, 0.675, 3.6),
        (SmoothRiver, {"kappa": 1, "alpha": 0.5}, 0.2885794, None),
    ],
)
def test_known_gains(kind, settings, gain, span):
    env = kind(**settings)
    assert float(env.optimal_gain) == pytest.approx(gain, abs=1e-7)
    assert span is None or float(env.span) == pytest.approx(span, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (CosineTilt, {"theta": 0.5, "b": 0.05}),
        (CosineTilt, {"theta": 1.0, "b": 0.0}),
        (CosineTilt, {"theta": 0.1, "b": 0.6}),
        (CosineTilt, {"theta": 0.0}),
        (CosineTilt, {"alpha": 0.3, "theta": 0.7}),
        (Ripples, {"n": 2, "theta": 1.0}),
        (Ripples, {"n": 5}),
        (SmoothRiver, {"eta": 0.4, "x0": 0.2, "x1": 0.9, "b": 0.05}),
        (SmoothRiver, {"kappa": 0, "alpha": 0.7, "k": 2}),
        (SmoothRiver, {"kappa": 5, "k": 3}),
    ],
)
def test_other_gains_match_a_fine_grid(kind, settings):
    env = kind(**settings)
    gain, bias, _ = solve(env)
    assert float(env.optimal_gain) == pytest.approx(gain, abs=1e-5)
    assert np.ptp(bias) - 1e-4 <= float(env.span) <= np.ptp(bias) + 0.02


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("kind", [CosineTilt, SmoothRiver])
def test_the_optimal_policy_earns_the_gain(kind, dim):
    env = kind(dim=dim)
    policy = jnp.int32(solve(env)[2])

    def step(state, key):
        bits = policy[jnp.minimum(jnp.int32(state * CELLS), CELLS - 1)]
        return env.step(env.noise(key), state, (bits << jnp.arange(dim)).sum())

    def rollout(key):
        return jax.lax.scan(step, env.reset(key), jax.random.split(key, 10_100))[1][100:].mean()

    means = np.asarray(jax.jit(jax.vmap(rollout))(keys(512)), float)
    assert abs(means.mean() - float(env.optimal_gain)) < 4 * stats.sem(means) < 1.5e-3


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (CosineTilt, {"alpha": 0.5}),
        (Ripples, {}),
        (SmoothRiver, {}),
        (SmoothRiver, {"alpha": 0.3, "kappa": 0}),
    ],
)
def test_samples_follow_the_stated_law(kind, settings):
    env = kind(**settings)
    draw = jax.jit(jax.vmap(lambda key, s, a: env.step(env.noise(key), s, a), (0, None, None)))
    for s, a in [(0.0, 1), (0.3, 0), (0.8, 1), (1.0, 0)]:
        states, rewards = draw(keys(40_000), jnp.float32([s]), jnp.int32(a))
        mean = model(env, np.array([s]), EDGES)[0][0, a]
        fit = stats.kstest(states[:, 0], lambda x, s=s, a=a: model(env, np.array([s]), x)[1][0, a])
        assert fit.pvalue > 1e-4
        assert float(rewards.mean()) == pytest.approx(mean, abs=0.01)
        assert float(env.mean_reward(jnp.float32([s]), jnp.int32(a))) == pytest.approx(
            mean, abs=3e-7
        )


@pytest.mark.parametrize("alpha", [1.0, 0.5])
@pytest.mark.parametrize("kind", [CosineTilt, Ripples, SmoothRiver])
def test_declared_smoothness_holds(kind, alpha):
    env = kind(alpha=alpha, kappa=1)
    declared = env.spec.smoothness
    rewards, cdf = model(env, S[::5], EDGES)
    slope = np.diff(cdf, 2) * CELLS**2
    for lag in (1, 4, 20, 100):
        apart = (5 * lag / CELLS) ** alpha * 1.001
        assert abs(rewards[lag:] - rewards[:-lag]).max() <= declared.reward * apart
        assert abs(np.diff(cdf[lag:] - cdf[:-lag])).sum(-1).max() <= declared.transition * apart
        assert abs(slope[..., 5 * lag :] - slope[..., : -5 * lag]).max() <= declared.density * apart


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (CosineTilt, {"theta": 1.5}, "theta"),
        (CosineTilt, {"alpha": 0}, "alpha"),
        (CosineTilt, {"kappa": -1}, "kappa"),
        (CosineTilt, {"dim": 0}, "dim"),
        (SmoothRiver, {"eta": 0}, "eta"),
        (SmoothRiver, {"b": 0.6}, "not optimal everywhere"),
    ],
)
def test_refuses(kind, settings, message):
    with pytest.raises(ValueError, match=message):
        kind(**settings)


@pytest.mark.parametrize(("alpha", "kappa"), [(1, 2), (0.5, 1), (0.7, 5), (1, 0)])
def test_the_rivers_constant_comes_from_its_noises_peak(alpha, kappa):
    env = SmoothRiver(alpha=alpha, kappa=kappa)
    peak = np.diff(noise_cdf(env)([-1e-6, 1e-6]))[0] / 2e-6
    assert float(env.smoothness.transition) == pytest.approx(2 * peak * 0.75, rel=1e-3)


def test_the_ripples_gaps_match_a_fine_grid():
    env = Ripples(n=5)
    rewards, cdf = model(env, S, EDGES)
    q = rewards + np.diff(cdf) @ solve(env)[1]
    gaps = jax.vmap(env.action_gap, (0, None))(jnp.float32(S[:, None]), jnp.int32(1))
    np.testing.assert_allclose(gaps, q.max(axis=1) - q[:, 1], atol=1e-5)


def test_a_traced_river_with_another_optimum_claims_no_gain():
    gains = jax.vmap(lambda b: SmoothRiver(b=b).optimal_gain)(jnp.float32([0.1, 0.6]))
    np.testing.assert_allclose(gains, [0.2872786, np.nan], rtol=1e-6)


@pytest.mark.parametrize(("n", "alpha"), [(1, 1), (2, 1), (8, 1), (25, 0.5), (3, 0.2)])
def test_bumps_declare_what_their_definition_gives(n, alpha):
    env, s, h = Bumps(n=n, alpha=alpha), np.linspace(0, 1, 4801), n**-alpha
    rewards = (1 - h) * s + h * np.array([0 * s + 0.25, 1 - abs(2 * (n * s % 1) - 1)])
    for action in (0, 1):
        got = jax.vmap(env.mean_reward, (0, None))(jnp.float32(s[:, None]), jnp.int32(action))
        np.testing.assert_allclose(got, rewards[action], atol=2e-6)
    best = rewards.max(axis=0)  # the next state is uniform, so this is the bias too
    assert float(env.optimal_gain) == pytest.approx(np.trapezoid(best, s), abs=1e-6)
    assert float(env.span) == pytest.approx(np.ptp(best), abs=1e-6)
    for lag in (1, 2400 // n, 4800):
        change = abs(rewards[:, lag:] - rewards[:, :-lag]).max()
        assert change <= env.smoothness.reward * (lag / 4800) ** alpha * 1.00001


@pytest.mark.parametrize(
    ("kind", "gain"),
    [
        (RiverSwim, 0.8750033),
        (GridRooms, 0.0748694),
        (NarrowPeak, 0.3541667),
        (Ripples, 0.5625),
        (Bumps, 0.5 + 1 / 1024),
    ],
)
def test_the_gains_are_those_in_the_manual(kind, gain):
    assert float(kind().optimal_gain) == pytest.approx(gain, abs=1e-6)
