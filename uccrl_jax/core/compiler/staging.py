"""Taking the random draws out of a function, so that many calls' draws can be made at once."""

from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var, jaxprs_in_params, primitives

Output = TypeVar("Output")
Atom: TypeAlias = Var | Literal

MOST_NUMBERS = 256
"""A larger draw stays where it is: a block of them would not fit the cache."""


class Staged(NamedTuple, Generic[Output]):
    """A function in two halves: `function(noise, *rest) == finish(draw(noise), *rest)`."""

    draw: Callable[[object], list[jax.Array]]  # all that depends only on the keys in `noise`
    finish: Callable[..., Output]
    num_drawn: int  # of the arrays that `draw` returns
    is_arithmetic: bool  # `finish` has no effects, host calls, branches or loops of unknown length
    widest: int  # the most numbers in a value that `finish` works out from its arguments


def split_off_draws(
    function: Callable[..., Output], noise: object, *rest: object
) -> Staged[Output]:
    """The arguments only give shapes."""
    nested, shapes = jax.make_jaxpr(function, return_shape=True)(noise, *rest)
    program = jax.make_jaxpr(lambda *xs: _call(nested, xs))(*jax.tree.leaves((noise, rest)))
    jaxpr, count = program.jaxpr, len(jax.tree.leaves(noise))
    given, others = jaxpr.invars[:count], jaxpr.invars[count:]
    constants = dict(zip(jaxpr.constvars, program.consts, strict=True))

    fixed = set(constants)
    random = {v for v in given if jnp.issubdtype(v.aval.dtype, jax.dtypes.prng_key)}
    early, late = [], []
    for equation in jaxpr.eqns:
        varying = set(_variables(equation.invars)) - fixed
        if equation.effects or not varying <= random:
            late.append(equation)
        elif not varying:
            fixed.update(equation.outvars)
            early.append(equation)
            late.append(equation)
        elif all(_size(v) <= MOST_NUMBERS for v in equation.outvars):
            random.update(equation.outvars)
            early.append(equation)
        else:
            late.append(equation)
    late, needed = _without_dead(late, jaxpr.outvars)
    handed_over = [v for v in needed if v in random or v in given]

    def draw(noise: object) -> list[jax.Array]:
        known = constants | dict(zip(given, jax.tree.leaves(noise), strict=True))
        return _evaluate(early, known, handed_over)

    def finish(drawn: list[jax.Array], *rest: object) -> Output:
        inputs = zip([*handed_over, *others], [*drawn, *jax.tree.leaves(rest)], strict=True)
        outputs = _evaluate(late, constants | dict(inputs), jaxpr.outvars)
        return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, outputs))

    sizes = [_size(v) for equation in late for v in equation.outvars if v not in fixed]
    return Staged(draw, finish, len(handed_over), _is_arithmetic(late), max(sizes, default=0))


def _size(variable: Var) -> int:
    return getattr(variable.aval, "size", 0)  # a token has none


def _is_arithmetic(equations: Iterable[JaxprEqn]) -> bool:
    return all(
        equation.primitive.name not in {"cond", "while", "pure_callback", "ffi_call"}
        and not equation.effects
        and all(_is_arithmetic(inner.eqns) for inner in jaxprs_in_params(equation.params))
        for equation in equations
    )


def _without_dead(
    equations: list[JaxprEqn], wanted: Iterable[Atom]
) -> tuple[list[JaxprEqn], list[Var]]:
    """The equations that lead to `wanted` or have effects, and the variables that they read."""
    kept, needed = [], dict.fromkeys(_variables(wanted))
    for equation in reversed(equations):
        if equation.effects or any(v in needed for v in equation.outvars):
            kept.append(equation)
            needed |= dict.fromkeys(_variables(equation.invars))
    return kept[::-1], list(needed)


def _variables(atoms: Iterable[Atom]) -> list[Var]:
    return list(dict.fromkeys(atom for atom in atoms if not isinstance(atom, Literal)))


def _call(program: ClosedJaxpr, args: Iterable[jax.Array]) -> list[jax.Array]:
    jaxpr = program.jaxpr
    inputs = zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *args], strict=True)
    return _evaluate(jaxpr.eqns, dict(inputs), jaxpr.outvars)


def _evaluate(
    equations: Iterable[JaxprEqn], values: dict[Var, jax.Array], wanted: Iterable[Atom]
) -> list[jax.Array]:
    """Run equations. Inner `jit`s are opened: only half of `bernoulli(key, p)` needs p."""

    def read(atom: Atom) -> jax.Array:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in equations:
        primitive, args = equation.primitive, map(read, equation.invars)
        if primitive is primitives.jit_p:
            results = _call(equation.params["jaxpr"], args)
        else:
            with equation.ctx.manager:
                result = primitive.bind(*args, **primitive.get_bind_params(equation.params))
            results = result if primitive.multiple_results else [result]
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, wanted))
