"""JAX's modes, as people use them to debug their own `step`."""

import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import uccrl_jax as uj
from tests.helpers import riverswim, walk

AGENT, KEY = uj.UCCRL(cells=2), jax.random.key(0)


@pytest.mark.parametrize(("agent", "horizon"), [(AGENT, None), (uj.UCBVI(cells=2), 5)])
@pytest.mark.slow
def test_without_jit_step_sees_numbers_and_the_results_are_the_same(agent, horizon):
    def step(z, s, a):
        if not isinstance(s, jax.core.Tracer):
            seen.append(float(s[0]))
        return jnp.clip(s + z / 4, 0, 1), jnp.where(a == 1, s[0], 0.25)

    seen = []
    usual = uj.sweep(agent, walk(step=step, horizon=horizon), 2, 30)
    with jax.disable_jit():
        env = walk(step=step, horizon=horizon)
        data = uj.sweep(agent, env, 2, 30)
        assert (len(seen), seen[0]) == (60, 0.5)
        result = uj.resume(uj.run(agent, env, KEY, 10, total_steps=30).state, env, 20)
    xr.testing.assert_allclose(data, usual, rtol=1e-6)
    assert (result.reward[-1], seen[60:]) == (data.reward[0, 0, -1], seen[:30])


@pytest.mark.slow
def test_without_jit_a_member_of_a_stack_keeps_its_own_arrays():
    def make(pay):
        table = jnp.float32([pay, pay])
        return walk(step=lambda z, s, a: (s, table[a]))

    second = jax.tree.map(lambda *xs: jnp.stack(xs)[1], make(0.25), make(0.5))
    with jax.disable_jit():
        assert uj.run(AGENT, second, KEY, 10).reward[-1] == 5


@pytest.mark.slow
def test_debug_nans_points_to_the_users_line_and_to_nothing_of_ours():
    def step(z, s, a):
        return s + 1, jnp.sqrt(99 - s[0]) / 10

    with jax.debug_nans(True):
        env = walk(reset=lambda key: [0.0], step=step, high=1000)
        assert uj.run(AGENT, env, KEY, 100).ok
        assert np.isnan(uj.sweep(AGENT, env, 2, 100).regret).all()
        for call in (lambda: uj.run(AGENT, env, KEY, 200), lambda: uj.sweep(AGENT, env, 2, 200)):
            with pytest.raises(FloatingPointError, match="sqrt") as caught:
                call()
            assert "jnp.sqrt(99 - s[0])" in "".join(traceback.format_tb(caught.tb))


@pytest.mark.slow
def test_a_sweeps_workers_share_the_callers_modes():
    with jax.enable_x64():
        env = walk(noise=lambda key: jax.random.normal(key, dtype=jnp.float32), step=stay)
        data, alone = uj.sweep(AGENT, env, 2, 100), uj.run(AGENT, env, jax.random.key(1), 100)
    assert alone.state.env_state.dtype == np.float64
    np.testing.assert_array_equal(data.reward[0, 1], alone.reward)


def stay(z, s, a):
    return s, jnp.abs(jnp.tanh(z))


@pytest.mark.parametrize("mode", [jax.disable_jit, jax.debug_nans, jax.debug_infs])
@pytest.mark.slow
def test_every_other_function_works_in_each_mode(mode):
    def found():
        river = riverswim()
        uj.check_env(river, steps=10)
        state = uj.update(uj.act(uj.init(AGENT, walk(), KEY), [0.5])[1], [0.5], 1, 1.0, [0.5])
        batch = [[0.0], [1.0]], [0, 0], [0.0, 1.0], [[1.0], [0.0]]
        solution = uj.fit_kbrl(*batch, num_actions=2, bandwidth=1).solve(discount=0.5)
        numbers = [
            uj.evaluate(uj.policy(state), walk(), KEY, 5),
            uj.certified_gain(uj.envs.SmoothRiver(), 8).gain,
            uj.extended_value_iteration(river.rewards, river.transitions, 0.1, 0.1).gain,
            uj.kde([[0.25], [0.5]], "cv", kernel=uj.kernels.custom(jnp.cos), bins=8)[3],
            solution.value([0.0]),
            solution.act([0.0]),
        ]
        return list(map(float, numbers))

    usual = found()
    with mode(True):
        assert found() == pytest.approx(usual, rel=1e-5)
