"""UCRL3, KL-UCRL and the standard tables, against a peer's numbers and general solvers."""

import hashlib
import math

import jax
import numpy as np
import pytest
from scipy.optimize import linprog, minimize_scalar

import uccrl_jax as uj
from tests.helpers import reference
from uccrl_jax.estimation import intervals
from uccrl_jax.planning.kl import kl_backup
from uccrl_jax.planning.supports import Supports

PEER = reference("finite_rivals")
TABLES = {
    "river6": uj.envs.RiverSwim(),
    "river25": uj.envs.RiverSwim(states=25),
    "4room": uj.envs.GridRooms(),
    "2room": uj.envs.GridRooms(rooms=2),
}


@pytest.mark.parametrize("name", TABLES)
def test_the_tables_are_the_peers(name):
    env, (gain, span, digest) = TABLES[name], PEER["tables"][name]
    thousandths = np.rint(1000 * np.append(env.transitions, env.rewards)).astype("<i4")
    assert hashlib.sha256(thousandths.tobytes()).hexdigest() == digest
    assert (env.optimal_gain, env.span) == pytest.approx((gain, span), rel=1e-5)


def test_other_sizes_are_refused():
    with pytest.raises(ValueError, match="rooms must be 2 or 4"):
        uj.envs.GridRooms(rooms=3)
    with pytest.raises(ValueError, match="states"):
        uj.envs.RiverSwim(states=10**6)


def test_ucrl3_has_the_peers_intervals():
    n, p, *expected = np.float32(PEER["masses"]).T
    found = jax.jit(intervals.ucrl3_masses)(p, n, PEER["delta0"], 1.0)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    n, mean, variance, expected = np.float32(PEER["rewards"]).T
    found = mean + jax.jit(intervals.ucrl3_bonus)(variance, n, PEER["delta0"])
    np.testing.assert_allclose(np.minimum(found, 1), expected, rtol=1e-5)


def test_ucrl3s_supports_match_linear_programs():
    rng, shape = np.random.default_rng(0), (8, 3, 8)
    seen, values = rng.random(shape) < 0.3, 5 * rng.random(8, np.float32)
    lower = np.float32(seen * rng.random(shape) / 8)
    upper = lower + np.float32(np.where(seen, rng.random(shape), rng.random((8, 3, 1))) / 3)
    slack, heights = rng.random((8, 3), np.float32) ** 2, values - values.min()
    sets = Supports(np.zeros((8, 3), np.float32), lower, upper, seen, slack)
    added = jax.jit(Supports.needed)(sets, values)
    q = jax.jit(Supports.backup)(sets, added, values)

    def worth(pair, states):
        bounds = np.c_[lower[pair], upper[pair]] * states[:, None]
        return -linprog(-heights, A_ub=np.ones((1, 8)), b_ub=[1], bounds=bounds).fun

    for pair in np.ndindex(8, 3):
        inside = seen[pair] | (values == values.max())
        while worth(pair, ~inside) > min(slack[pair] * heights.max(), worth(pair, inside)):
            inside[np.where(inside, -1, heights).argmax()] = True
        assert added[pair] == inside.sum() - seen[pair].sum()
        assert q[pair] == pytest.approx(values.min() + worth(pair, inside), abs=1e-5)
    assert len(np.unique(added)) > 3


@jax.jit
def kl_maximum(p, values, radius):
    return kl_backup(0.0, p[None, None], radius[None, None])(values)[0, 0]


def test_the_kl_maximum_has_the_corrected_values():
    for *problem, expected in PEER["kl"]:
        assert kl_maximum(*map(np.float32, problem)) == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("radius", [1e-8, 1e-4, 0.03, 1, 30])
def test_the_kl_maximum_in_float32_is_that_in_float64(radius):
    def dual(log_x):
        return math.exp(log_x) - math.exp(p @ np.log(math.exp(log_x) + v.max() - v) - radius)

    rng = np.random.default_rng(1)
    for size in 10.0 ** rng.integers(-4, 5, 20):
        p = rng.multinomial(16, rng.dirichlet([0.4] * 4)) / 16
        v = np.float64(np.float32(size * rng.random(4)))
        limits = np.log(size) + np.array([-30, 12])
        expected = v.max() + minimize_scalar(dual, bounds=limits, method="bounded").fun
        assert kl_maximum(*map(np.float32, (p, v, radius))) == pytest.approx(
            expected, abs=2e-6 * size
        )


@pytest.mark.long
def test_on_the_river_ucrl3_is_near_the_peer_and_kl_ucrl_beats_ucrl2():
    agents = {x: uj.UCCRL(confidence=x, max_span=math.inf) for x in ("ucrl3", "kl")}
    data = uj.sweep(agents, TABLES["river6"], 16, 10**5, record=1)
    ucrl3, kl = data.regret.mean(("seed", "step")).values
    assert 350 < ucrl3 < 650  # the peer's is 500
    assert kl < 38_800 / 4  # the peer's UCRL2
    assert not data.unconverged.any()
