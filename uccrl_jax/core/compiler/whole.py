"""Compiling a loop as one kernel on a CPU, however many bytes it touches.

XLA does that by itself only for loops of under a kilobyte, and marks them with an attribute. Any
other loop costs it about a microsecond a turn in calls. Here the attribute is set by hand. The
emitter behind it lacks some operations, so a loop that has any but the plainest stays as it is.
"""

from collections.abc import Callable, Iterable

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn, jaxprs_in_params

from uccrl_jax.core.compiler import equations
from uccrl_jax.core.compiler.scalars import ELEMENTWISE
from uccrl_jax.core.pytree import Tree

LONGEST_REDUCTION = 2048
"""XLA hands those of 4,096 numbers or more to a library, which one kernel cannot call."""

_IS_TESTED = jax.__version_info__ < (0, 13)
_REDUCTIONS = frozenset(
    "argmax argmin cumsum reduce_and reduce_max reduce_min reduce_or reduce_sum".split()  # noqa: SIM905
)
_PLAIN = ELEMENTWISE | frozenset(
    """bitcast_convert_type broadcast_in_dim concatenate cond custom_jvp_call dynamic_slice
    dynamic_update_slice gather iota jit pad reshape scan slice split squeeze stack tile transpose
    unstack while""".split()  # noqa: SIM905
)


def compiled_whole(loop: Callable[[], Tree]) -> Tree:
    """`loop()`, as one kernel if that is safe. It must not be under `vmap`."""
    program, shapes = jax.make_jaxpr(loop, return_shape=True)()
    jaxpr = program.jaxpr

    def call(*consts: jax.Array) -> list[jax.Array]:
        return jax.core.eval_jaxpr(jaxpr, consts)

    if _IS_TESTED and not jaxpr.effects and _are_plain(jaxpr.eqns):
        marks = {"xla_cpu_small_call": "true", "inlineable": "false"}
        results = set_xla_metadata(jax.jit(call)(*program.consts), **marks)
    else:
        results = call(*program.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _are_plain(found: Iterable[JaxprEqn]) -> bool:
    def is_plain(equation: JaxprEqn) -> bool:
        if equation.primitive.name in _REDUCTIONS:
            return equations.size(equation.invars[0]) <= LONGEST_REDUCTION
        inner = jaxprs_in_params(equation.params)
        return equation.primitive.name in _PLAIN and all(_are_plain(x.eqns) for x in inner)

    return all(map(is_plain, found))
