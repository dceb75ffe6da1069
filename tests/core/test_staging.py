import jax
import jax.numpy as jnp
import numpy as np

from tests.helpers import keys
from uccrl_jax.core.compiler.staging import split_off_draws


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


def test_it_says_what_kind_of_work_is_left():
    def staged(function):
        return split_off_draws(function, keys(1)[0], jnp.ones(2))[-2:]

    table = jnp.arange(600.0).reshape(2, 300)
    assert staged(lambda key, x: x + jax.random.uniform(key, (50,)).max()) == (True, 2)
    assert staged(lambda key, x: (table.cumsum(axis=1)[0] < x[0]).any()) == (True, 300)
    assert not staged(lambda key, x: jax.lax.cond(x[0] > 0, jnp.sin, jnp.cos, x))[0]
    assert not staged(lambda key, x: jax.lax.map(lambda y: jax.debug.print("{}", y), x))[0]
