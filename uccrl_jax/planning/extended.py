"""Extended value iteration (Jaksch et al., 2010): the best model in an L1 confidence set."""

import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.compiler.arrays import at
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.core.pytree import Scalar, namespace
from uccrl_jax.core.types import Array, Truth
from uccrl_jax.planning import derivatives, tables
from uccrl_jax.planning.derivatives import Problem, Solution
from uccrl_jax.planning.value_iteration import Backup, Plan, value_iteration

_Pair: TypeAlias = tuple[jax.Array, jax.Array]


def extended_value_iteration(
    rewards: ArrayLike,
    transitions: ArrayLike,
    reward_radius: ArrayLike,
    transition_radius: ArrayLike,
    *,
    max_span: Scalar = math.inf,
    max_reward: Scalar = 1.0,
    tol: Scalar = 0.0,
    max_iter: int = 100_000,
) -> Plan:
    """Find the highest gain among the models near an estimate, and a policy that earns it.

    This is the planner of Jaksch, Ortner and Auer (2010). With radii of 0 it solves the estimate
    itself. The function is pure. A bad value raises an error, or under `jit` gives a gain of NaN
    and −1 for every action.

    The gain and the bias have first derivatives, in forward and reverse mode, in the four tables,
    `max_span` and `max_reward`. Where actions tie, they are those of the policy that is returned.
    They are NaN if the iteration did not converge, or if the policy's chain splits into several
    recurrent classes, or nearly does. A second derivative raises a TypeError.

    Args:
        rewards: the estimated mean rewards, `[S, A]`, none above `max_reward`.
        transitions: the estimated probabilities of the next state, `[S, A, S]`. A row whose radius
            is 2 or more may be all zeros.
        reward_radius: how far each mean reward may lie above its estimate; `[S, A]`, or one number.
        transition_radius: how far each row may lie from its estimate in the L1 norm; `[S, A]`, or
            one number. A radius of 2 allows any row.
        max_span: a bound on the span of the bias.
        max_reward: optimistic rewards are capped at this.
        tol: the gain is found to within half of this. It is raised to what float32 can resolve,
            which is about 10^-6 of a typical state's distance from the best in bias.
        max_iter: the most iterations. If they do not suffice, `converged` is False.

    Returns:
        A named tuple of `gain`, `bias`, `policy`, `converged` and `iterations`.

    Examples:
        >>> swap = [[[0.0, 1.0]], [[1.0, 0.0]]]
        >>> plan = extended_value_iteration([[0.0], [1.0]], swap, 0.0, 0.0)
        >>> round(float(plan.gain), 4)
        0.5
    """
    p, r = tables.check_shapes(transitions, rewards)
    problem = Problem(
        r,
        p,
        _radius("reward_radius", reward_radius, r.shape),
        _radius("transition_radius", transition_radius, r.shape),
        checks.array("max_span", max_span),
        checks.array("max_reward", max_reward),
    )
    valid = _check(jax.tree.map(_without_gradient, problem))
    tol, max_iter = checks.number("tol", tol, "[0, inf)"), checks.integer("max_iter", max_iter)
    return _solve(problem, tol, max_iter, valid)


def optimistic_backup(rewards: jax.Array, transitions: Array, radius: Array) -> Backup:
    """The backup that takes the best transition within an L1 ball of each row.

    With v ascending, that is v_n − Σ_k max(q_1 + … + q_k − ε/2, 0)·(v_{k+1} − v_k): ε/2 of
    the mass moves from the worst states to the best. All pairs share the one sort.
    """
    by_next_state = jnp.moveaxis(transitions, -1, 0)
    movable = jnp.where(radius >= 2, math.inf, radius / 2)

    def backup(values: jax.Array) -> jax.Array:
        return rewards + (
            values.max() - _loss(values, by_next_state, -movable, jnp.zeros_like(rewards))
        )

    return backup


def interval_backup(rewards: jax.Array, lower: jax.Array, upper: jax.Array) -> Backup:
    """The backup that takes the best transition whose masses [S, A, S] lie between two bounds.

    Every state gets its lower bound, and what is left fills the best states first.
    """
    by_next_state, left = jnp.moveaxis(lower - upper, -1, 0), 1 - lower.sum(axis=-1)

    def backup(values: jax.Array) -> jax.Array:
        shortfall = values.max() - values
        certain = jnp.matmul(lower, shortfall, precision="highest")
        return rewards + (values.max() - _loss(shortfall, by_next_state, left, certain))

    return backup


