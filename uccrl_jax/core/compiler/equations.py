"""Reading a traced function as a flat list of equations, and running them."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar, cast

import jax
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var, primitives

Atom: TypeAlias = Var | Literal
Output = TypeVar("Output")


def flat_program(function: Callable[..., Output], *args: object) -> tuple[ClosedJaxpr, Output]:
    """The program of `function` with its inner `jit`s opened, and the shapes that it returns."""
    nested, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    return jax.make_jaxpr(lambda *xs: call(nested, xs))(*jax.tree.leaves(args)), shapes


def apply(equation: JaxprEqn, args: Sequence[jax.Array]) -> list[jax.Array]:
    primitive = equation.primitive
    # Errors and profiles go on pointing to where the equation came from.
    names = source_info_util.current_name_stack() + equation.source_info.name_stack
    origin = source_info_util.user_context(equation.source_info.traceback, name_stack=names)
    with origin, equation.ctx.manager:
        if primitive is primitives.jit_p:
            return call(equation.params["jaxpr"], args)
        result = primitive.bind(*args, **primitive.get_bind_params(equation.params))
    return result if primitive.multiple_results else [result]


Rule: TypeAlias = Callable[[JaxprEqn, Sequence[jax.Array]], list[jax.Array]]


def call(program: ClosedJaxpr, args: Iterable[jax.Array], rule: Rule = apply) -> list[jax.Array]:
    jaxpr = program.jaxpr
    inputs = zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *args], strict=True)
    return evaluate(jaxpr.eqns, dict(inputs), jaxpr.outvars, rule)


def evaluate(
    equations: Iterable[JaxprEqn],
    values: dict[Var, jax.Array],
    wanted: Iterable[Atom],
    rule: Rule = apply,
) -> list[jax.Array]:
    """Run equations by `rule`, from the `values` of their inputs."""

    def read(atom: Atom) -> jax.Array:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in equations:
        results = rule(equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, wanted))


def without_dead(
    equations: Sequence[JaxprEqn], wanted: Iterable[Atom]
) -> tuple[list[JaxprEqn], list[Var]]:
    """The equations that lead to `wanted` or have effects, and the variables that they read."""
    kept, needed = [], dict.fromkeys(variables(wanted))
    for equation in reversed(equations):
        if equation.effects or any(v in needed for v in equation.outvars):
            kept.append(equation)
            needed |= dict.fromkeys(variables(equation.invars))
    return kept[::-1], list(needed)


def leaves_read(function: Callable[..., object], tree: object, *rest: object) -> set[int]:
    """The indices of the tree's leaves that `function(tree, *rest)` depends on."""
    jaxpr, count = flat_program(function, tree, *rest)[0].jaxpr, len(jax.tree.leaves(tree))
    needed = set(without_dead(jaxpr.eqns, jaxpr.outvars)[1])
    return {i for i, v in enumerate(jaxpr.invars[:count]) if v in needed}


def leaves_changed(update: Callable[..., object], tree: object, *rest: object) -> set[int]:
    """The indices of the tree's leaves that `update(tree, *rest)` does not just hand back."""
    jaxpr = flat_program(update, tree, *rest)[0].jaxpr
    return {i for i, v in enumerate(jaxpr.outvars) if v is not jaxpr.invars[i]}


def variables(atoms: Iterable[Atom]) -> list[Var]:
    return list(dict.fromkeys(atom for atom in atoms if not isinstance(atom, Literal)))


def type_of(atom: Atom) -> jax.core.ShapedArray:
    return cast(jax.core.ShapedArray, atom.aval)


def size(atom: Atom) -> int:
    return getattr(atom.aval, "size", 0)  # a token has none
