"""The confidence sets of UCRL2B, UCRL3 and KL-UCRL. docs/explanation/baselines.md defines them.

Each function returns the optimistic rewards first. `scale` multiplies the width of every set.
Of a pair that was never played, anything is plausible.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.pytree import Scalar
from uccrl_jax.estimation.counts import Stats

_PEELING = 1.12
_BISECTIONS = 30


def bernstein(
    stats: Stats[Any], delta: Scalar, scale: Scalar
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The sets of UCRL2B (Fruit et al., 2020): rewards, and the least and greatest masses."""
    level = math.log(6 * stats.visits.size) + jnp.log(stats.samples) - jnp.log(delta)
    rate, played = (level / stats.samples)[..., None], stats.visits[..., None] > 0

    def radius(variance: jax.Array) -> jax.Array:
        deviation = 2 * jnp.sqrt(jnp.maximum(variance, 0) * rate) + 6 * rate
        return jnp.where(played, scale * deviation, 1)

    masses = stats.histogram
    reach = radius(masses * (1 - masses))
    variance = stats.mean_squares - stats.mean_rewards**2
    rewards = stats.mean_rewards + radius(variance[..., None])[..., 0]
    lower, upper = jnp.maximum(masses - reach, 0), masses + reach
    return jnp.minimum(rewards, 1), lower, upper


def ucrl3(
    stats: Stats[Any], delta: Scalar, scale: Scalar
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The sets of UCRL3 (Bourel et al., 2020): rewards, and the least and greatest masses."""
    n, played = stats.samples, stats.visits > 0
    each = delta / (stats.visits.size * (3 + 3 * len(n)))
    bonus = ucrl3_bonus(stats.mean_squares - stats.mean_rewards**2, n, each)
    lower, upper = ucrl3_masses(stats.histogram, n[..., None], each, scale)
    # The authors' code has this guess at a sure move, which their proof does not cover.
    is_sure = stats.counts.reshape(lower.shape) == jnp.maximum(stats.visits, 1)[..., None]
    lower = jnp.where(is_sure, jnp.maximum(lower, 0.5 ** (1 / n[..., None])), lower)
    rewards = jnp.where(played, jnp.minimum(stats.mean_rewards + scale * bonus, 1), 1)
    return rewards, lower, jnp.where(played[..., None], upper, 1)


def ucrl3_bonus(variance: jax.Array, n: jax.Array, delta: Scalar) -> jax.Array:
    """For a mean reward: the lesser of an empirical Bernstein bound and Hoeffding's."""
    rate = _peeled_level(n, delta) / n
    hoeffding = jnp.sqrt(_laplace_level(n, delta) / (2 * n))
    return jnp.minimum(jnp.sqrt(2 * jnp.maximum(variance, 0) * rate) + 7 * rate / 3, hoeffding)


def ucrl3_masses(
    masses: jax.Array, n: jax.Array, delta: Scalar, scale: Scalar
) -> tuple[jax.Array, jax.Array]:
    """The least and greatest probabilities under which such frequencies are plausible."""
    rate, beta = _peeled_level(n, delta) / n, _laplace_level(n, delta / 2) / n

    def reach(q: jax.Array, proxy: jax.Array) -> jax.Array:
        bernstein = jnp.sqrt(2 * q * (1 - q) * rate) + rate / 3
        return jnp.minimum(bernstein, jnp.sqrt(2 * proxy * beta)) * scale

    def reach_up(q: jax.Array) -> jax.Array:
        return reach(q, jnp.where(q < 0.5, _variance_proxy(q), q * (1 - q)))

    lower = _furthest(masses, jnp.zeros_like(masses), lambda q: reach(q, _variance_proxy(q)))
    return lower, _furthest(masses, jnp.ones_like(masses), reach_up)


def kl(
    stats: Stats[Any], t: jax.Array, delta: Scalar, scale: Scalar
) -> tuple[jax.Array, jax.Array]:
    """The sets of KL-UCRL (Filippi et al., 2010): rewards, and bounds on the divergence."""
    (states, actions), n, played = stats.visits.shape, stats.samples, stats.visits > 0
    log_t = jnp.log(jnp.maximum(t.astype(jnp.float32) + 1, 2))
    level = jnp.log(2 * math.e * states**2 * actions * log_t) - jnp.log(delta)
    shifted = level + 1 / log_t
    radius = states * (level + jnp.log(shifted) * (1 + 1 / shifted)) / n
    bonus = jnp.sqrt((jnp.log(4 * states * actions * log_t) - jnp.log(delta)) / (1.99 * n))
    rewards = jnp.where(played, jnp.minimum(stats.mean_rewards + scale * bonus, 1), 1)
    return rewards, jnp.where(played, scale**2 * radius, math.inf)


def _peeled_level(n: jax.Array, delta: Scalar) -> jax.Array:
    epochs = jnp.log(n) / math.log(_PEELING)
    return _PEELING * (jnp.log((epochs + 1) * (epochs + 2)) - jnp.log(delta))


def _laplace_level(n: jax.Array, delta: Scalar) -> jax.Array:
    return (1 + 1 / n) * (jnp.log1p(n) / 2 - jnp.log(delta))


def _variance_proxy(q: jax.Array) -> jax.Array:
    """The sub-Gaussian constant of a Bernoulli variable (Kearns and Saul, 1998)."""
    rarer = jnp.minimum(q, 1 - q)
    gap = 1 - 2 * rarer
    return jnp.where(gap > 0, gap / (2 * jnp.log1p(gap / rarer)), 0.25)


def _furthest(
    start: jax.Array, end: jax.Array, reach: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """The last q on the way to `end` that is within `reach(q)` of `start`, rounded outwards."""

    def halve(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        q = (bracket[0] + bracket[1]) / 2
        is_within = jnp.abs(q - start) <= reach(q)
        return jnp.where(is_within, q, bracket[0]), jnp.where(is_within, bracket[1], q)

    return lax.fori_loop(0, _BISECTIONS, halve, (start, end))[1]
