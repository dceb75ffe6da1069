"""Control over what `jax.vmap` and `jax.jit` do to a computation.

A compiler chooses which products to fuse into sums, and in what order to add, from the shapes
and constants that it sees. A seed's result stays the same to the bit only if those do.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap, sequential_vmap

from uccrl_jax.core.compiler import modes
from uccrl_jax.core.pytree import Tree, select

_Leaves: TypeAlias = list[jax.Array]


def one_by_one(function: Callable[..., Tree], *args: object) -> Tree:
    """Call `function`. Under `vmap`, however nested, loop over the batch."""
    call, consts, shapes = _hoist(function, *args)

    @sequential_vmap
    def looped(consts: _Leaves, leaves: _Leaves) -> _Leaves:
        # Tie the numbers together, so that no arithmetic is moved out of the loop.
        inputs = [*consts, *leaves]
        tied = iter(lax.optimization_barrier([x for x in inputs if jnp.ndim(x) == 0]))
        inputs = [next(tied) if jnp.ndim(x) == 0 else x for x in inputs]
        return call(inputs[: len(consts)], inputs[len(consts) :])

    return _like(shapes, looped(consts, jax.tree.leaves(args)))


def in_groups(function: Callable[[Tree], Tree], tree: Tree, width: int) -> Tree:
    """Call `function` as one of exactly `width` vmapped members, whatever the real batch is."""

    def repeat(x: jax.Array, count: int = width) -> jax.Array:
        return jnp.broadcast_to(x, (count, *jnp.shape(x)))

    call, consts, shapes = _hoist(jax.vmap(function), jax.tree.map(repeat, tree))

    def alone(consts: _Leaves, leaves: _Leaves) -> _Leaves:
        return [x[0] for x in one_by_one(call, consts, [repeat(x) for x in leaves])]

    def together(
        size: int, batched: list[list[bool]], consts: _Leaves, leaves: _Leaves
    ) -> tuple[_Leaves, list[bool]]:
        leaves = [x if b else repeat(x, size) for x, b in zip(leaves, batched[1], strict=True)]
        if any(batched[0]):  # a group shares what the function closes over
            out = jax.vmap(alone, ([0 if b else None for b in batched[0]], 0))(consts, leaves)
        else:
            members = np.arange(size + -size % width).reshape(-1, width) % size
            groups = jax.vmap(lambda xs: one_by_one(call, consts, xs))([x[members] for x in leaves])
            out = [lax.collapse(x, 0, 2)[:size] for x in groups]
        return out, [True] * len(out)

    grouped = custom_vmap(alone)
    grouped.def_vmap(together)
    return _like(shapes, grouped(consts, jax.tree.leaves(tree)))


def rows_together(
    function: Callable[..., jax.Array], shared: Tree, *tables: jax.Array
) -> jax.Array:
    """`function(members, shared, *tables)`, which treats each row of the tables by itself.

    Under `vmap`, members that have the same `shared` pool their rows, and it is called once.
    """

    def pooled(members: int) -> Callable[..., jax.Array]:
        def together(
            size: int, batched: list[Any], shared: Tree, *tables: jax.Array
        ) -> tuple[jax.Array, bool]:
            if any(jax.tree.leaves(batched[0])):
                axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)
                return jax.vmap(alone, axes)(shared, *tables), True
            full = (
                x if b else lax.broadcast(x, (size,))
                for x, b in zip(tables, batched[1:], strict=True)
            )
            rows = pooled(size * members)(shared, *(lax.collapse(x, 0, 2) for x in full))
            return rows.reshape(size, -1, *rows.shape[1:]), True

        alone = functools.partial(function, members)
        call = custom_vmap(alone)
        call.def_vmap(together)
        return call

    return pooled(1)(shared, *tables)


def _hoist(
    function: Callable[..., Tree], *args: object
) -> tuple[Callable[[_Leaves, _Leaves], _Leaves], _Leaves, Tree]:
    """A flat function of what `function` closes over and of its arguments, and its shapes.

    `custom_vmap` fails on a closure over a batched value.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)

    def call(consts: _Leaves, leaves: _Leaves) -> _Leaves:
        return jax.core.eval_jaxpr(closed.jaxpr, consts, *leaves)

    return call, list(closed.consts), shapes


def _like(tree: Tree, leaves: _Leaves) -> Tree:
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def opaque(tree: Tree) -> Tree:
    """The same values, hidden from the compiler even if a user's `jit` closes over them."""
    always = lax.optimization_barrier(jnp.int32(1)) > 0  # a barrier alone is lifted too early
    return jax.tree.map(lambda x: jnp.where(always, x, jnp.zeros_like(x)), tree)


@custom_vmap
def least_in_batch(x: jax.Array) -> jax.Array:
    """x itself, or under `vmap` its minimum over the batch, which is then not batched.

    A loop that depends only on such values is one loop for the whole batch, with no masking.
    """
    return x


@least_in_batch.def_vmap
def _least_in_batch(size: int, batched: list[bool], x: jax.Array) -> tuple[jax.Array, bool]:
    return least_in_batch(x.min(axis=0) if batched[0] else x), False


def count_in_batch(holds: jax.Array) -> jax.Array:
    """For how many members of the batch something holds. Like `least_in_batch`, it is unbatched."""
    return _total_in_batch(holds.astype(jnp.int32))


@custom_vmap
def _total_in_batch(x: jax.Array) -> jax.Array:
    return x


@_total_in_batch.def_vmap
def _add_up(size: int, batched: list[bool], x: jax.Array) -> tuple[jax.Array, bool]:
    return _total_in_batch(x.sum(axis=0, dtype=x.dtype) if batched[0] else size * x), False


def update_where(needed: jax.Array, update: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """`update(tree)` if `needed`, else `tree`. Under `vmap` it is skipped if no member needs it.

    A plain `cond` would always run, with a copy for each member of all that `update` closes over.
    """
    return lax.cond(
        least_in_batch(~needed), lambda t: t, lambda t: select(needed, update(t), t), tree
    )


def computed_once(needed: jax.Array, compute: Callable[[], Tree]) -> Tree:
    """`compute()`, or zeros unless `needed`. XLA would repeat it inside each of its consumers."""
    call, consts, shapes = _hoist(compute)
    branches = lambda: _like(shapes, call(consts, [])), lambda: jax.tree.map(jnp.zeros_like, shapes)
    return lax.cond(needed, *branches)


def as_one_kernel(needed: jax.Array, update: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """`update(tree)` if `needed`, in a loop that runs once: XLA compiles a small loop whole."""
    first: tuple[jax.Array | bool, Tree] = needed, tree
    return lax.while_loop(lambda c: c[0], lambda c: (False, update(c[1])), first)[1]


def on_host(function: Callable[..., Tree], *args: object) -> Tree:
    """Evaluate on concrete arguments now, even while tracing, and return NumPy arrays."""
    with jax.core.eval_context(), modes.without_debugging():
        return jax.tree.map(np.asarray, function(*args))
