import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import assert_same_bits, keys, member, walk

KEY, STEPS = jax.random.key(1), 3000
SPEC = uj.make_spec(num_actions=2, low=[0, -1], high=1)


def test_takes_the_actions_that_run_does():
    # The pseudo-regret counts the zeros among the actions.
    env = walk(mean_reward=lambda s, a: a, optimal_gain=1)
    agent, move = (
        uj.UCCRLKD(cells=6, scale=0.3),
        jax.jit(lambda k, s, a: env.step(env.noise(k), s, a)),
    )
    result = uj.run(agent, env, KEY, STEPS, record=STEPS, schedule="blocks")

    def one_step(carry, _=None):
        state, obs = carry
        action, state = uj.act(state, obs)
        next_obs, reward = move(state.noise_key, obs, action)
        return (uj.update(state, obs, action, reward, next_obs), next_obs), action

    def begin(key):
        state = uj.init(agent, env, key, STEPS)
        return state, env.reset(state.reset_key)

    carry, actions = begin(KEY), []
    for _ in range(STEPS):
        carry, action = one_step(carry)
        actions.append(int(action))
    np.testing.assert_array_equal(actions, 1 - np.diff(result.pseudo_regret, prepend=0))
    assert_same_bits(carry[0].stats.counts, result.state.stats.counts)
    assert carry[0].episodes == result.episodes[-1] > 20

    _, scanned = jax.vmap(lambda key: jax.lax.scan(one_step, begin(key), length=STEPS))(keys(2))
    np.testing.assert_array_equal(scanned[1], actions)


def test_learns_from_actions_that_it_did_not_choose():
    state = uj.init(uj.UCCRL(cells=1), SPEC, KEY, 100)
    for action in [0, 1] * 50:
        state = uj.update(state, [0, 0], action, 0.1 + 0.5 * action, [0, 0])
    assert uj.act(state, [0, 0])[0] == 1


@pytest.mark.parametrize(
    ("change", "message", "status"),
    [
        ({"obs": [0.0, 2.0]}, r"obs is \[0. 2.\]", uj.Status.BAD_STATE),
        ({"next_obs": [np.nan, 0.0]}, "next_obs is", uj.Status.BAD_STATE),
        ({"reward": 1.5}, "reward is 1.5", uj.Status.BAD_REWARD),
        ({"action": 2}, "action must be", uj.Status.BAD_ACTION),
    ],
)
def test_bad_values_raise_or_under_jit_stop_learning(change, message, status):
    state = uj.init(uj.UCCRL(cells=1), SPEC, KEY, 100)
    step = {"obs": [0.0, 0.0], "action": 0, "reward": 0.5, "next_obs": [0.0, 0.0]} | change
    with pytest.raises(ValueError, match=message):
        uj.update(state, **step)
    failed = jax.jit(uj.update)(state, **{name: jnp.asarray(x) for name, x in step.items()})
    assert (failed.status, failed.failed_at) == (status, 1)
    assert not failed.stats.visits.any()


def test_refuses():
    state = uj.init(uj.UCCRL(cells=1), SPEC, KEY, 100)
    with pytest.raises(ValueError, match=r"obs must have shape \(2,\)"):
        uj.act(state, 0.5)
    with pytest.raises(ValueError, match="holds a batch"):
        uj.act(member(state, np.newaxis), [0, 0])
    with pytest.raises(ValueError, match="doubling=True"):
        uj.init(uj.UCCRL(), SPEC, KEY)
    with pytest.raises(TypeError, match="no environment in it"):
        uj.resume(state, walk(), 10)


def test_a_batch_has_forward_derivatives_and_says_so():
    class Total(uj.Agent):
        def init(self, spec, key):
            return jnp.float32(0)

        def act(self, spec, total, obs, t, key):
            return 0

        def update(self, spec, total, step):
            return total + step.reward

    state = uj.init(Total(), uj.make_spec(low=0, high=2, num_actions=1), jax.random.key(0), 3)

    def total(rewards):
        return uj.update(state, [1, 1, 1], [0, 0, 0], rewards, [1, 1, 1]).memory

    assert jax.jvp(total, [jnp.full(3, 0.5)], [jnp.ones(3)]) == (1.5, 3)
    with pytest.raises(ValueError, match=r"use jax\.jvp"):
        jax.grad(total)(jnp.full(3, 0.5))
