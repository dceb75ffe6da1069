"""Learners on problems whose states are whole numbers, on every axis or on some."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj

KEY = jax.random.key(0)


def switchboard(**changes):
    """A level in [0, 10] beside a mode in {3, 4, 5}. Each mode pays for its own action."""

    def step(key, state, action):
        level = jax.random.uniform(key, (), maxval=10)
        mode = 3 + (state[0] + 1) % 3
        return jnp.stack([mode, level]), action == state[0].astype(int) % 2

    settings = {"low": [3, 0], "high": [5, 10], "discrete": [True, False], "num_actions": 2}
    return uj.make_env(reset=lambda key: jnp.array([3.0, 0.0]), step=step, **settings | changes)


@pytest.mark.parametrize(
    "kind", [uj.UCCRL, uj.UCCRLKD, uj.KernelUCRL, uj.PSRL, uj.SCCALPlus, uj.OptimisticQ, uj.UCBVI]
)
def test_the_states_are_the_cells(kind):
    box = {"num_actions": 2, "horizon": 3 if kind.is_episodic else None, "low": [0, -2], "high": 4}
    whole, mixed = (uj.make_spec(**box, discrete=x) for x in (True, [False, True]))
    assert kind().resolve(whole, 10**6).cells == (5, 7)
    assert kind(cells=8).resolve(mixed, 10**6).cells == (8, 7)
    for spec, cells in [(whole, 5), (mixed, (8, 8))]:
        with pytest.raises(ValueError, match="states are its cells"):
            kind(cells=cells).resolve(spec, 10**6)


@pytest.mark.parametrize(
    "agent",
    [uj.UCCRLKD(), uj.UCCRLKD(doubling=True, cells=2), uj.KernelUCRL(smoothing=True, bandwidth=9)],
)
@pytest.mark.slow
def test_nothing_is_smoothed_or_pooled_across_a_discrete_axis(agent):
    result = uj.run(agent, switchboard(), KEY, 20_000, record=[15_000])
    assert np.diff(result.reward) > 0.9 * 5000
    assert uj.policy(result.state)([[3, 5], [4, 5], [5, 5]]).tolist() == [1, 0, 1]
    spec, stats, t = result.state.spec, result.state.stats, result.state.t
    sets = jax.jit(result.state.agent.prepare(spec).confidence_set)(spec, stats, t)
    by_mode = np.reshape(sets.masses[0, 1], (3, -1)).sum(axis=1)
    np.testing.assert_allclose(by_mode, [0, 1, 0], atol=1e-5)


@pytest.mark.slow
def test_a_state_that_is_not_whole_fails_the_run_or_is_refused():
    env = switchboard(discrete=True)
    result = uj.run(uj.Uniform(), env, KEY, 10)
    assert (result.status, result.failed_at) == (uj.Status.BAD_STATE, 1)
    with pytest.raises(ValueError, match="only whole numbers"):
        uj.act(uj.init(uj.Uniform(), env, KEY), [3, 0.5])
