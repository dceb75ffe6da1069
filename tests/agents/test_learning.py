"""That the defaults learn, at the sizes that people run."""

import jax
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import assert_same_bits, keys, reference, riverswim
from tests.problems import QUICK, SLOW, lattice_river

pytestmark = pytest.mark.long


def many(agent, env, seeds, steps, **options):
    return jax.vmap(lambda k: uj.run(agent, env, k, steps, schedule="blocks", **options))(
        keys(seeds)
    )


def test_regret_on_the_tilt_is_lower_with_the_kernel():
    results = [many(agent, uj.envs.CosineTilt(), 16, 10**6) for agent in (uj.UCCRLKD(), uj.UCCRL())]
    for result in results:
        assert not result.status.any()
        # The two regrets differ by a martingale, with steps of deviation at most ½.
        assert abs((result.regret - result.pseudo_regret)[:, -1].mean()) < 4 * 500 / 4
    smoothed, plain = (result.pseudo_regret[:, -1].mean() for result in results)
    assert 0 < smoothed < 0.9 * plain < 9000


def test_both_escape_the_rivers_trap_alike_since_smoothing_cannot_pay_there():
    river, agents = uj.envs.SmoothRiver(), (uj.UCCRLKD(), uj.UCCRL())
    a, b = (many(agent, river, 2, 10**7, record=[9 * 10**6]) for agent in agents)
    assert np.diff(a.regret).mean() < 208_000 / 4
    assert_same_bits(a.regret, b.regret)


def test_uccrl_solves_riverswim():
    result = many(uj.UCCRL(), riverswim(), 8, 10**6)
    assert result.state.live.policy.tolist() == [reference("riverswim6")["policy"]] * 8
    assert result.regret[:, -1].max() < 10_000


def test_uccrl_kd_does_not_smooth_a_finite_model():
    a, b = (many(agent, riverswim(), 8, 10**6) for agent in (uj.UCCRL(), uj.UCCRLKD()))
    assert_same_bits(a.regret, b.regret)


def second_half(agent, env, seeds, steps):
    return np.diff(many(agent, env, seeds, steps, record=[steps // 2]).reward)[:, 0] / (steps // 2)


def test_two_dimensions():
    result = many(uj.UCCRLKD(cells=12), uj.envs.CosineTilt(dim=2), 2, 10**7)
    assert 0 < result.regret[:, -1].max() < 300_000


def test_three_dimensions_with_cells_for_each_axis():
    result = many(uj.UCCRLKD(cells=(2, 3, 4)), uj.envs.SmoothRiver(dim=3), 1, 20_000)
    assert not result.status.any()
    assert result.state.stats.counts.shape == (1, 24, 8, 8, 6, 8)
    assert result.state.stats.counts.sum() == 20_000


@pytest.mark.parametrize(
    ("problem", "units", "settings"),
    [
        (QUICK, (0, 1, 0, 1), {}),
        (QUICK, (-300.7, 41.3, 1000, 25), {}),
        (QUICK, (0, 1, 0, 1), {"bandwidth": "cv"}),
        (SLOW, (0, 1, 0, 1), {}),
    ],
)
def test_learns_a_clipped_walk_that_declares_nothing(problem, units, settings):
    earned = second_half(uj.UCCRLKD(**settings), problem.env(*units), 4, 2 * 10**6)
    assert ((earned - units[2]) / units[3]).min() > 0.95 * problem.gain() > 2 * problem.gain(0)


def test_smoothing_does_not_blur_narrow_dynamics():
    assert second_half(uj.UCCRLKD(), lattice_river(jitter=0.05), 32, 10**6).min() > 0.85


def test_kernel_ucrl_leaves_the_rivers_trap_in_every_seed():
    # Without leaps, some of these plans take over 1,000 sweeps.
    result = many(uj.KernelUCRL(max_sweeps=300), uj.envs.SmoothRiver(), 32, 10**6)
    assert not result.status.any()
    assert result.pseudo_regret[:, -1].mean() < 1000
    assert result.pseudo_regret[:, -1].max() < 2211  # UCCRL's is about 52,000


def test_kernel_ucrl_plans_to_a_fine_tolerance_beside_cells_that_it_never_saw():
    """With a variance taken at each sweep, rounding kept 39 plans of this run from converging."""
    result = uj.run(uj.KernelUCRL(cells=256), uj.envs.SmoothRiver(), jax.random.key(0), 10**7)
    assert result.ok
    assert result.unconverged == 0


def test_kernel_ucrl_climbs_a_walk_whose_span_is_above_its_bound():
    earned = second_half(uj.KernelUCRL(max_span=10), SLOW.env(), 16, 400_000)
    assert earned.min() > 0.99 * SLOW.gain()
