"""The benchmarks with a box of actions, against NumPy, and the adapters' boxes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import uccrl_jax as uj
from tests.helpers import keys

KEY = jax.random.key(0)


def solve(rewards, masses, policy):
    """The gain and the Q of a policy [S], from tables [S, A] and [S, A, S]."""
    rows = np.arange(len(policy))
    bias = np.linalg.solve(np.eye(len(rows)) - masses[rows, policy] + 1, rewards[rows, policy])
    return bias.sum(), rewards + masses @ bias


def tables(env, states, actions):
    def one(s, a):
        return env.mean_reward(s[None], a[None]), env.action_gap(s[None], a[None])

    found = jax.jit(jax.vmap(jax.vmap(one, (None, 0)), (0, None)))(
        *map(np.float32, (states, actions))
    )
    return np.float64(found)


def test_the_hoops_gain_gaps_and_trap():
    env, states, actions = uj.envs.Hoop(), np.arange(240) / 240, np.linspace(-1, 1, 81)
    rewards, gaps = tables(env, states, actions)
    aim = (states - 0.05 * np.sin(2 * np.pi * states))[:, None, None] + actions[:, None] / 8
    masses = np.maximum(1 - 10 * abs((states - aim + 0.5) % 1 - 0.5), 0) / 24
    policy = rewards.argmax(axis=1)
    assert (actions[policy] == 0).all()
    assert solve(rewards, masses, policy)[0] == pytest.approx(env.myopic_gain, abs=5e-5)
    for _ in range(8):
        gain, q = solve(rewards, masses, policy)
        policy = q.argmax(axis=1)
    assert gain == pytest.approx(env.optimal_gain, abs=1e-4)
    np.testing.assert_allclose(gaps, q.max(axis=1, keepdims=True) - q, atol=5e-4)
    best = jax.jit(jax.vmap(lambda s: (a := env.optimal_action(s), env.action_gap(s, a))))
    forces, losses = jax.device_get(best(np.float32(states)[:, None]))
    assert losses.max() < 2e-6
    assert 0.9 < abs(forces).max() < 0.91
    assert 0 < rewards.min() < rewards.max() < 1


def test_the_continuous_rivers_gain_and_gaps():
    env, states, actions = uj.envs.ContinuousRiverSwim(), np.linspace(0, 6, 801), np.arange(3) / 2
    rewards, gaps = tables(env, states, actions)
    s, a, cuts = states[:, None], actions[None], np.r_[-np.inf, states[1:] - 3 / 800, np.inf]
    paid = 0.005 * (((s - 6) / 6) ** 4 + ((a - 1) / 2) ** 4) + (s / 6) ** 4 / 2 + (a + 1) ** 4 / 32
    np.testing.assert_allclose(rewards, paid, atol=1e-6)
    down, up = (np.diff(stats.norm.cdf(cuts - s, m, 32**-0.5))[:, None] for m in (-0.5, 0.5))
    masses = 0.4 * (1 - a.T) * down + 0.2 * np.eye(801)[:, None] + 0.4 * (1 + a.T) * up
    gain, q = solve(paid, masses, np.full(801, 2))
    assert gain == pytest.approx(env.optimal_gain, abs=env.gain_error)
    assert round(gain, 5) == 0.99996  # as published
    np.testing.assert_allclose(gaps, q.max(axis=1, keepdims=True) - q, atol=1e-4)


@pytest.mark.parametrize("env", [uj.envs.Hoop(), uj.envs.ContinuousRiverSwim()], ids=repr)
def test_steps_follow_the_masses(env):
    high = env.spec.states.high[0]
    state, action = np.float32([[0.95 * high], [0.3]])
    edges = np.linspace(0, high, 38, dtype="f4")

    @jax.jit
    def sample(keys):
        moves = jax.vmap(lambda key: env.step(env.noise(key), state, action))(keys)
        return *moves, env.masses(state, action, edges), env.mean_reward(state, action)

    arrivals, rewards, masses, mean = jax.device_get(sample(keys(40_000)))
    np.testing.assert_allclose(np.histogram(arrivals, edges)[0] / 40_000, masses, atol=0.01)
    assert rewards.mean() == pytest.approx(mean, abs=0.01)


def test_gymnax_gets_the_torque_itself():
    pendulum, params = pytest.importorskip("gymnax").make("Pendulum-v1")
    with jax.numpy_dtype_promotion("standard"):
        env = uj.from_gymnax("Pendulum-v1", actions="box")

        @jax.jit
        def both(torque):
            start = env.reset(KEY)
            theirs = pendulum.step_env(KEY, start.inner, torque, params)[0]
            return env.step(KEY, start, torque)[0].obs, theirs

        np.testing.assert_allclose(*both(jnp.array([0.37])), rtol=1e-6)
    assert env.spec.keywords()["action_low"] == [-2]


def test_gymnasium_gets_actions_of_its_own_shape_and_type():
    gymnasium = pytest.importorskip("gymnasium")
    from tests.envs.test_adapters import Echo

    def play(space, agent, **options):
        env = Echo(space)  # it checks that each action is in the space
        return uj.run_gymnasium(agent, env, 0, 30, reward_range=(0, 1), **options), env.seen

    box = gymnasium.spaces.Box(-0.1, 0.1, (2, 1), np.float64)  # float32 rounds 0.1 up
    result, seen = play(box, uj.OptimisticQ(cells=1, action_cells=2, scale=0))
    assert {tuple(x[:, 0]) for x in seen} == {(x, y) for x in (-0.1, 0.1) for y in (-0.1, 0.1)}
    played = np.bincount([2 * (x[0, 0] > 0) + (x[1, 0] > 0) for x in seen])
    np.testing.assert_array_equal(result.state.memory[0, :, 3], played)

    for space, options, message in [
        (gymnasium.spaces.Box(0, np.inf, (2,)), {}, r"unbounded along axes \[0, 1\]"),
        (box, {"action_high": 0.2}, "(?s)action_high is .* not in"),
        (box, {"actions": "all"}, 'must be "box" or a list'),
        (gymnasium.spaces.Discrete(2), {"actions": "box"}, "needs a Box of floats"),
    ]:
        with pytest.raises(ValueError, match=message):
            play(space, uj.Uniform(), **options)
