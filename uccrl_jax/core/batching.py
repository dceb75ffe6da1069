"""Control over what `jax.vmap` and `jax.jit` do to a computation."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap, sequential_vmap

Out = TypeVar("Out")


def one_by_one(function: Callable[..., Out], *args: Any) -> Out:
    """Call `function`. Under `vmap`, however nested, loop over the batch.

    Each member then runs the same machine code as it would alone, and rounds the same way.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)

    # What the function closes over is passed in, or `custom_vmap` fails when that is batched.
    @sequential_vmap
    def call(consts: list[Any], leaves: list[Any]) -> list[Any]:
        return jax.core.eval_jaxpr(closed.jaxpr, consts, *leaves)

    leaves = call(list(closed.consts), jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def opaque(tree: Out) -> Out:
    """The same values, hidden from the compiler.

    It would fold a setting that a user's `jit` closes over, and round differently than when
    that setting is an argument. A barrier alone is lifted before machine code is made.
    """
    always = lax.optimization_barrier(jnp.int32(1)) > 0

    def hide(x: jax.Array) -> jax.Array:
        return jnp.where(always, x, jnp.zeros_like(x))

    return jax.tree.map(hide, tree)


@custom_vmap
def least_in_batch(x: jax.Array) -> jax.Array:
    """x itself, or under `vmap` its minimum over the batch, which is then not batched.

    A loop that depends only on such values is one loop for the whole batch, with no masking.
    """
    return x


@least_in_batch.def_vmap
def _least_in_batch(size: int, batched: list[bool], x: jax.Array) -> tuple[jax.Array, bool]:
    return least_in_batch(x.min(axis=0) if batched[0] else x), False


def on_host(function: Callable[..., Out], *args: Any) -> Out:
    """Evaluate on concrete arguments now, even while tracing, and return NumPy arrays."""
    with jax.core.eval_context():
        return jax.tree.map(np.asarray, function(*args))