def _loss(heights: jax.Array, masses: jax.Array, first: jax.Array, base: jax.Array) -> jax.Array:
    """base + Σ_k max(first + m_1 + … + m_k, 0)·(h_{k+1} − h_k), with heights [S] ascending.

    `masses` is [S, ...], by next state.
    """

    def climb(carry: _Pair, rung: _Pair) -> tuple[_Pair, None]:
        (total, loss), (state, rise) = carry, rung
        total += at(masses, state)
        return (total, loss + jnp.maximum(total, 0) * rise), None

    ascending, order = lax.sort_key_val(heights, jnp.arange(len(heights), dtype=jnp.uint32))
    (_, loss), _ = lax.scan(climb, (first, base), (order[:-1], jnp.diff(ascending)))
    return loss


@compiled()
def _solve(problem: Problem, tol: Scalar, max_iter: Scalar, valid: Truth) -> Plan:
    fixed, tol = lax.stop_gradient((problem, tol))
    valid &= ~jnp.isnan(tol)
    # Rewards far from 0 would use up float32's digits, so they are counted from near the best.
    best = jnp.minimum(fixed.rewards + fixed.reward_radius, fixed.max_reward).max(axis=1)
    level = jnp.clip(0, best.min(), best.max())
    rewards = jnp.minimum(fixed.rewards - level + fixed.reward_radius, fixed.max_reward - level)
    rewards = jnp.where(valid, rewards, math.nan)
    plan = _iterate(fixed, rewards, jnp.zeros(len(rewards), jnp.float32), tol, max_iter)
    gain, bias = _with_derivatives(problem, rewards, plan, max_iter)
    return plan._replace(
        gain=level + gain,
        bias=bias * jnp.where(valid, 1, math.nan).astype(jnp.float32),
        policy=jnp.where(valid, plan.policy, -1),
    )


def _iterate(
    problem: Problem, rewards: jax.Array, start: jax.Array, tol: Scalar, max_iter: Scalar
) -> Plan:
    backup = optimistic_backup(rewards, problem.transitions, problem.radius)
    return value_iteration(
        backup, start, tol=tol, max_iter=max_iter, max_span=problem.max_span, by_state=True
    )


@jax.custom_jvp
def _with_derivatives(problem: Problem, rewards: jax.Array, plan: Plan, max_iter: Scalar) -> _Pair:
    """The gain and the bias of a plan that was found without derivatives."""
    return plan.gain, plan.bias - plan.bias.min()


@_with_derivatives.defjvp
def _jvp(
    given: tuple[Problem, jax.Array, Plan, Scalar], changes: tuple[Problem, ...]
) -> tuple[_Pair, _Pair]:
    problem, rewards, plan, max_iter = given
    problem = derivatives.constant(problem)
    # A loose `tol` may have left another policy than the best.
    exact = _iterate(problem, rewards, plan.bias, 0.0, max_iter)
    solution = Solution(rewards, exact.bias, exact.policy, plan.converged & exact.converged)
    return _with_derivatives(*given), derivatives.tangents(problem, solution, changes[0])


def _without_gradient(x: Array) -> Array:
    """Outside `jit`, a value that `jax.grad` traces can still be refused by name."""
    return lax.stop_gradient(x) if checks.is_traced(x) else x


def _check(problem: Problem) -> Truth:
    r, p, reward_radius, radius, max_span, max_reward = problem
    span = checks.number("max_span", max_span, "(0, inf]")
    cap = checks.number("max_reward", max_reward, "(-inf, inf]")
    return (
        checks.require(reward_radius >= 0, lambda *_: "reward_radius must not be negative or NaN")
        & checks.require(radius >= 0, lambda *_: "transition_radius must not be negative or NaN")
        & tables.check_values(p, r, unknown=radius >= 2)
        & checks.require(
            r <= cap,
            lambda *_: f"rewards reach {r.max():g}, above max_reward={cap:g}: raise max_reward",
        )
        & namespace(span).all(span > 0)
    )


def _radius(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
    radius = checks.array(name, value)
    if radius.shape not in ((), shape):
        raise ValueError(f"{name} must be one number or have shape {shape}, got {radius.shape}")
    return namespace(radius).broadcast_to(radius, shape)
