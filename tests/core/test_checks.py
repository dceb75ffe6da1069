import jax
import jax.numpy as jnp
import pytest

import uccrl_jax as uj


def test_smoothness_names_the_constant_that_is_wrong():
    with pytest.raises(ValueError, match=r"smoothness\.transition must be in \[0, inf\)"):
        uj.Smoothness(1.0, 2, 1.0, -1.0, 1.0)


@pytest.mark.parametrize(
    ("place", "message"),
    [
        (2, r"a reward must be one number, got float32\[2\]"),
        (3, r"terminated must be one flag, got bool\[2\]"),
    ],
)
def test_a_gymnax_step_must_return_single_values(place, message):
    pole, params = pytest.importorskip("gymnax").make("CartPole-v1")

    class Doubled(type(pole)):
        def step(self, *args):
            returned = list(super().step(*args))
            returned[place] = jnp.stack([returned[place]] * 2)
            return tuple(returned)

    def step():
        env = uj.envs.from_gymnax(Doubled(), params, reward_range=(0, 1), low=-1, high=1)
        key = jax.random.key(0)
        env.step(key, env.reset(key), jnp.int32(0))

    # gymnax itself mixes integers with floats.
    with jax.numpy_dtype_promotion("standard"), pytest.raises(ValueError, match=message):
        step()
