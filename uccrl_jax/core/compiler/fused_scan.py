"""A `scan` whose steps a GPU takes many to a kernel."""

from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.compiler import equations, scalars
from uccrl_jax.core.compiler.equations import Atom

Carry = TypeVar("Carry")
X = TypeVar("X")
Y = TypeVar("Y")
_Pieces: TypeAlias = list[list[jax.Array]]
"""For each of some arrays, its `scalars.pieces`."""

MOST_EQUATIONS = 1500
"""The most equations in the steps that are written out together, which take long to compile."""


def fused_scan(
    step: Callable[[Carry, X], tuple[Carry, Y]], first: Carry, xs: X, unroll: int
) -> tuple[Carry, Y]:
    """`lax.scan`, with the step reduced to scalars and written out up to `unroll` times."""
    length = len(jax.tree.leaves(xs)[0])
    program, shapes = equations.flat_program(step, first, jax.tree.map(lambda x: x[0], xs))
    jaxpr, carried = program.jaxpr, len(jax.tree.leaves(first))
    live, _ = equations.without_dead(jaxpr.eqns, jaxpr.outvars)
    inputs = [*jaxpr.constvars, *jaxpr.invars]

    @jax.jit  # so that it is traced once
    def on_scalars(given: _Pieces) -> _Pieces:
        values = dict(zip(inputs, _values(given, inputs), strict=True))
        found = equations.evaluate(live, values, jaxpr.outvars, scalars.rule)
        return list(map(scalars.pieces, found))

    consts, start = (list(map(scalars.pieces, x)) for x in (program.consts, jax.tree.leaves(first)))
    columns = [jax.vmap(scalars.pieces)(x) for x in jax.tree.leaves(xs)]
    size = len(on_scalars.trace(consts + start + _row(columns, 0)).jaxpr.eqns)
    most = min(unroll, max(1, MOST_EQUATIONS // max(size, 1)))
    count = max(n for n in range(1, most + 1) if length % n == 0)

    def several(carry: _Pieces, rows: _Pieces) -> tuple[_Pieces, _Pieces]:
        found = []
        for i in range(count):
            found.append(on_scalars(consts + carry + _row(rows, i)))
            carry = found[-1][:carried]
        # Without it, XLA works out each stacked entry from the start.
        carry, ys = lax.optimization_barrier((carry, [step[carried:] for step in found]))
        return carry, jax.tree.map(lambda *steps: jnp.stack(steps), *ys)

    grouped = jax.tree.map(lambda x: x.reshape(length // count, count, *x.shape[1:]), columns)
    last, ys = lax.scan(several, start, grouped)
    ys = jax.tree.map(lambda x: lax.collapse(x, 0, 2), ys)
    leaves = _joined(last, jaxpr.outvars[:carried])
    leaves += jax.vmap(lambda row: _joined(row, jaxpr.outvars[carried:]), axis_size=length)(ys)
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def _row(columns: _Pieces, i: int) -> _Pieces:
    return jax.tree.map(lambda x: lax.index_in_dim(x, i, keepdims=False), columns)


def _values(given: _Pieces, like: Iterable[Atom]) -> list[scalars.Value]:
    shapes = (equations.type_of(atom).shape for atom in like)
    return [scalars.from_pieces(x, shape) for x, shape in zip(given, shapes, strict=True)]


def _joined(given: _Pieces, like: Iterable[Atom]) -> list[jax.Array]:
    return list(map(scalars.whole, _values(given, like)))
