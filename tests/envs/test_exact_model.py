import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import reference, riverswim, walk
from tests.problems import QUICK

# |∂r/∂s| ≤ 3, and two normal laws are at most √(2/π)/σ apart in L1 per unit of shift.
CONSTANTS = (1, 0, 3, 8, 25)


@pytest.mark.parametrize(
    ("kind", "settings", "cells"),
    [
        (uj.envs.CosineTilt, {}, None),
        (uj.envs.CosineTilt, {"alpha": 0.5}, 5),
        (uj.envs.CosineTilt, {"dim": 2}, (20, 30)),
        (uj.envs.SmoothRiver, {}, 500),
    ],
)
@pytest.mark.slow
def test_the_bound_holds_the_known_gain(kind, settings, cells):
    env = kind(**settings)
    gain, error = uj.certified_gain(env, cells)
    assert abs(gain - env.optimal_gain) <= error
    assert abs(gain - env.optimal_gain) < 0.01


def test_the_error_is_the_stated_one():
    within_cell = (0.8 * np.pi + 1.8 / np.pi * 0.9 / 2) / 200
    assert uj.certified_gain(uj.envs.CosineTilt(), 100).error == pytest.approx(
        within_cell, rel=0.01
    )


def test_a_finite_model_has_only_rounding():
    gain, error = uj.certified_gain(riverswim())
    assert abs(gain - reference("riverswim6")["gain"]) <= error < 2e-5


@pytest.mark.slow
def test_make_env_certifies_and_the_error_is_stored_and_drawn(tmp_path):
    env = QUICK.env(-3, 2, -5, 10, smoothness=(1, 0, 3 * 10 / 2, 8 / 2, 25 / 4))
    assert abs(env.optimal_gain - (10 * QUICK.gain() - 5)) <= env.gain_error < 0.01 * 10
    uj.sweep(uj.UCCRL(), env, 2, 1000, out=tmp_path)
    data = uj.load(tmp_path)
    np.testing.assert_allclose(data.regret_error, data.step * (float(env.gain_error) + 2**-21))
    mean, below, above = (line.get_ydata() for line in uj.plot(data).lines[:3])
    np.testing.assert_allclose([mean - below, above - mean], [data.regret_error] * 2, atol=1e-6)


@pytest.mark.slow
def test_a_model_that_changed_after_make_env_is_refused():
    power = 1
    env = walk(masses=lambda s, a, edges: jnp.diff(edges**power), mean_reward=lambda s, a: 0.5)
    power = 2
    with pytest.raises(ValueError, match="masses has changed"):
        uj.check_env(env)


def test_certifies_under_vmap():
    gains = jax.vmap(lambda theta: uj.certified_gain(uj.envs.CosineTilt(theta=theta), 100).gain)
    np.testing.assert_allclose(gains(jnp.float32([0, 0.9])), [0.6, 0.54952], atol=1e-4)


def test_refuses():
    with pytest.raises(ValueError, match="needs the environment's masses"):
        uj.certified_gain(walk())
    with pytest.raises(ValueError, match=r"GiB.*lower cells"):
        uj.certified_gain(uj.envs.CosineTilt(), 10**5)
    model = {"mean_reward": lambda s, a: 0.5, "smoothness": CONSTANTS}
    with pytest.raises(ValueError, match="outermost cell"):
        walk(masses=lambda s, a, edges: jnp.diff(edges) / 2, **model)
    with pytest.raises(ValueError, match="one number for each cell"):
        walk(masses=lambda s, a, edges: edges, **model)


@pytest.fixture(scope="module")
def cube():
    """The next state is uniform, so ρ* = E max(s⁴, (1 − s)⁴) = 31/80."""

    def mean_reward(state, action):
        return jnp.where(action == 1, state[0], 1 - state[0]) ** 4

    return walk(
        reset=lambda key: [0.5] * 3,
        noise=lambda key: jax.random.uniform(key, (3,)),
        step=lambda z, s, a: (z, mean_reward(s, a)),
        mean_reward=mean_reward,
        masses=lambda s, a, *edges: jnp.einsum("i,j,k->ijk", *map(jnp.diff, edges)),
        smoothness=(1, 0, 4, 0, 0),
    )


@pytest.mark.slow
def test_the_estimate_is_far_better_than_the_centres_of_cells(cube):
    """Those are off by 2·10^-3 on the cube, 1.5·10^-3 on the tilt and 4·10^-2 on the walk."""
    assert cube.optimal_gain == pytest.approx(31 / 80, abs=5e-6)
    tilt = uj.envs.CosineTilt(dim=2)
    assert uj.certified_gain(tilt, 8).gain == pytest.approx(float(tilt.optimal_gain), abs=1e-4)
    clipped = QUICK.env(smoothness=CONSTANTS, optimal_gain=0.5)
    assert uj.certified_gain(clipped, 32).gain == pytest.approx(QUICK.gain(), abs=1e-3)


@pytest.mark.slow
def test_every_interval_allows_for_the_error_of_the_gain(cube):
    agents = {"a": uj.KernelUCRL(cells=(4, 1, 1)), "b": uj.KernelUCRL(cells=(4, 1, 1), scale=2)}
    data = uj.sweep(agents, cube, 8, 10_000)
    exact = data.assign(regret_error=0 * data.regret_error)
    row, narrow, error = uj.report(data).iloc[0], uj.report(exact).iloc[0], 10_000 * cube.gain_error
    assert (row.low, row.high) == pytest.approx((narrow.low - error, narrow.high + error))
    assert row.error == pytest.approx(error)
    band = uj.plot(data).collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((row.low, row.high))
    assert uj.compare(data, "a", "b").equals(uj.compare(exact, "a", "b"))


def test_a_certified_gain_far_from_zero():
    def pay(state, action):
        return 1e6 + jnp.where(state[0] < 0.25, 1.0, 0.0) / 16

    model = {"mean_reward": pay, "masses": lambda s, a, x: jnp.diff(x), "smoothness": CONSTANTS}
    env = walk(reward_range=(1e6, 1e6 + 20), **model)
    assert env.optimal_gain == pytest.approx(1e6 + 1 / 64, abs=1e-5)
