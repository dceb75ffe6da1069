"""The backups of KernelUCRL and its rivals, against their formulas in plain NumPy."""

import jax
import numpy as np
import pytest
from scipy import stats as distributions
from scipy.optimize import linprog

import uccrl_jax as uj
from tests.helpers import keys
from uccrl_jax.agents.base import Transition

CELLS, STEPS, KEY = (4, 3), 400, keys(1)[0]
SPEC = uj.make_spec(num_actions=2, low=[0, 0], high=[1, 1], span=1.5, smoothness=(1, 0, 2, 3, 4))
RNG = np.random.default_rng(0)
CELL = np.minimum(RNG.geometric(0.3, STEPS) - 1, 10)  # the last cell is never visited
ACTION, REWARD = np.int32(RNG.random(STEPS) < 0.3), RNG.random(STEPS, np.float32)
NEXT = RNG.random((STEPS, 2), np.float32) ** 2
ARRIVAL = np.ravel_multi_index(np.int32(NEXT * CELLS).T, CELLS)
LAST, VALUES = 3 * RNG.random((2, 12), np.float32)
PAIRS = list(np.ndindex(12, 2))
OF = {(s, a): (s == CELL) & (a == ACTION) for s, a in PAIRS}
N = np.reshape([OF[pair].sum() for pair in PAIRS], (12, 2))


@jax.jit
def backed_up(agent, key=KEY, values=VALUES):
    agent = agent.resolve(SPEC, STEPS).prepare(SPEC)
    steps = Transition(None, ACTION, REWARD, NEXT, None, None, None, np.uint32(CELL))
    steps, t = jax.tree.map(jax.numpy.asarray, (steps, STEPS))
    stats = agent.init_stats(SPEC)._replace(bias=LAST)
    stats = agent.absorb(SPEC, stats, steps, np.ones(STEPS, bool))
    return agent.backup(SPEC, stats._replace(model=agent.fit(SPEC, stats, t)), t, key)(values)


def blurred(cell):
    """Where the Epanechnikov kernel, reflected, sends a point that is uniform in a cell."""

    def along(i, m):
        x = (i + (np.arange(200) + 0.5) / 200) / m
        u = np.clip((np.linspace(0, 1, m + 1) - np.r_[x, -x, 2 - x][:, None]) / 0.375, -1, 1)
        return np.diff(0.75 * (u - u**3 / 3)).sum(axis=0) / 200

    return np.outer(*map(along, np.unravel_index(cell, CELLS), CELLS)).ravel()


@pytest.mark.parametrize(
    "settings", [{}, {"bandwidth": 0}, {"scale": 0.3, "bonus": "hoeffding", "smoothing": True}]
)
def test_kernel_ucrl(settings):
    agent = uj.KernelUCRL(cells=CELLS, **settings)
    points, top = np.array(list(np.ndindex(CELLS))) / CELLS, VALUES.max()
    blur = 2 / (2 + N[CELL, ACTION])[:, None] * agent.smoothing
    masses = (1 - blur) * np.eye(12)[ARRIVAL] + blur * np.array([blurred(c) for c in range(12)])[
        ARRIVAL
    ]

    def bound(weights, level):
        """From each sample's weight."""
        w, rate = weights / weights.sum(), level / weights.sum()
        r, v = w @ REWARD, w @ masses @ VALUES
        variance = w @ (REWARD - r) ** 2 + w @ masses @ (LAST - w @ masses @ LAST) ** 2
        variance = (1 + LAST.max() ** 2) / 4 if agent.bonus == "hoeffding" else variance
        return (
            r
            + v
            + agent.scale * (np.sqrt(variance * rate) / 2 + ((1 - r) / 2 + (top - v) / 20) * rate)
        )

    expected = np.full((12, 2), 1 + top)
    for s, a in np.argwhere(N):
        h = max(agent.bandwidth * (12 * N[s, a]) ** (-1 / 4), 1e-9)
        kernel = np.maximum(1 - ((points[CELL] - points[s]) ** 2).sum(axis=1) / h**2, 0)
        w = (a == ACTION) * kernel * np.minimum(1, N[s, a] / np.maximum(N[CELL, a], 1))
        pooled = bound(w, np.log1p(STEPS / w.sum())) + max(LAST[s] - w @ LAST[CELL] / w.sum(), 0)
        own = bound(1.0 * OF[s, a], np.sqrt(N[s].sum() / N[s, a]) / 4)
        expected[s, a] = min(max(own, pooled), 1 + top)
    assert 5 < (expected < 1 + top).sum() < 23
    np.testing.assert_allclose(backed_up(agent), expected, atol=2e-4)


