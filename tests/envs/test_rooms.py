import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import uccrl_jax as uj
from uccrl_jax.envs import MovingGoal, TwinRooms

KEY = jax.random.key(0)


@pytest.mark.slow
def test_twin_rooms_optimal_return():
    env = TwinRooms()
    assert 20 * env.optimal_gain == pytest.approx(2.925, abs=1e-3)
    assert 0 < 20 * env.gain_error < 2e-3
    uj.check_env(env, steps=100)


def test_the_rooms_are_sealed_and_equally_likely():
    env = TwinRooms()
    starts = jax.vmap(env.reset)(jax.random.split(KEY, 4000))
    assert stats.binomtest(int((starts[:, 0] > 1).sum()), 4000).pvalue > 1e-3
    np.testing.assert_allclose(np.unique(starts, axis=0), [[0.1, 0.1], [1.1, 0.1]])
    for x, action, wall in [(0.9, 0, 0.95), (1.1, 1, 1.05)]:
        assert env.step(jnp.zeros(2), jnp.float32([x, 0.5]), action)[0][0] == np.float32(wall)
    assert env.step(jnp.zeros(2), jnp.float32([1.83, 0.84]), 0)[1] == pytest.approx(0.5, abs=1e-5)
    assert env.folded_metric(*starts[:2] + jnp.float32([[0, 0], [0, 0.3]])) == pytest.approx(0.3)


@pytest.mark.parametrize("moves_at", [0, 10**6])
@pytest.mark.slow
def test_walking_to_the_best_goal_earns_nearly_the_optimal_return(moves_at):
    env, corner = MovingGoal(moves_at=moves_at), jnp.float32([moves_at == 0, 0])

    def towards_the_corner(obs, stage):
        gap = jnp.abs(corner - obs)
        return jnp.where(gap[0] > gap[1], 0 if moves_at == 0 else 1, 3)

    earned = float(uj.evaluate(towards_the_corner, env, KEY, 10**6))
    assert -1e-4 - env.gain_error < float(env.gain_at(0)) - earned < 1e-3


def test_the_goal_moves():
    env = MovingGoal(moves_at=3)
    assert [env.mean_reward(jnp.ones(2), 0, t) for t in (23, 24)] == [1, 0]
    assert [env.mean_reward(jnp.float32([1, 0]), 0, t) for t in (23, 24)] == [0, 1]
