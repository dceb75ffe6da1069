import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import assert_same_bits, keys, walk


@pytest.mark.slow
def test_resume_under_vmap_with_listed_steps():
    env = walk()
    run = functools.partial(uj.run, uj.UCCRL(cells=4), env, schedule="blocks")
    first = jax.vmap(lambda key: run(key, 100, record=[30, 60]))(keys(2))
    rest = jax.vmap(
        lambda s: uj.resume(s, env, 200, record=[50, 150, 300, 900], schedule="blocks")
    )(first.state)
    whole = jax.vmap(lambda key: run(key, 300, record=[150, 200]))(keys(2))
    assert rest.step[0].tolist() == [50, 150, 300, 900, 300]
    rewards = np.asarray(rest.reward)
    np.testing.assert_array_equal(rewards[:, [1, 2, 4]], np.asarray(whole.reward)[:, [0, 2, 2]])
    assert np.isnan(rewards[:, [0, 3]]).all()


@pytest.mark.long
def test_a_hundred_million_rewards_add_up():
    env = walk(
        step=lambda z, s, a: (s, 0.3),
        noise=lambda key: (),
        optimal_gain=0.3,
        reward_range=(-7, 1000),
    )
    result = uj.run(uj.UCCRL(cells=1), env, jax.random.key(0), 10**8, schedule="blocks")
    assert float(result.reward[-1]) == pytest.approx(3e7, rel=1e-7)
    assert result.regret[-1] == 0


@pytest.mark.slow
def test_x64_changes_nothing():
    env, agent = uj.envs.CosineTilt(), uj.UCCRLKD(cells=4)
    plain = uj.run(agent, env, jax.random.key(0), 5000, schedule="blocks")
    with jax.enable_x64():
        wide = uj.run(agent, env, jax.random.key(0), 5000)
    assert_same_bits(wide.regret, plain.regret)


@pytest.mark.slow
def test_a_key_on_a_mesh_keeps_its_devices():
    mesh = jax.sharding.Mesh(jax.devices()[:1], "seeds")
    key = jax.device_put(jax.random.key(0), jax.NamedSharding(mesh, jax.P()))
    assert all(uj.run(uj.UCCRL(cells=2), uj.envs.CosineTilt(), key, 10).ok for _ in range(2))
    assert len(key.devices()) == 1


@pytest.mark.usefixtures("standard_promotion")
@pytest.mark.parametrize("began_wide", [True, False])
def test_resume_names_a_change_of_x64(began_wide):
    def jumps():
        return uj.make_env(
            reset=lambda key: jnp.zeros(1),
            step=lambda key, state, action: (jax.random.uniform(key, (1,)), state[0]),
            low=0,
            high=1,
            num_actions=1,
        )

    with jax.enable_x64(began_wide):
        state = uj.run(uj.Uniform(), env := jumps(), jax.random.key(0), 10, record=1).state
        assert uj.resume(state, env, 10, record=1).ok
    with jax.enable_x64(not began_wide), pytest.raises(ValueError, match="jax_enable_x64"):
        uj.resume(state, jumps(), 10)
