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
from uccrl_jax.planning import tables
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

    Args:
        rewards: [S, A] estimated mean rewards.
        transitions: [S, A, S] estimated probabilities. A row with radius 2 may be all zeros.
        reward_radius: [S, A], or one number.
        transition_radius: [S, A], or one number; in the L1 norm, where 2 allows anything.
        max_span: a bound on the span of the bias.
        max_reward: optimistic rewards are capped here.
        tol: the gain is within tol/2. It is raised to what float32 can resolve, which is the
            default: about 10^-6 of a typical state's distance from the best in bias.
        max_iter: after this many sweeps the result has `converged` False.

    Bad values are an error. Under `jit` they give a gain of NaN, and -1 for every action.

    >>> swap = [[[0.0, 1.0]], [[1.0, 0.0]]]
    >>> plan = extended_value_iteration([[0.0], [1.0]], swap, 0.0, 0.0)
    >>> round(float(plan.gain), 4)
    0.5
    """
    p, r = tables.check_shapes(transitions, rewards)
    reward_radius = _radius("reward_radius", reward_radius, r.shape)
    radius = _radius("transition_radius", transition_radius, r.shape)
    cap = checks.number("max_reward", max_reward, "(-inf, inf]")
    valid = tables.check_values(p, r, unknown=radius >= 2) & checks.require(
        r <= cap,
        lambda *_: f"rewards reach {r.max():g}, above max_reward={cap:g}: raise max_reward",
    )
    return _solve(
        r,
        p,
        reward_radius,
        radius,
        checks.number("max_span", max_span, "(0, inf]"),
        cap,
        checks.number("tol", tol, "[0, inf)"),
        checks.integer("max_iter", max_iter),
        valid,
    )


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
def _solve(
    rewards: Array,
    transitions: Array,
    reward_radius: Array,
    radius: Array,
    max_span: Scalar,
    max_reward: Scalar,
    tol: Scalar,
    max_iter: Scalar,
    valid: Truth,
) -> Plan:
    for setting in (reward_radius, radius, max_span, tol):
        valid &= ~jnp.isnan(setting).any()
    # Rewards far from 0 would use up float32's digits, so they are counted from near the best.
    best = jnp.minimum(rewards + reward_radius, max_reward).max(axis=1)
    level = jnp.clip(0, best.min(), best.max())
    rewards = jnp.minimum(rewards - level + reward_radius, max_reward - level)
    plan = value_iteration(
        optimistic_backup(jnp.where(valid, rewards, math.nan), transitions, radius),
        jnp.zeros(len(rewards), jnp.float32),
        tol=tol,
        max_iter=max_iter,
        max_span=max_span,
        by_state=True,
    )
    return plan._replace(
        gain=level + plan.gain,
        bias=jnp.where(valid, plan.bias, math.nan),
        policy=jnp.where(valid, plan.policy, -1),
    )


def _radius(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
    radius = checks.array(name, value)
    if radius.shape not in ((), shape):
        raise ValueError(f"{name} must be one number or have shape {shape}, got {radius.shape}")
    valid = checks.require(radius >= 0, lambda *_: f"{name} must not be negative or NaN")
    return namespace(radius).broadcast_to(checks.nan_unless(valid, radius), shape)
