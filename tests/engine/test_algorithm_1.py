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

STEPS, SEEDS, BINS, DELTA, SPAN = 7000, 2, 384, 0.05, 1.5
L_R, L_S, L_KAPPA = 0.5, 0.6, 30.0
# Small scales, so that the estimates decide the actions within a few thousand steps.
CASES = [
    ("UCCRLKD", "tight", 0.2, 12),
    ("UCCRLKD", "certified", 0.2, 12),
    ("UCCRLKD", "paper", 0.002, 6),
    ("UCCRL", "tight", 1.0, 6),
    ("UCCRL", "paper", 0.05, 6),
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


def estimate(name, mode, scale, cells, used, next_states, t):
    visits = len(next_states)
    counts = np.bincount(np.ceil(next_states * BINS).astype(int) - 1, minlength=BINS)
    common = visits, t, cells, 2, DELTA, mode
    one_l = L_KAPPA if name == "UCCRLKD" else L_S
    l_r, l_s = (one_l, one_l) if mode == "paper" else (L_R, L_S)
    radius, h = plain.histogram_radius(*common, l_s / cells), 0
    octave = 2 ** round(np.log2(visits))
    if name == "UCCRLKD" and mode == "paper":
        radius, h = plain.published_radius(*common[:-1], L_KAPPA), octave ** (-1 / 8)
    elif name == "UCCRLKD":

        def smoothed(visits, m):
            return plain.kernel_radius(visits, cells, 2, DELTA, mode, m, BINS, L_S, L_KAPPA)

        m = min(range(2, cells + 1), key=functools.partial(smoothed, octave))
        radius, h = min((radius, h), (smoothed(visits, m), 1 / m))
    used.add(h)
    masses = counts @ plain.smoothing_matrix(cells, BINS, h, boxes=mode != "paper") / visits
    return masses, scale * plain.reward_radius(*common, l_r / cells), scale * radius


@functools.partial(jax.jit, static_argnums=1)
def draws(streams, cells):
    def at(t):
        ties = uniform_table(key_at(streams.plan, t), (cells, 2))
        return ENV.noise(key_at(streams.noise, t)), ties

    return jax.vmap(at)(jnp.arange(STEPS))


@pytest.mark.parametrize(("name", "mode", "scale", "cells"), CASES)
def test_same_episodes_and_actions(name, mode, scale, cells):
    extra = {"bins": BINS} if name == "UCCRLKD" else {}
    agent = getattr(uj, name)(cells=cells, confidence=mode, scale=scale, **extra)
    results = [
        jax.vmap(functools.partial(uj.run, agent, ENV, steps=STEPS, record=STEPS, schedule=s))(
            keys(SEEDS)
        )
        for s in (SCHEDULES if mode == "tight" else ["blocks"])  # a mode changes only the radii
    ]
    used = set()
    for seed in range(SEEDS):
        streams = member(results[0], seed).state.streams
        noise, priorities = (np.asarray(x, np.float64) for x in draws(streams, cells))
        actions, rewards, starts = plain.algorithm_1(
            lambda t, s, a, noise=noise: dynamics(np, noise[t - 1], s, a),
            0.5 + 1 / 4096,
            STEPS,
            cells,
            2,
            SPAN,
            functools.partial(estimate, name, mode, scale, cells, used),
            lambda t, priorities=priorities: priorities[t - 1],
        )
        assert len(starts) > 20
        assert 0.05 < actions.mean() < 0.95
        for result in (member(batch, seed) for batch in results):
            np.testing.assert_array_equal(1 - np.diff(result.pseudo_regret, prepend=0), actions)
            assert (1 + np.flatnonzero(np.diff(result.episodes, prepend=0))).tolist() == starts
            np.testing.assert_allclose(result.reward, np.cumsum(rewards), rtol=1e-6)
    if cells == 12:
        assert used > {0}
