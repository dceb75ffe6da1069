import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import keys, member, riverswim

KEY, RIVER = jax.random.key(0), uj.envs.SmoothRiver()


@pytest.fixture(scope="module")
def states():
    return jax.vmap(
        lambda k: uj.run(uj.UCCRLKD(cells=32), RIVER, k, 300_000, schedule="blocks").state
    )(keys(4))


def test_the_learned_policy_is_good_long_before_the_optimistic_one(states):
    def earns(state, optimistic):
        return uj.evaluate(uj.policy(state, optimistic), RIVER, KEY, 200_000)

    for seed in range(4):
        assert earns(member(states, seed), False) > 0.95 * RIVER.optimal_gain
    assert np.mean([earns(member(states, seed), True) for seed in range(4)]) < 0.25


def test_the_optimistic_policy_is_the_one_being_played(states):
    state = member(states, 0)
    centres = (np.arange(len(state.live.policy)) + 0.5) / len(state.live.policy)
    np.testing.assert_array_equal(uj.policy(state, True)(centres[:, None]), state.live.policy)
    with pytest.raises(ValueError, match="obs must have shape"):
        uj.policy(state)(centres)


def test_evaluates_any_function():
    def earns(action):
        return uj.evaluate(lambda obs: action, riverswim(), KEY, 10**6)

    np.testing.assert_allclose(jax.vmap(earns)(jnp.arange(3)), [0.005, 0.42862, np.nan], rtol=0.02)
    with pytest.raises(ValueError, match=r"at step 1, .*not one of the problem's"):
        earns(2)


def test_plots_show_the_learners_beliefs(states):
    state = member(states, 0)
    learned, truth = (patch.get_data() for patch in uj.plot_density(state, RIVER, [0.3], 0).patches)
    for values, edges, _ in (learned, truth):
        masses = values * np.diff(edges)
        assert masses.sum() == pytest.approx(1, abs=1e-4)
        assert masses @ (edges[1:] + edges[:-1]) / 2 == pytest.approx(0.2875, abs=0.012)
    action, bias, visits = (ax.patches[0].get_data().values for ax in uj.plot_policy(state).axes)
    np.testing.assert_array_equal(action, uj.policy(state).memory.policy)
    np.testing.assert_array_equal(bias, state.stats.bias)
    assert visits.sum() == 300_000


def test_evaluate_pays_the_start_of_episodes_longer_than_a_block():
    class Once(uj.Env):
        """Only an episode's first step pays. Its state starts as an integer."""

        spec = uj.make_spec(num_actions=1, low=0, high=1, horizon=1500)

        def reset(self, key):
            return 0

        def observe(self, state):
            return jax.numpy.float32([state])

        def step(self, noise, state, action, t=0):
            return jax.numpy.float32(1), 1 - jax.numpy.float32(state)

    average = uj.evaluate(lambda obs, stage: 0, Once(), jax.random.key(0), 15_000)
    assert average == pytest.approx(1 / 1500)
