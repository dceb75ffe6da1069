import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.envs import known_gains
from uccrl_jax.core.pytree import outer
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.gains import estimated
from uccrl_jax.envs.gains.gap_methods import gaps_of


def gaps_at(env, states, t=0):
    """[N, A]"""
    actions = jnp.arange(env.spec.num_actions, dtype=jnp.int32)

    def table(gaps):
        one = lambda obs, action: gaps.at(env, obs, action, jnp.int32(t))  # noqa: E731
        return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(np.float32(states), actions)

    return np.asarray(jax.jit(table)(gaps_of(env)))


def solved(masses, rewards, steps_left=None):
    """The gaps [S, A] of tables, by value iteration in NumPy."""
    masses = np.float64(masses).reshape(*rewards.shape, -1)
    masses /= masses.sum(axis=-1, keepdims=True)
    later = known_gains.iterate(masses, rewards, steps_left and steps_left - 1)[1]
    q = rewards + masses @ later
    return q.max(axis=1, keepdims=True) - q


@pytest.mark.parametrize(
    ("env", "cells", "tolerance"),
    [
        (uj.envs.CosineTilt(alpha=0.5, b=0.3), 400, 2e-5),
        (uj.envs.SmoothRiver(alpha=0.5, b=0.05), 400, 2e-4),
        (uj.envs.Bumps(dim=2, n=3), 8, 1e-6),
        (uj.envs.NarrowPeak(), 600, 5e-3),
        (uj.envs.Vortex(), 30, 1.5e-2),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_benchmarks_gaps_are_those_of_its_model(env, cells, tolerance):
    """The tolerance is the error of the plain grid that they are compared with."""

    def model():
        states = exact_model.points(env.spec, grid, [0.5] * grid.dim)
        return states, *exact_model.tables_at(env, env.spec, grid, states)

    grid = env.spec.grid(cells)
    states, masses, rewards = jax.device_get(jax.jit(model)())
    gaps = gaps_at(env, states)
    np.testing.assert_allclose(gaps, solved(masses, rewards), atol=tolerance)
    assert (gaps.min(axis=1) == 0).all()  # so the optimal policy's sum is exactly 0


@pytest.mark.parametrize("horizon", [None, 5])
def test_a_discrete_problems_gaps_are_exact_at_each_stage(horizon):
    random = np.random.default_rng(0)
    p, r = np.float32(random.dirichlet([0.3] * 6, (6, 3))), np.float32(random.random((6, 3)) * 50)
    env = known_gains.modelled(
        lambda s, a: jnp.asarray(r)[3 * s[0] + s[1] - 4, a],
        lambda s, a: jnp.asarray(p)[3 * s[0] + s[1] - 4, a],
        [1, 1],
        **{"low": 1, "high": [2, 3], "discrete": True, "num_actions": 3},
        reward_range=(0, 50),
        horizon=horizon,
    )
    states = np.indices((2, 3)).reshape(2, -1).T + 1
    np.testing.assert_allclose(gaps_at(env, states, t=7), solved(p, r, horizon and 3), atol=1e-5)


def test_a_table_has_gaps_only_if_the_states_that_it_reaches_have_one_gain():
    # From state 0, each action leads to a state that is never left. No step leads to state 3.
    p = np.eye(4, dtype=np.float32)[[[1, 2], [1, 1], [2, 2], [3, 3]]]

    def table(paid):
        return uj.envs.Tabular(p, jnp.float32([[0.25, 0], [0.5, 0.25], [0, paid], [1, 1]]))

    expected = [[0, 0.25], [0, 0.25], [0.5, 0], [np.nan, np.nan]]
    traced = jax.vmap(lambda paid: gaps_of(table(paid)).table[0])(jnp.float32([0.5, 0.25]))
    np.testing.assert_allclose(traced, [expected, np.full((4, 2), np.nan)], atol=1e-7)
    with pytest.warns(RuntimeWarning, match="gain differs between states"):
        assert gaps_of(table(0.25)) is None


@pytest.mark.parametrize("horizon", [None, 6])
def test_a_grid_gives_the_gaps_of_a_problem_with_masses(horizon, monkeypatch):
    monkeypatch.setattr(estimated, "_MOST_CELLS", 150)
    masses, rewards = known_gains.windy_model()
    states = np.stack(np.meshgrid([1, 2, 3], np.linspace(0, 1, 801), indexing="ij"), -1)
    env = known_gains.windy_walk(horizon=horizon, reward_range=(-3, 7))
    gaps = gaps_at(env, states.reshape(-1, 2), t=8)
    np.testing.assert_allclose(gaps, solved(masses, rewards, horizon and 4), atol=1e-3)
    assert gaps.max() > 0.1


def test_a_subclass_that_changes_the_problem_does_not_inherit_its_gaps():
    class Paying(uj.envs.CosineTilt):
        def mean_reward(self, state, action, t=0):
            return 1 - super().mean_reward(state, action)

    class Episodic(uj.envs.RiverSwim):
        @property
        def spec(self):
            return super().spec._replace(horizon=4)

    class Vouching(Paying):
        action_gap = uj.envs.CosineTilt.action_gap

    class Untold(uj.envs.RiverSwim):
        @property
        def spec(self):
            return super().spec._replace(span=None)

    for env, change in [(Paying(), "mean_reward"), (Episodic(), "horizon")]:
        with pytest.warns(RuntimeWarning, match=f"with its own {change}"):
            assert gaps_of(env) is None
    assert None not in (gaps_of(Vouching()), gaps_of(Untold()))


def test_a_kept_solution_does_not_outlive_an_edit_to_the_spec():
    class Switch(uj.Env):
        @property
        def spec(self):
            return uj.make_spec(low=0, high=1, num_actions=2, discrete=True, horizon=horizon)

        def reset(self, key):
            return jnp.zeros(1)

        def mean_reward(self, state, action, t=0):
            return 0.75 * state[0]

        def masses(self, obs, action, *edges):
            return jnp.eye(2)[action]

    for horizon in (2, 3):
        expected = [0.75] * (horizon - 1) + [0]
        assert gaps_of(Switch()).table[:, 0, 0].tolist() == expected


def test_a_model_that_is_too_large_gets_a_warning():
    env = known_gains.modelled(
        lambda s, a: 0.0, lambda s, a, *edges: outer(map(jnp.diff, edges)), [0.5] * 8
    )
    with pytest.warns(RuntimeWarning, match="too large"):
        assert gaps_of(env) is None


def test_the_rooms_gaps_agree_with_regret_before_and_after_the_goal_moves():
    env, episodes = uj.envs.MovingGoal(moves_at=20_000), np.array([20_000, 40_000])
    result = uj.run(
        uj.Uniform(), env, jax.random.key(0), 320_000, record=8 * episodes, gap_regret=True
    )
    gaps, regret = (np.diff(x, prepend=0) / 20_000 for x in (result.gap_regret, result.regret))
    np.testing.assert_allclose(gaps, regret, atol=1e-3)
    assert abs(regret[1] - regret[0]) > 0.1
