"""Many small linear systems at once."""

import jax
import jax.numpy as jnp
from jax import lax


def solve_each(matrices: jax.Array, sides: jax.Array) -> jax.Array:
    """Solve positive definite systems [n, n, B] for right-hand sides [n, m, B].

    This is Gauss–Jordan elimination across the batch. LAPACK would be called for each member.
    """
    size = len(matrices)
    rows = jnp.arange(size, dtype=jnp.int32)[:, None, None]

    def eliminate(i: jax.Array, table: jax.Array) -> jax.Array:
        pivot = table[i] / table[i, i][None]
        return jnp.where(rows == i, pivot[None], table - table[:, i, None] * pivot[None])

    table = jnp.concatenate([matrices, sides], axis=1)
    return lax.fori_loop(jnp.int32(0), jnp.int32(size), eliminate, table)[:, size:]
