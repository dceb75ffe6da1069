import jax
import numpy as np
import pytest

import uccrl_jax as uj
from tests import numpy_reference as plain
from tests.helpers import assert_same_bits, walk
from tests.problems import QUICK

pytestmark = pytest.mark.slow

TILT, KEY = uj.envs.CosineTilt(), jax.random.key(0)


@pytest.mark.long
def test_certified_sets_cover_and_small_ones_do_not():
    agents = {scale: uj.UCCRL(cells=8, confidence="certified", scale=scale) for scale in (1, 0.01)}
    data = uj.sweep(agents, TILT, 1000, 10_000, record=1, diagnostics=True).isel(step=-1)
    covered = (data.uncovered == 0).mean("seed").values
    optimistic = (data.pessimistic == 0).mean("seed").values
    assert covered[0] >= 0.95
    assert optimistic[0] == 1
    assert covered[1] < 0.05
    assert optimistic[1] < 0.95


@pytest.mark.long
def test_certified_sets_cover_with_atoms_and_a_boundary_kernel():
    # The normal density's second derivative is at most 400, and its third 5,510.
    env = QUICK.env(smoothness=(1, 2, 3, 8, 5510), optimal_gain=QUICK.gain(), span=5)
    agent = uj.UCCRLKD(cells=32, bins=128, confidence="certified")
    data = uj.sweep(agent, env, 20, 100_000, record=1, diagnostics=True, keep_state=True)
    assert (data.boundary.item(), data.atoms.item()) == ("kernel", True)
    assert data.state[0, 0].item().diagnostics.transition_radius.min() < 1
    assert not data.uncovered.any()
    assert not data.pessimistic.any()


@pytest.mark.parametrize("schedule", ["blocks", "lanes"])
def test_diagnostics_describe_the_run_and_do_not_change_it(schedule):
    env, agent = walk(reward_range=(-1, 3)), uj.UCCRL(cells=4)
    result = uj.run(agent, env, KEY, 2000, record=2000, diagnostics=True, schedule=schedule)
    bare = uj.run(agent, env, KEY, 2000, record=2000, schedule=schedule)
    assert bare.diagnostics is None
    assert_same_bits(result.reward, bare.reward)

    seen = jax.device_get(result.diagnostics)
    starts = 1 + np.flatnonzero(np.diff(result.episodes, prepend=0))
    np.testing.assert_array_equal(np.unique(seen.start), starts)
    np.testing.assert_array_equal(seen.visits.sum(axis=(1, 2)), seen.start - 1)
    assert (seen.gain[0], seen.span[0], seen.sweeps[0]) == (3, 0, 1)
    assert seen.span[-1] == 4 * result.state.stats.bias.max()
    expected = plain.histogram_radius(seen.visits[-1].max(), 0, 4, 2, 0.05, "tight", 0)
    assert seen.transition_radius[-1].min() == pytest.approx(expected, abs=1e-5)
    assert (seen.uncovered[-1], seen.pessimistic[-1]) == (-1, -1)