@pytest.mark.parametrize("scale", [1, 30])
def test_kernel_ucrl_is_monotone(scale):
    agent, rng = uj.KernelUCRL(cells=CELLS, scale=scale), np.random.default_rng(1)
    for _ in range(100):
        values = np.float32(rng.choice([0.1, 3, 30]) * rng.random(12) ** 8)
        rise = np.float32(rng.random(12) < 0.3) / 10
        change = backed_up(agent, KEY, values + rise) - backed_up(agent, KEY, values)
        assert -1e-5 < change.min() <= change.max() < 0.1 + 1e-5


def test_sccal_plus():
    q = backed_up(uj.SCCALPlus(cells=CELLS, scale=0.5))
    for pair, own in OF.items():
        n = max(N[pair], 1)
        bonus = 2.5 * (np.sqrt(np.log(24 / 0.05) / n) + 3 * np.hypot(1 / 4, 1 / 3))
        ahead = (VALUES[ARRIVAL[own]].sum() + VALUES[0]) / (N[pair] + 1)
        assert q[pair] == pytest.approx(REWARD[own].sum() / n + bonus / 2 + ahead, abs=1e-5)


def test_bernstein_sets_match_a_linear_program():
    q = backed_up(uj.UCCRL(cells=CELLS, confidence="bernstein", scale=0.05))
    assert q[11].tolist() == pytest.approx([1 + VALUES.max()] * 2)
    for s, a in np.argwhere(N):
        own, rate = OF[s, a], np.log(6 * 24 * N[s, a] / 0.05) / N[s, a]
        p = np.bincount(ARRIVAL[own], minlength=12) / N[s, a]
        reach, bonus = (
            0.05 * (2 * np.sqrt(x * rate) + 6 * rate) for x in (p - p**2, REWARD[own].var())
        )
        bounds = np.c_[np.maximum(p - reach, 0), p + reach]
        best = -linprog(-VALUES, A_eq=np.ones((1, 12)), b_eq=[1], bounds=bounds).fun
        assert q[s, a] == pytest.approx(min(REWARD[own].mean() + bonus, 1) + best, abs=3e-4)


@pytest.mark.parametrize("scale", [1, 0.5])
def test_psrl_draws_from_the_posterior(scale):
    draw = jax.vmap(backed_up, (None, 0, None))
    agent = uj.PSRL(cells=CELLS, scale=scale)
    rewards, with_first = (
        np.asarray(draw(agent, keys(2000), v)) for v in np.float32([[0] * 12, [1] * 4 + [0] * 8])
    )
    for s, a in [(0, 0), (6, 1), (11, 0)]:
        own = OF[s, a] / scale**2
        beta = distributions.beta(1 + own @ REWARD, 1 + own @ (1 - REWARD))
        assert distributions.kstest(rewards[:, s, a], beta.cdf).pvalue > 1e-3
        beta = distributions.beta(4 / 12 + own @ (ARRIVAL < 4), 8 / 12 + own @ (ARRIVAL >= 4))
        assert distributions.kstest((with_first - rewards)[:, s, a], beta.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (uj.KernelUCRL, {"bandwidth": -1}, "bandwidth"),
        (uj.KernelUCRL, {"bonus": "bernstien"}, "did you mean 'bernstein'"),
        (uj.SCCALPlus, {"max_span": np.inf}, "max_span"),
        (uj.PSRL, {"scale": 0}, "scale"),
        (uj.UCCRLKD, {"confidence": "bernstein"}, "unknown confidence"),
        (uj.UCCRL, {"confidence": "bernstein", "radius": print}, "L1 balls"),
    ],
)
def test_refuses_settings(kind, settings, message):
    with pytest.raises(ValueError, match=message):
        kind(**settings)
