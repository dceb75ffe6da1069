"""Updating only some members of a batch, without a pass over their tables."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn, Literal, Var

from uccrl_jax.core.compiler import equations
from uccrl_jax.core.compiler.equations import Atom
from uccrl_jax.core.pytree import Tree

_Mode = lax.GatherScatterMode


def masked(needed: jax.Array, update: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """`select(needed, update(tree), tree)`.

    Where `update` only writes into a leaf, as with `.at[i].set`, the writes are masked and the
    leaf is not selected. Any other leaf that changes is.
    """
    program, _ = equations.flat_program(update, tree)
    jaxpr, old = program.jaxpr, jax.tree.leaves(tree)
    made_by = {v: equation for equation in jaxpr.eqns for v in equation.outvars}
    chains = [_writes(*ends, made_by) for ends in zip(jaxpr.invars, jaxpr.outvars, strict=True)]
    writes = {id(equation) for chain in chains for equation in chain or ()}

    def rule(equation: JaxprEqn, args: Sequence[jax.Array]) -> list[jax.Array]:
        if id(equation) in writes:
            equation, args = _masked_write(needed, equation, *args)
        return equations.apply(equation, args)

    new = equations.call(program, old, rule)
    leaves = [
        jnp.where(needed, x, was) if chain is None else x
        for x, was, chain in zip(new, old, chains, strict=True)
    ]
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def _writes(first: Var, last: Atom, made_by: dict[Var, JaxprEqn]) -> list[JaxprEqn] | None:
    """The writes that turn `first` into `last`, or None if anything else is done to it."""
    chain = []
    while last is not first:
        if isinstance(last, Literal) or (equation := made_by.get(last)) is None:
            return None
        if _can_be_masked(equation):
            chain.append(equation)
        elif not _keeps_values(equation):
            return None
        last = equation.invars[0]
    return chain


def _can_be_masked(equation: JaxprEqn) -> bool:
    if not equation.primitive.name.startswith("scatter"):
        return equation.primitive.name == "dynamic_update_slice"
    indices = equations.type_of(equation.invars[1])
    can_miss = indices.size > 0 and indices.dtype.itemsize >= 4
    return can_miss and equation.params["mode"] != _Mode.CLIP


def _keeps_values(equation: JaxprEqn) -> bool:
    match equation.primitive.name:
        case "reshape":
            return equation.params["dimensions"] is None
        case "convert_element_type":
            return equation.params["new_dtype"] == equations.type_of(equation.invars[0]).dtype
    return False


def _masked_write(
    needed: jax.Array, equation: JaxprEqn, table: jax.Array, *args: jax.Array
) -> tuple[JaxprEqn, list[jax.Array]]:
    """A slice gets back what it held, and a scatter is aimed past the table's end."""
    if equation.primitive.name == "dynamic_update_slice":
        part, *start = args
        was = lax.dynamic_slice(table, start, jnp.shape(part), allow_negative_indices=False)
        return equation, [table, jnp.where(needed, part, was), *start]
    indices, terms = args
    dropping = equation.replace(params=equation.params | {"mode": _Mode.FILL_OR_DROP})
    return dropping, [table, jnp.where(needed, indices, max(table.shape)), terms]
