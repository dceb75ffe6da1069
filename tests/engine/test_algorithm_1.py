"""Both schedules against the NumPy transcription, on the same noise and tie-breaks."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests import numpy_reference as plain
from tests.helpers import SCHEDULES, keys, member
from uccrl_jax.core.random import key_at, uniform_table

pytestmark = pytest.mark.slow

STEPS, SEEDS, CELLS, BINS, DELTA, SPAN = 7000, 3, 6, 48, 0.05, 1.5
L_R, L_S, L_KAPPA = 0.5, 0.6, 30.0
# Small scales, so that the estimates decide the actions within a few thousand steps.
CASES = [
    ("UCCRLKD", "tight", 0.2),
    ("UCCRLKD", "certified", 0.2),
    ("UCCRLKD", "paper", 0.002),
    ("UCCRL", "tight", 1.0),
    ("UCCRL", "paper", 0.05),
]


def dynamics(xp, noise, s, a):
    """A walk on the circle, on a lattice so that float32 and float64 agree on the state."""
    s = (s + (3 * a - 1) / 16 + xp.floor(noise[0] * 256) / 1024) % 1
    return s, (s + noise[1]) / 2 * (1 - a / 16)


ENV = uj.make_env(
    reset=lambda key: jnp.array([0.5 + 1 / 4096]),
    noise=lambda key: jax.random.uniform(key, (2,)),
    step=lambda z, s, a: ((out := dynamics(jnp, z, s[0], jnp.float32(a)))[0][None], out[1]),
    num_actions=2,
    low=0,
    high=1,
    # With these two, the pseudo-regret counts the zeros among the actions.
    mean_reward=lambda s, a: a,
    optimal_gain=1,
    span=SPAN,
    smoothness=(1, 2, L_R, L_S, L_KAPPA),
    periodic=True,
)


def estimate(name, mode, scale, next_states, t):
    visits = len(next_states)
    counts = np.bincount(np.ceil(next_states * BINS).astype(int) - 1, minlength=BINS)
    common = visits, t, CELLS, 2, DELTA, mode
    one_l = L_KAPPA if name == "UCCRLKD" else L_S
    l_r, l_s = (one_l, one_l) if mode == "paper" else (L_R, L_S)
    if name == "UCCRL":
        radius, h = plain.histogram_radius(*common, l_s / CELLS), 0
    else:
        ladder = [0, *np.geomspace(1 / BINS, 0.5, 31)]
        if mode == "paper":
            ladder = [(2.0 ** round(np.log2(visits))) ** (-1 / 8)]
        radius, h = min((plain.kernel_radius(*common, h, BINS, L_S, L_KAPPA), h) for h in ladder)
    masses = counts @ plain.smoothing_matrix(CELLS, BINS, h) / visits
    return masses, scale * plain.reward_radius(*common, l_r / CELLS), scale * radius


@jax.jit
def draws(streams):
    def at(t):
        ties = uniform_table(key_at(streams.plan, t), (CELLS, 2))
        return ENV.noise(key_at(streams.noise, t)), ties

    return jax.vmap(at)(jnp.arange(STEPS))


@pytest.mark.parametrize(("name", "mode", "scale"), CASES)
def test_same_episodes_and_actions(name, mode, scale):
    extra = {"bins": BINS} if name == "UCCRLKD" else {}
    agent = getattr(uj, name)(cells=CELLS, confidence=mode, scale=scale, **extra)
    results = [
        jax.vmap(functools.partial(uj.run, agent, ENV, steps=STEPS, record=STEPS, schedule=s))(
            keys(SEEDS)
        )
        for s in (SCHEDULES if mode == "tight" else ["blocks"])  # a mode changes only the radii
    ]
    for seed in range(SEEDS):
        streams = member(results[0], seed).state.streams
        noise, priorities = (np.asarray(x, np.float64) for x in draws(streams))
        actions, rewards, starts = plain.algorithm_1(
            lambda t, s, a, noise=noise: dynamics(np, noise[t - 1], s, a),
            0.5 + 1 / 4096,
            STEPS,
            CELLS,
            2,
            SPAN,
            functools.partial(estimate, name, mode, scale),
            lambda t, priorities=priorities: priorities[t - 1],
        )
        assert len(starts) > 20
        assert 0.05 < actions.mean() < 0.95
        for result in (member(batch, seed) for batch in results):
            np.testing.assert_array_equal(1 - np.diff(result.pseudo_regret, prepend=0), actions)
            assert (1 + np.flatnonzero(np.diff(result.episodes, prepend=0))).tolist() == starts
            np.testing.assert_allclose(result.reward, np.cumsum(rewards), rtol=1e-6)
