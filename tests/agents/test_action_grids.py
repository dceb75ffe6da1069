"""Boxes of actions, which the stock learners play on a grid."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import uccrl_jax as uj
from uccrl_jax.engine import probes
from uccrl_jax.estimation.action_pooling import ActionPool

KEY = jax.random.key(0)
BOX = {"action_low": [-30, 0.1], "action_high": [50, 0.3]}
POINTS = list(itertools.product([-30, 10, 50], [0.1, 0.3]))


def drift(**actions):
    def step(noise, state, action):
        return jnp.clip(state + (action[0] - 10) / 200 + noise, 0, 1), state[0] / 2 + action[1]

    noise = lambda key: jax.random.uniform(key, (), jnp.float32, -0.1, 0.1)  # noqa: E731
    start = lambda key: jnp.array([0.5])  # noqa: E731
    return uj.make_env(reset=start, step=step, noise=noise, low=0, high=1, **actions)


@pytest.mark.slow
def test_a_grid_is_played_as_the_list_of_its_points_would_be(tmp_path):
    agent, options = uj.UCCRL(cells=3, action_cells=(3, 2)), {"window": 200, "record": 1}
    boxed = uj.run(agent, drift(**BOX), KEY, 200, schedule="lanes", **options)
    listed = uj.run(uj.UCCRL(cells=3), drift(actions=POINTS), KEY, 200, **options)
    assert len(np.unique(listed.window.actions)) == 6
    np.testing.assert_array_equal(boxed.window.actions, np.float32(POINTS)[listed.window.actions])
    np.testing.assert_array_equal(boxed.state.stats.counts, listed.state.stats.counts)

    uj.save(tmp_path / "state.npz", boxed.state)
    state = uj.load_state(tmp_path / "state.npz")
    np.testing.assert_array_equal(uj.learned(state).actions, np.float32(POINTS))
    first, second = uj.plot_policy(state).axes[:2]
    assert (first.get_ylabel(), second.get_ylabel()) == ("Action[0]", "Action[1]")
    assert first.get_ylim() == pytest.approx((-33.2, 53.2))
    assert set(second.patches[0].get_data().values) <= set(np.float32([0.1, 0.3]))
    with pytest.raises(ValueError, match=r"policy has a box of actions of shape \[2\], but env"):
        uj.evaluate(uj.policy(state), drift(actions=POINTS), KEY, 10)


def test_kernel_ucbvi_pools_logged_actions_from_their_nearest_points():
    spec = uj.make_spec(low=0, high=1, action_low=-30, action_high=50, horizon=2)
    agent = uj.KernelUCBVI(max_representatives=2, action_cells=5, action_bandwidth=0.2, growth=0)
    rng, states = np.random.default_rng(0), np.full((12, 1), 0.5)
    actions, rewards = rng.uniform(-30, 50, 12), rng.random(12)
    found = uj.learned(uj.update(uj.init(agent, spec, KEY), states, actions, rewards, states))
    points = np.linspace(-30, 50, 5)
    nearest = points[abs(actions[:, None] - points).argmin(axis=1)]
    weights = np.exp(-(((nearest[:, None] - points) / 80 / 0.2) ** 2) / 2)
    np.testing.assert_allclose(found.visits[0], weights.sum(axis=0), rtol=1e-5)
    np.testing.assert_allclose(found.rewards[0], rewards @ weights / weights.sum(0), rtol=1e-5)
    c = 0.01 + weights.sum(axis=0)
    last = rewards @ weights / c + c**-0.5 + 1.01 / c
    np.testing.assert_allclose(found.q[1, 0], last, rtol=1e-5)


def test_a_pools_reach_is_its_bandwidth_over_the_root_of_its_samples():
    rng, points = np.random.default_rng(0), np.linspace(0, 1, 33, dtype="f4")[:, None]
    visits = np.int32(10 ** rng.uniform(-2, [[1], [3], [5]], (3, 33)))
    pool = jax.jit(lambda n, width: ActionPool.of(n, points, width))

    def total(h, n, a):
        return n @ np.maximum(1 - (np.float64(points[:, 0]) - a) ** 2 / h**2, 0)

    def wanted(n, a):
        reach = optimize.brentq(lambda h: total(h, n, a) * h * h - 1.5**2, 1e-4, 9)
        return total(min(reach, 1.5 / 8), n, a)

    expected = [[wanted(n, a) for a in points[:, 0]] for n in visits]
    np.testing.assert_allclose(pool(visits, 1.5).visits, expected, rtol=0.01, atol=1e-5)
    shares = np.sum(pool(visits, 1.5).shares, axis=1)
    np.testing.assert_allclose(shares, np.greater(expected, 0), rtol=1e-5)
    np.testing.assert_array_equal(pool(visits, 0.0).visits, visits)


@pytest.mark.slow
def test_kernel_ucrl_escapes_the_hoops_trap_on_a_fine_grid():
    env = uj.envs.Hoop()
    result = uj.run(uj.KernelUCRL(action_cells=32), env, KEY, 200_000, record=1)
    assert result.pseudo_regret[-1] < 3000  # the myopic policy's is 40,000
    assert result.episodes[-1] < 1000  # without pooling there are over 2,000
    states = np.linspace(0.25, 0.5, 20, dtype="f4")[:, None]  # where the optimal policy stays
    errors = uj.policy(result.state)(states) - jax.jit(env.optimal_action)(states)
    assert np.sqrt(np.mean(np.square(errors))) < 0.15


@pytest.mark.parametrize(
    ("agent", "cells"),
    [
        (uj.UCBVI(), 11),  # the authors' net for 2,000 episodes of 5 steps: 0, 0.1, …, 1
        (uj.KernelUCBVI(form="theory", max_episodes=4), 21),
        (uj.Sarsa(), 5),
        (uj.OptimisticQ(), 5),
    ],
)
def test_other_learners_trace_on_their_default_grids(agent, cells):
    env = drift(action_low=[0, 0], action_high=1, horizon=5 if agent.is_episodic else None)
    spec = uj.make_spec(low=0, high=1, action_low=0, action_high=1, horizon=env.spec.horizon)
    assert agent._resolved(spec, 10_000).action_cells == (cells,)
    jax.eval_shape(lambda: probes.learner(probes.first_state(agent, env, 100), False))


@pytest.mark.parametrize(
    ("agent", "actions", "message"),
    [
        (uj.UCCRL(), {"action_low": [0, 1], "action_high": 1}, "action_high is empty"),
        (uj.UCCRL(), {"action_low": [], "action_high": []}, "empty: it has no axes"),
        (uj.UCCRL(), {"action_low": 0, "action_high": np.inf}, "bounded: clip the actions"),
        (uj.UCCRL(), {"action_low": -3e38, "action_high": 3e38}, "as good as unbounded"),
        (uj.UCCRL(), {"action_low": [0, 0], "action_high": [1] * 3}, r"actions have shape \[3\]"),
        (uj.Sarsa(), {"action_low": [0] * 5, "action_high": 1}, "has 5 axes, but Sarsa .* most 4"),
        (uj.PSRL(action_cells=33), BOX, "makes 1,089 actions"),
        (uj.PSRL(action_cells=900), {"action_low": 1e4, "action_high": 10000.3}, "cannot tell"),
        (uj.PSRL(action_cells=3), {"num_actions": 3}, "action_cells is for a box"),
        (uj.KernelUCRL(action_bandwidth=1), {"num_actions": 3}, "action_bandwidth is for a box"),
        (uj.KernelUCRL(cells=200, action_cells=32), BOX, "pooling across 1,024 actions"),
        (uj.UCCRL(confidence="certified"), BOX, "does not cover a box"),
        (uj.UCCRLKD(confidence="paper", doubling=True), BOX, "does not cover a box"),
    ],
)
def test_refusals(agent, actions, message):
    with pytest.raises(ValueError, match=message):
        uj.init(agent, uj.make_spec(low=0, high=1, **actions), KEY, 1000)


def test_a_default_grid_needs_the_length_of_the_run():
    with pytest.raises(ValueError, match="needs total_steps, or if that is unknown action_cells"):
        uj.init(uj.Sarsa(), uj.make_spec(low=0, high=1, **BOX), KEY)
