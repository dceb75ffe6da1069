"""LocalUCRL's planner: bonuses for what its model does not know, and value iteration."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.agents.control.local_model import Model
from uccrl_jax.core.pytree import Scalar

TOLERANCE = 1e-5  # of the values' span

Backup: TypeAlias = Callable[[jax.Array, jax.Array], jax.Array]
"""From the values [M], of which the highest is 0, and that of a termination, to Q [M, A]."""


class Values(NamedTuple):
    """Discounted values, less the highest, since float32 would lose their differences."""

    q: jax.Array  # [M, A]; rows that are not in use repeat the first
    end: jax.Array  # of all that follows a termination
    gain: jax.Array  # what the last sweep added to the highest
    is_settled: jax.Array
    sweeps: jax.Array


def optimistic_backup(
    model: Model, samples: jax.Array, zero: float, discount: Scalar, scale: Scalar
) -> Backup:
    """The backup with its bonuses, for so many `samples`. `zero` is the scaled reward of 0."""
    pairs, used = model.pairs, model.reps.in_use[:, None]
    reward = pairs.reward + pairs.ends * (pairs.last_reward - pairs.reward)
    best = pairs.reward.max(where=used, initial=0)
    highest = pairs.last_reward.max(where=used & (pairs.ends > 0.01), initial=0).clip(best)
    lowest, may_end = reward.min(where=used, initial=1), model.may_end
    spread = jnp.where(may_end, highest.clip(zero) - lowest.clip(max=zero), highest - lowest)
    # How much more than any known pair an unknown one may pay. A declared range can be very loose,
    # so as samples come in, the rewards that were seen set the scale.
    believed = spread * (0.25 + (8000 / samples.clip(1)) ** 2)
    room = (1 - highest).clip(0, jnp.where(spread > 1e-6, believed, 1))
    novelty = jnp.minimum(0.1 / (pairs.nearby + 0.01), 1)

    variance = pairs.reward_variance + pairs.unexplained * pairs.value_variance
    error = 0.6 * jnp.sqrt(variance / (pairs.pooled + 0.1))
    # Borrowed samples are biased, so an action that a busy cell neglects must be tried again.
    neglect = jnp.sqrt(pairs.visits.sum(1, keepdims=True) / (pairs.visits + 1) ** 3)
    error += 0.05 * jnp.sqrt(model.median(variance)) * neglect
    # A step must not seem free, or walking in circles would be as good as reaching a goal.
    ceiling = best + jnp.maximum(zero - best, 0) / 2 + room
    reward += scale * (novelty * room + jnp.minimum(error, ceiling - reward).clip(0))
    to_best = jnp.minimum(scale * 0.02 * novelty**2, 1)  # the chance of landing in the best state

    # Where samples are few, so were the chances to see a termination. Without room for a better
    # reward nothing is gained there, and the edge of the data would pass for a safe wall.
    caution = jnp.maximum(1 - scale * room / (spread + 1e-9), 0)
    hazard = jnp.where(may_end, caution * 0.03 / (1 + pairs.close), 0)

    # If the typical pair may terminate, then chance decides that, and not a boundary.
    chance = model.median(pairs.ends)
    doubt = (
        scale
        * jnp.sqrt(jnp.where(chance > 0.01, chance, 0))
        * (lax.rsqrt(pairs.close + 1) + neglect / 5)
    )
    fewest, most = (pairs.ends - doubt).clip(0), (pairs.ends + doubt).clip(max=1)
    reward += pairs.ends * jnp.minimum(doubt * spread, 1 - pairs.last_reward)

    def backup(values: jax.Array, end: jax.Array) -> jax.Array:
        ahead = model.expected(values)
        ahead += jnp.where(end > ahead, most, fewest) * (end - ahead)
        ahead -= hazard * jnp.maximum(ahead - end, 0)
        return reward + discount * (1 - to_best) * ahead

    return backup


def iterate(
    backup: Backup, first: Values, model: Model, zero: float, discount: Scalar, most: int
) -> Values:
    """Value iteration, until the values settle or for so many sweeps."""

    def sweep(last: Values) -> Values:
        values = last.q.max(1)
        q = backup(values, last.end)
        q = jnp.where(model.reps.in_use[:, None], q, q[:1])
        new, top, end = q.max(1), q.max(), zero + discount * last.end
        changes = new - values
        changes = jnp.append(changes, jnp.where(model.may_end, end - last.end, changes[0]))
        is_settled = jnp.ptp(changes) <= TOLERANCE * jnp.ptp(new)
        return Values(q - top, end - top, top, is_settled, last.sweeps + 1)

    return lax.while_loop(lambda x: ~x.is_settled & (x.sweeps < most), sweep, first)
