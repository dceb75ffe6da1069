import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import keys, reference, riverswim
from uccrl_jax.envs import Tabular


def test_riverswim_gain_and_span():
    data, env = reference("riverswim6"), riverswim()
    assert float(env.optimal_gain) == pytest.approx(data["gain"], abs=6e-8)
    assert float(env.span) == pytest.approx(data["bias_span"], abs=1e-5)


@pytest.mark.parametrize("a", [2.0**-10, 1e-4, 1e-5])
def test_gain_is_precise_when_mixing_is_slow(a):
    b = 2 * a
    env = Tabular([[[1 - a, a]], [[b, 1 - b]]], [[0.0], [1.0]])
    assert float(env.optimal_gain) == pytest.approx(1 / 3, abs=1e-7)


def test_gain_is_unknown_if_it_depends_on_the_start():
    assert np.isnan(Tabular([[[1, 0]], [[0, 1]]], [[0.0], [1.0]]).optimal_gain)


def test_samples_follow_the_table():
    env = riverswim()
    states, _ = jax.vmap(lambda k: env.step(env.noise(k), jnp.float32([2]), 1))(keys(40_000))
    shares = np.bincount(np.int32(states[:, 0]), minlength=6) / 40_000
    np.testing.assert_allclose(shares, env.transitions[2, 1], atol=0.01)
    assert not shares[env.transitions[2, 1] == 0].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [[[0.5, 0.6]], [[0, 1]]]}, r"transitions\[0, 0\]"),
        ({"transitions": [[[1.5, -0.5]], [[0, 1]]]}, r"transitions\[0, 0\]"),
        ({"transitions": [[[1, 0]], [[1]]]}, "transitions has rows"),
        ({"rewards": [[0, 1]]}, "transitions must have shape"),
        ({"rewards": [[0], [5]]}, "reward_range"),
        ({"start": 2}, "start"),
    ],
)
def test_refuses(change, message):
    with pytest.raises(ValueError, match=message):
        Tabular(**{"transitions": [[[0, 1]], [[1, 0]]], "rewards": [[0], [1]]} | change)
