"""`Uniform`, `FixedPolicy`, `OptimisticQ`, and policies that draw their actions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import reference, riverswim, walk

pytestmark = pytest.mark.slow

KEY, RIVER = jax.random.key(0), reference("riverswim6")


def gain_of(right):
    """Of swimming right with this probability, from the chain's stationary law."""
    mix = [1 - right, right]
    values, vectors = np.linalg.eig(np.einsum("sax,a->xs", RIVER["P"], mix))
    law = vectors[:, values.real.argmax()].real
    return law @ np.dot(RIVER["R"], mix) / law.sum()


def test_random_policies_earn_their_stationary_gains():
    def mostly_right(obs, key):
        return jax.random.bernoulli(key, 0.9)

    steps, agents = 10**6, [uj.Uniform(), uj.FixedPolicy(mostly_right)]
    data = uj.sweep(agents, riverswim(), 4, steps, record=1, keep_state=True)
    assert data.agent.values.tolist() == ["uniform", "fixed-policy"]
    np.testing.assert_allclose(
        data.reward.mean("seed")[:, 0] / steps, [*map(gain_of, (0.5, 0.9))], 0.05
    )
    for policy, total in [(uj.policy(data.state[0, 0].item()), 0), (mostly_right, 1)]:
        found = uj.evaluate(policy, riverswim(), KEY, steps) * steps
        assert found == pytest.approx(data.reward[total, 0, 0].item())


def test_a_stochastic_policy_needs_a_key_and_draws_for_each_state():
    policy = uj.policy(uj.init(uj.Uniform(), walk(num_actions=4), KEY))
    with pytest.raises(ValueError, match="Uniform draws at random: give it a key"):
        policy([0.5])
    actions = policy(np.full((40, 100, 1), 0.5), key=KEY)
    assert actions.shape == (40, 100)
    np.testing.assert_allclose(np.bincount(actions.ravel()), 1000, atol=5 * 27)


def test_a_fixed_policy_gets_the_exact_state_and_the_stage():
    env = uj.make_env(
        reset=lambda key: jnp.array([0.3]),
        step=lambda key, s, a: (s, a),
        actions=[5.0, 7.0],
        low=-1e3,
        high=7,
        reward_range=(0, 10),
        horizon=4,
    )
    policies = {
        7: lambda obs: obs[0] == np.float32(0.3),
        5.5: lambda obs, stage: stage == 3,
        6: lambda obs, stage, key: jax.random.randint(key, (), 0, 1) + stage % 2,
    }
    for mean, policy in policies.items():
        assert uj.run(uj.FixedPolicy(policy), env, KEY, 8).reward[-1] == 8 * mean
        assert uj.evaluate(policy, env, KEY, 8) == mean


def test_a_policy_acts_at_the_time_that_its_learner_has_reached():
    class Switching(uj.Agent):
        def act(self, spec, memory, obs, t, key):
            return t >= 10

    states = (uj.run(Switching(), walk(), KEY, steps, total_steps=10).state for steps in (9, 10))
    assert [uj.policy(state, optimistic=True)([0.5]) for state in states] == [0, 1]


def test_optimistic_q_is_the_papers_algorithm():
    rng, gamma, c = np.random.default_rng(0), 0.9, 0.2
    horizon = gamma / (1 - gamma)
    q, least, n = np.full((6, 2), horizon), np.full((6, 2), horizon), np.zeros((6, 2))
    agent, s = uj.OptimisticQ(discount=gamma, scale=c), 0
    state = uj.init(agent, riverswim(), KEY, 1)
    for _ in range(1500):
        action, state = uj.act(state, [s])
        a = int(action)
        assert least[s, a] >= least[s].max() - 1e-5
        r, after = RIVER["R"][s][a], rng.choice(6, p=RIVER["P"][s][a])
        state = uj.update(state, [s], a, r, [after])
        n[s, a] += 1
        rate = (horizon + 1) / (horizon + n[s, a])
        target = r + gamma * least[after].max() + c * np.sqrt(horizon / n[s, a])
        q[s, a] += rate * (target - q[s, a])
        least[s, a], s = min(least[s, a], q[s, a]), after
    assert (least < horizon - 1).any()
    np.testing.assert_allclose(agent.tables(state.memory), [q, least, n], atol=1e-4)


def test_optimistic_q_learns_the_river():
    result = uj.run(uj.OptimisticQ(), riverswim(), KEY, 10**6, record=[9 * 10**5])
    assert np.diff(result.reward) / 10**5 > 0.95 * gain_of(1)
    assert uj.policy(result.state)(np.arange(6)[:, None]).tolist() == RIVER["policy"]
    assert [ax.get_ylabel() for ax in uj.plot_policy(result.state).axes] == ["Action", "Visits"]
