"""Gains of problems with a continuous axis, and the mark on an error that is not proved."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.envs import known_gains
from tests.helpers import walk
from uccrl_jax.cli import reporting
from uccrl_jax.core.pytree import outer
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.gains.estimated import estimated_gain


@pytest.mark.long
@pytest.mark.parametrize("name", ["The same in odd units", "The tank, H = 30, from a random start"])
def test_the_estimated_error_covers_the_true_one(name):
    env, known = known_gains.PROBLEMS[name]()
    gain, error = estimated_gain(env, 256)
    assert abs(gain - known) <= error < 1e-3 * (env.spec.rewards.high - env.spec.rewards.low)


@pytest.mark.slow
def test_a_certified_gain_with_a_discrete_axis():
    """Its mean reward is NaN unless the wind is whole."""
    change, values = known_gains.iterate(*known_gains.windy_model())
    gain, error = uj.certified_gain(known_gains.windy_walk(smoothness=(1, 0, 3, 8, 25)), 128)
    assert abs(gain - change.mean()) < 1e-4
    assert error == pytest.approx((3 + 8 * np.ptp(values) / 2) / 256, rel=0.03)


def test_states_are_exactly_whole_along_a_discrete_axis():
    spec = uj.make_spec(num_actions=1, low=[999_000, 0], high=[10**6, 1], discrete=[True, False])
    states = exact_model.points(spec, spec.grid(1), [0.9, 0.25])
    np.testing.assert_array_equal(states, [[x, 0.25] for x in range(999_000, 10**6 + 1)])


@pytest.mark.slow
def test_make_env_estimates_under_vmap_and_a_bad_model_gives_nan():
    def gain(power, total):
        """The next state is uniform, so ρ* = 1/(power + 1)."""
        env = walk(
            mean_reward=lambda s, a: s[0] ** power,
            masses=lambda s, a, edges: total * jnp.diff(edges),
        )
        assert env.is_error_estimated
        return env.optimal_gain, env.gain_error

    gains, errors = jax.jit(jax.vmap(gain))(jnp.float32([1, 3, 1]), jnp.float32([1, 1, 0.5]))
    np.testing.assert_allclose(gains, [1 / 2, 1 / 4, np.nan], atol=1e-6)
    assert (errors[:2] < 1e-5).all()


def test_refuses_at_once():
    with pytest.raises(ValueError, match="needs the environment's masses"):
        estimated_gain(walk())
    with pytest.raises(ValueError, match="cells must be 4 or more"):
        estimated_gain(uj.envs.CosineTilt(dim=2), (8, 3))
    with pytest.raises(ValueError, match=r"GiB.*lower cells"):
        estimated_gain(uj.envs.CosineTilt(), 10**5)
    with pytest.raises(ValueError, match=r"stages.*lower cells"):
        estimated_gain(known_gains.QUICK.env(horizon=2**20), 1000)
    model = {"mean_reward": lambda s, a: 0.5, "masses": lambda s, a, *e: outer(map(jnp.diff, e))}
    with pytest.raises(ValueError, match=r"GiB.*optimal_gain=math.nan"):
        walk(reset=lambda key: [0.5] * 7, **model)


@pytest.mark.slow
def test_the_mark_is_stored_and_reported(tmp_path, capsys):
    agents = {"a": uj.UCCRL(cells=2), "b": uj.UCCRL(cells=2, scale=0.5)}
    marked = walk(optimal_gain=0.7, gain_error=0.01, is_error_estimated=True)
    data = uj.sweep(agents, marked, 2, 100, out=tmp_path)
    assert data.is_error_estimated.dims == data.optimal_gain.dims
    assert uj.load(tmp_path).is_error_estimated.identical(data.is_error_estimated)
    assert uj.report(data).is_error_estimated.tolist() == [True, True]
    assert "is_error_estimated" not in uj.report(data, "reward")
    assert "is_error_estimated" not in uj.compare(data, "a", "b")
    reporting.show_summary(uj.load(tmp_path))
    assert "estimated and not proved" in capsys.readouterr().out

    proved = uj.sweep(agents["a"], walk(optimal_gain=0.7, gain_error=0.01), 2, 100)
    assert "is_error_estimated" not in proved
    reporting.show_summary(proved)
    assert "estimated" not in capsys.readouterr().out
