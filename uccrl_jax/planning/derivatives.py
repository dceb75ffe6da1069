"""The derivatives of extended value iteration's solution, by implicit differentiation.

The gain g and the bias v solve T_H v = v + g. Near a solution T_H is linear in v, and its matrix J
is the chain of the optimistic policy. So a change dT of the backup moves them by the solution of
(I − J)dv + dg = dT, and dg is the mean of dT under J's stationary law (Schweitzer, 1968).
"""

import math
from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.pytree import Scalar, Tree
from uccrl_jax.core.types import Array

_MOST_ERROR = 0.01
"""The largest relative error of the inverse in float32. Past it the derivatives are NaN."""


class Problem(NamedTuple):
    """The arguments of `extended_value_iteration` that have derivatives."""

    rewards: Array  # [S, A]
    transitions: Array  # [S, A, S]
    reward_radius: Array  # [S, A]
    radius: Array  # [S, A]
    max_span: Scalar
    max_reward: Scalar


class Solution(NamedTuple):
    """A solution, with rewards counted from any one level."""

    rewards: jax.Array  # [S, A], the optimistic ones
    values: jax.Array  # [S], with maximum 0
    policy: jax.Array  # [S] int32
    converged: jax.Array  # [] bool


def tangents(problem: Problem, solution: Solution, change: Problem) -> tuple[jax.Array, jax.Array]:
    """The changes of the gain, and of the bias [S] whose minimum is 0. They are linear in `change`.

    Where the solution has a kink they are those of one side. At the edge of the valid arguments,
    such as a radius of 0, that is the side which exists.
    """
    states, values = jnp.arange(len(solution.values)), solution.values
    played = states, solution.policy
    masses, radius = problem.transitions[played], problem.radius[played]
    chain, marginal = _optimistic_chain(masses, radius, values)

    # A state whose value is capped follows the state of least value.
    best = solution.rewards[played] + jnp.matmul(chain, values, precision="highest")
    is_capped = best > best.min() + problem.max_span
    follows = jnp.where(is_capped, best.argmin(), states)
    chain = chain[follows]
    rewards = solution.rewards[played][follows] + jnp.where(is_capped, problem.max_span, 0)

    top = values.argmax()
    inverse, is_regular = _inverse(chain, top)
    # Iteration leaves an error in the values that grows with the mixing time. One solve removes it.
    left = rewards + (chain * (values[None] - values[:, None])).sum(axis=1)
    values += jnp.matmul(inverse, left - left[top], precision="highest").at[top].set(0)

    # NaN goes in first, so that it reaches every entry of a gradient.
    spoiled = jnp.where(solution.converged & is_regular, 1, math.nan).astype(jnp.float32)
    change = jax.tree.map(lambda x: spoiled * x, change)

    # Mass added below the marginal state is moved away in place of some of that state's.
    floor = values[marginal]
    worth = jnp.where(radius[:, None] > 0, jnp.maximum(values[None], floor[:, None]), values[None])
    backup = (worth * change.transitions[played]).sum(axis=1) - floor / 2 * change.radius[played]
    backup += _optimistic_rewards(problem, change)[played]
    backup = backup[follows] + jnp.where(is_capped, change.max_span, 0)
    moved = jnp.matmul(inverse, backup, precision="highest")
    bias = jnp.where(states == top, 0, moved)
    return moved[top], bias - bias[values.argmin()]


@jax.custom_jvp
def constant(tree: Tree) -> Tree:
    """The same tree, for use in a derivative that must not be differentiated again."""
    return tree


@constant.defjvp
def _refuse(*_: object) -> NoReturn:
    raise TypeError("extended_value_iteration has first derivatives only")


def _optimistic_rewards(problem: Problem, change: Problem) -> jax.Array:
    """[S, A]: the change of min(r + radius, max_reward)."""
    room = problem.max_reward - (problem.rewards + problem.reward_radius)
    free = change.rewards + jnp.where(
        (room == 0) & (problem.reward_radius == 0), 0, change.reward_radius
    )
    return jnp.where(room >= 0, free, change.max_reward)


def _optimistic_chain(
    masses: Array, radius: Array, values: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The best row [S, S] in each ball, and the state [S] from which more mass would be taken."""
    top = values.argmax()
    order = jnp.argsort(values.at[top].set(math.inf))
    masses, is_unknown = masses[:, order], (radius >= 2)[:, None]
    kept = jnp.clip(jnp.cumsum(masses, axis=1) - radius[:, None] / 2, 0, masses)
    # Without a radius, rounding must not move any mass.
    kept = jnp.where(is_unknown, 0, jnp.where(radius[:, None] > 0, kept, masses)).at[:, -1].set(0)
    at_top = jnp.where(is_unknown[:, 0], 1, (masses - kept).sum(axis=1))
    chain = jnp.zeros_like(kept).at[:, order].set(kept.at[:, -1].set(at_top))
    return chain, order[(kept > 0).at[:, -1].set(True).argmax(axis=1)]


def _inverse(chain: jax.Array, top: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The matrix from dT to dv with dv[top] = 0, and dg in that place; and whether it can be used.

    It exists only if the chain has one recurrent class.
    """
    identity = jnp.eye(len(chain), dtype=jnp.float32)
    moves = chain * (1 - identity)  # 1 − J[s, s] would round away a rare move
    matrix = (jnp.diag(moves.sum(axis=1)) - moves).at[:, top].set(1)
    inverse = jnp.linalg.inv(matrix)
    error = jnp.abs(jnp.matmul(inverse, matrix, precision="highest") - identity).sum(axis=1).max()

    # Rounding must not let in the states that are never reached, whose values may be huge.
    reaches = _closure((chain > 0) | (identity > 0))
    is_recurrent = reaches.all(axis=0)
    matters = (reaches | reaches[top][None]).at[top].set(is_recurrent)
    return jnp.where(matters, inverse, 0), is_recurrent.any() & (error <= _MOST_ERROR)


def _closure(steps: jax.Array) -> jax.Array:
    """[S, S]: which states lead to which, from which do in at most one step."""

    def double(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        known = carry[0].astype(jnp.float32)
        further = known @ known > 0
        return further, (further != carry[0]).any()

    return lax.while_loop(lambda carry: carry[1], double, (steps, jnp.array(True)))[0]
