"""That the defaults learn, at the sizes that people run."""

import jax
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import assert_same_bits, keys, reference, riverswim


def many(agent, env, seeds, steps, **options):
    return jax.vmap(lambda k: uj.run(agent, env, k, steps, schedule="blocks", **options))(
        keys(seeds)
    )


@pytest.mark.parametrize(("agent", "limit"), [(uj.UCCRLKD(), 16_000), (uj.UCCRL(), 10_000)])
def test_regret_on_the_tilt(agent, limit):
    result = many(agent, uj.envs.CosineTilt(), 16, 10**6)
    assert not result.status.any()
    assert 0 < result.regret[:, -1].mean() < limit
    # The two regrets differ by a martingale, with steps of deviation at most ½.
    assert abs((result.regret - result.pseudo_regret)[:, -1].mean()) < 4 * 500 / 4


@pytest.mark.parametrize("agent", [uj.UCCRLKD(), uj.UCCRL()])
def test_escapes_the_rivers_trap(agent):
    result = many(agent, uj.envs.SmoothRiver(), 4, 10**7, record=[9 * 10**6])
    assert np.diff(result.regret).mean() < 208_000 / 4


def test_uccrl_solves_riverswim():
    result = many(uj.UCCRL(), riverswim(), 8, 10**6)
    assert result.state.live.policy.tolist() == [reference("riverswim6")["policy"]] * 8
    assert result.regret[:, -1].max() < 10_000


def test_uccrl_kd_does_not_smooth_a_finite_model():
    a, b = (many(agent, riverswim(), 8, 10**6) for agent in (uj.UCCRL(), uj.UCCRLKD()))
    assert_same_bits(a.regret, b.regret)
