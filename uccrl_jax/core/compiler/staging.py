"""Taking work out of a function that a loop calls: its random draws, or what never changes."""

from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, jaxprs_in_params

from uccrl_jax.core.compiler.batching import one_by_one
from uccrl_jax.core.compiler.equations import evaluate, flat_program, size, variables, without_dead
from uccrl_jax.core.random import is_key

Output = TypeVar("Output")

MOST_NUMBERS = 256
"""A larger draw stays where it is: a block of them would not fit the cache."""


class Staged(NamedTuple, Generic[Output]):
    """A function in two halves: `function(noise, *rest) == finish(draw(noise), *rest)`."""

    draw: Callable[[object], list[jax.Array]]  # all that depends only on the keys in `noise`
    finish: Callable[..., Output]
    num_drawn: int  # of the arrays that `draw` returns
    is_harmless: bool  # `finish` has no effects, host calls or loops of unknown length
    is_arithmetic: bool  # nor has it branches
    widest: int  # the most numbers in a value that `finish` works out from its arguments


def split_off_draws(
    function: Callable[..., Output], noise: object, *rest: object
) -> Staged[Output]:
    """The arguments only give shapes."""
    # Inner `jit`s are opened, since only half of `bernoulli(key, p)` needs p.
    program, shapes = flat_program(function, noise, *rest)
    jaxpr, count = program.jaxpr, len(jax.tree.leaves(noise))
    given, others = jaxpr.invars[:count], jaxpr.invars[count:]
    constants = dict(zip(jaxpr.constvars, program.consts, strict=True))

    fixed = set(constants)
    random = {v for v in given if is_key(v.aval)}
    early, late = [], []
    for equation in jaxpr.eqns:
        varying = set(variables(equation.invars)) - fixed
        if equation.effects or not varying <= random:
            late.append(equation)
        elif not varying:
            fixed.update(equation.outvars)
            early.append(equation)
            late.append(equation)
        elif all(size(v) <= MOST_NUMBERS for v in equation.outvars):
            random.update(equation.outvars)
            early.append(equation)
        else:
            late.append(equation)
    late, needed = without_dead(late, jaxpr.outvars)
    handed_over = [v for v in needed if v in random or v in given]

    def draw(noise: object) -> list[jax.Array]:
        known = constants | dict(zip(given, jax.tree.leaves(noise), strict=True))
        return evaluate(early, known, handed_over)

    def finish(drawn: list[jax.Array], *rest: object) -> Output:
        inputs = zip([*handed_over, *others], [*drawn, *jax.tree.leaves(rest)], strict=True)
        outputs = evaluate(late, constants | dict(inputs), jaxpr.outvars)
        return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, outputs))

    sizes = [size(v) for equation in late for v in equation.outvars if v not in fixed]
    used = _operations(late)
    is_harmless = not used & {"while", "pure_callback", "ffi_call"} and not any(
        e.effects for e in late
    )
    is_arithmetic = is_harmless and "cond" not in used
    return Staged(draw, finish, len(handed_over), is_harmless, is_arithmetic, max(sizes, default=0))


def hoisted(function: Callable[..., Output], *args: object) -> Callable[..., Output]:
    """The same function, with all that does not depend on its arguments worked out now.

    XLA would solve for a constant anew in each turn of a loop. The arguments only give shapes.
    """
    program, shapes = flat_program(function, *args)
    jaxpr = program.jaxpr
    constants = dict(zip(jaxpr.constvars, program.consts, strict=True))
    varying, early, late = set(jaxpr.invars), [], []
    for equation in without_dead(jaxpr.eqns, jaxpr.outvars)[0]:
        if equation.effects or varying.intersection(variables(equation.invars)):
            varying.update(equation.outvars)
            late.append(equation)
        else:
            early.append(equation)
    needed = without_dead(late, jaxpr.outvars)[1]
    wanted = [v for v in needed if v not in varying and v not in constants]
    values = one_by_one(lambda: evaluate(early, dict(constants), wanted))
    known = constants | dict(zip(wanted, values, strict=True))

    def finish(*args: object) -> Output:
        inputs = dict(zip(jaxpr.invars, jax.tree.leaves(args), strict=True))
        outputs = evaluate(late, known | inputs, jaxpr.outvars)
        return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, outputs))

    return finish


def _operations(equations: Iterable[JaxprEqn]) -> set[str]:
    names = set()
    for equation in equations:
        inner = (_operations(jaxpr.eqns) for jaxpr in jaxprs_in_params(equation.params))
        names |= {equation.primitive.name}.union(*inner)
    return names
