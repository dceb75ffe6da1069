import jax
import jax.numpy as jnp
import numpy as np

from tests.helpers import assert_same_bits, keys
from uccrl_jax.core.rows import Rows
from uccrl_jax.core.staging import split_off_draws


def step(noise, state):
    (first, second), shift = jax.random.split(noise["key"]), noise["shift"]
    coin = jax.random.bernoulli(first, state[0])
    wide = jax.random.uniform(second, (1000,)).max()
    return {"coin": coin, "next": state + jax.random.uniform(second, (2,)) + shift}, wide, 3


def test_the_halves_make_the_whole_and_the_second_draws_only_what_is_large():
    noise, state = {"key": keys(1)[0], "shift": jnp.float32(1), "unused": keys(2)}, jnp.ones(2) / 2
    draw, finish, *_ = split_off_draws(step, noise, state)
    for seed in range(1, 5):
        noise["key"] = jax.random.key(seed)
        for got, wanted in zip(
            *map(jax.tree.leaves, (finish(draw(noise), state), step(noise, state))), strict=True
        ):
            np.testing.assert_array_equal(got, wanted)
    assert str(jax.make_jaxpr(finish)(draw(noise), state)).count("random_bits") == 1


def test_rows_give_back_what_they_were_given():
    rng = np.random.default_rng(0)
    arrays = [jnp.float32(rng.random((5, *shape))) for shape in [(), (2, 2), (9,), (0,), (3,), ()]]
    arrays.append(jnp.arange(5))
    rows = Rows.of(arrays)
    assert rows.table.shape == (5, 8)
    assert_same_bits(rows.all(), arrays)
    assert_same_bits(rows.at(jnp.uint32(3)), [x[3] for x in arrays])
