import jax
import numpy as np
import pytest

import uccrl_jax as uj
from tests import numpy_reference as plain
from tests.helpers import assert_same_bits

pytestmark = pytest.mark.slow

TILT, KEY = uj.envs.CosineTilt(), jax.random.key(0)


@pytest.mark.long
def test_regret_is_near_that_of_a_run_that_knew_the_horizon():
    # Up to 10^6 steps, no phase has over 32 cells. Finer partitions only take time to compile.
    agents = {"told": uj.UCCRLKD(), "doubling": uj.UCCRLKD(doubling=True, cells=32)}
    told, doubling = uj.sweep(agents, TILT, 8, 10**6, record=1).regret.mean("seed")
    assert doubling < 4 * told


def test_phases_follow_the_formulas_and_ignore_the_horizon():
    agent = uj.UCCRL(doubling=True, cells=8, confidence="certified")
    options = {"record": 1000, "schedule": "blocks"}
    first = uj.run(agent, TILT, KEY, 1000, diagnostics=True, **options)
    rest = uj.resume(first.state, TILT, 9000, **options)
    assert_same_bits(
        rest.state, uj.run(agent, TILT, KEY, 10_000, diagnostics=True, **options).state
    )

    seen = jax.tree.map(lambda *x: np.concatenate(x), first.diagnostics, rest.diagnostics)
    assert {2**i - 1 for i in range(1, 14)} <= set(seen.start.tolist())
    assert seen.uncovered[-1] == 0
    for i in (100, 999, 1999):
        phase = int(np.log2(seen.start[i] + 1))
        cells = min(8, 2 ** round(np.log2(np.ceil(2 ** (phase / 4)))))
        assert seen.visits[i, :: 8 // cells].sum() == seen.start[i] - 1
        delta, l_r = 6 * 0.05 / (np.pi * phase) ** 2, 0.8 * np.pi
        expected = plain.reward_radius(
            seen.visits[i].max(), 0, cells, 2, delta, "certified", l_r / cells
        )
        assert seen.reward_radius[i].min() == pytest.approx(expected, rel=1e-5)


def test_pools_counts_in_two_dimensions_under_lanes():
    env, agent = uj.envs.CosineTilt(dim=2), uj.UCCRL(doubling=True, cells=(4, 2))
    state = uj.run(agent, env, KEY, 30, schedule="lanes").state
    sets = jax.jit(lambda s: s.agent.prepare(s.spec).confidence_set(s.spec, s.stats, s.t))(state)
    assert sets.stands_for.tolist() == [0, 1, 0, 1, 4, 5, 4, 5]
    counts = (
        np.asarray(state.stats.counts)
        .reshape(2, 2, 2, 4, 2, 2, 2)
        .sum(axis=(1, 5))
        .reshape(4, 4, 4)
    )
    own = [0, 1, 4, 5]
    got = np.asarray(sets.masses)[own][..., own] * np.asarray(sets.visits)[own][..., None]
    np.testing.assert_allclose(got, counts, atol=1e-5)
    assert uj.plot_policy(state).axes[2].collections[0].get_array().sum() == 30


def test_the_finest_partition():
    assert uj.UCCRLKD(doubling=True).resolve(TILT.spec, 10).cells == (256,)
    with pytest.raises(ValueError, match="powers of two"):
        uj.run(uj.UCCRL(doubling=True, cells=12), TILT, KEY, 10)
