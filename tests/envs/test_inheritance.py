"""A subclass of a benchmark keeps its optimal gain only while that is sure to hold."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from uccrl_jax import envs

KEY = jax.random.key(0)
WITH_A_GAIN = [kind for kind in envs.BY_NAME.values() if kind is not envs.PuddleWorld]


def overriding(kind, *names):
    return type("Mine", (kind,), {name: getattr(kind, name) for name in names})()


@pytest.mark.parametrize("kind", WITH_A_GAIN)
def test_no_benchmark_passes_its_gain_to_other_dynamics(kind):
    env = overriding(kind, "step")
    with pytest.warns(RuntimeWarning, match="regret is NaN, since with its own step"):
        gains = env.optimal_gain, env.precise_gain.total, env.gain_at(0)
    assert np.isnan(gains[:2]).all()
    assert gains[2] is None


def test_what_changes_the_gain():
    class Episodic(envs.Vortex):
        @property
        def spec(self):
            return super().spec._replace(horizon=4)

    for env, change in [
        (Episodic(), "horizon"),
        (overriding(envs.Vortex, "noise"), "noise"),
        (overriding(envs.Vortex, "mean_reward"), "mean_reward"),
        (overriding(envs.Ambulance, "reset"), "reset"),
        (overriding(envs.RiverSwim, "reset"), "reset"),
    ]:
        with pytest.warns(RuntimeWarning, match=f"with its own {change}"):
            assert np.isnan(env.optimal_gain)

    with warnings.catch_warnings(action="error"):
        assert overriding(envs.Vortex, "reset", "spec", "observe").optimal_gain == 0.7
        assert overriding(envs.Vortex, "step", "optimal_gain").optimal_gain == 0.7
        vouched = overriding(envs.RiverSwim, "step", "optimal_gain")
        assert vouched.precise_gain == envs.RiverSwim().precise_gain


def test_a_run_measures_regret_against_the_subclass_s_own_gain_or_none():
    class Flat(envs.RiverSwim):
        def mean_reward(self, state, action, t=0):
            return jnp.float32(0.25)

    class Declared(Flat):
        optimal_gain = 0.25

    with pytest.warns(RuntimeWarning, match="with its own mean_reward"):
        result = uj.run(uj.Uniform(), Flat(), KEY, 100, record=1)
    assert result.reward == 25
    assert np.isnan([result.regret, result.pseudo_regret]).all()
    assert uj.run(uj.Uniform(), Declared(), KEY, 100, record=1).regret == 0
