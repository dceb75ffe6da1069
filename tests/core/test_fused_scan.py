import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from uccrl_jax.core.compiler import equations, scalars
from uccrl_jax.core.compiler.arrays import packed
from uccrl_jax.core.compiler.fused_scan import fused_scan

MATRIX = np.float32([[0.5, -0.25, 1], [2, 0.75, -1]])
LARGE = np.linspace(0, 1, 100, dtype=np.float32)
ON_SCALARS = {
    "layout": lambda x, i: jnp.concatenate([x.T[::-1], x.reshape(3, 2)], 1)[::2, 1:],
    "stacks": lambda x, i: jnp.stack([*jnp.unstack(x, axis=1), jnp.split(x[0], [1])[1]], -1),
    "sums": lambda x, i: (x.sum(0), x.max(1), x.min(), x.prod((0, 1)), (x > 0).all(1), x.mean()),
    "products": lambda x, i: (x @ MATRIX.T, x.T @ x[:, 0], x[0] @ x[1], jnp.outer(x[0], x[:, 0])),
    "more products than numbers": lambda x, i: (y := jnp.concatenate([x, -x])) @ y.T,
    "many branches": lambda x, i: lax.switch(i, [lambda x, j=j: x + j for j in range(70)], x[0, 0]),
    "look-ups": lambda x, i: (x[i], x[0][i - 1], lax.dynamic_slice(x, (i, i), (1, 2))),
    "writes": lambda x, i: (x[0].at[1].set(4.0), x[1].at[i].add(2.0), x[0].at[i - 2].set(x[1, 0])),
    "a write into a matrix": lambda x, i: (x.at[1, i].set(5.0), x.at[i].multiply(x[0])),
    "branches": lambda x, i: lax.switch(i, [jnp.sin, jnp.abs, lambda x: x[::-1]], x),
    "library functions": lambda x, i: (jax.nn.relu(x), jnp.clip(x, -1, 1) % 0.3, jnp.roll(x, 1)),
    "a count": lambda x, i: (jnp.arange(3) < i).sum() + (i >> jnp.arange(2) & 1),
}
ON_ARRAYS = {
    "a large table": lambda x, i: jnp.interp(x, LARGE, LARGE**2),
    "a sort": lambda x, i: (jnp.sort(x), x.argmax(), x.cumsum(1)),
    "a draw": lambda x, i: jax.random.normal(jax.random.fold_in(jax.random.key(0), i), (2,)),
    "a loop": lambda x, i: lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x), x),
    "nothing in it": lambda x, i: jnp.concatenate([x[0, :0], x[1]]).sum() + x[:0].sum(),
    "a batch of products": lambda x, i: jnp.einsum("ij,ij->i", x, x),
}


@pytest.mark.parametrize("name", ON_SCALARS | ON_ARRAYS)
def test_a_function_on_scalars_is_the_same_function(name):
    function = (ON_SCALARS | ON_ARRAYS)[name]
    x = np.random.default_rng(0).standard_normal((2, 3), np.float32)
    program, _ = equations.flat_program(function, x, 0)

    def on_scalars(numbers, i):
        given = [scalars.from_pieces(numbers, x.shape), i]
        return [scalars.pieces(y) for y in equations.call(program, given, scalars.rule)]

    def both(x, i):
        return on_scalars(list(x.ravel()), i), jax.tree.leaves(function(x, i))

    compiled = jax.jit(both)
    for i in range(-4, 5):
        for found, expected in zip(*compiled(x, i), strict=True):
            assert np.ravel(found).dtype == expected.dtype
            np.testing.assert_allclose(np.ravel(found), expected.ravel(), rtol=1e-5, atol=1e-6)
    if name in ON_SCALARS:
        jaxpr = jax.make_jaxpr(on_scalars)(list(x.ravel()), 0).jaxpr
        constants = {*jaxpr.constvars}
        for equation in jaxpr.eqns:
            if set(equations.variables(equation.invars)) <= constants:
                constants.update(equation.outvars)
            else:
                assert not any(v.aval.shape for v in equation.outvars), equation


@pytest.mark.parametrize("length", [1, 6, 37])
def test_a_fused_scan_is_a_scan(length):
    def step(carry, x):
        small, table, key = carry
        key = jax.random.fold_in(key, x["i"])
        small = small[::-1] + x["pair"] * table[x["i"]]
        return (small, table.at[x["i"]].add(1), key), (small.sum(), table, None)

    def found(scan):
        rng = np.random.default_rng(0)
        xs = {"pair": rng.integers(9, size=(3, length, 2)), "i": rng.integers(40, size=(3, length))}
        xs["empty"] = np.zeros((3, length, 0, 2))
        first = jnp.int32([1, 2]), jnp.arange(40), jax.random.key(0)
        (*last, key), ys = jax.jit(jax.vmap(lambda xs: scan(step, first, xs)))(xs)
        return [x.tolist() for x in (*last, jax.random.key_data(key), *ys[:2])]

    assert found(functools.partial(fused_scan, unroll=4)) == found(lax.scan)


@pytest.mark.parametrize(
    ("size", "count"), [(1, 1), (33, 2), (50, 3), (70, 17), (9, 10**5), (600, 2)]
)
def test_a_packed_table_reads_as_the_table(size, count):
    table = np.random.default_rng(size).integers(count, size=size, dtype=np.int32)
    read = jax.jit(lambda table: jax.vmap(packed(table, count))(jnp.arange(size, dtype=jnp.uint32)))
    np.testing.assert_array_equal(read(table), table, strict=True)
