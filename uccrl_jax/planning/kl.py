"""KL-UCRL's backup: the best transition within a Kullback–Leibler ball."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.planning.value_iteration import Backup

_LEAST, _MOST = math.log(1e-9), math.log(1e6)
_BISECTIONS = 15


def kl_backup(rewards: jax.Array, transitions: jax.Array, radius: jax.Array) -> Backup:
    """The backup that takes the greatest q·v with KL(p ‖ q) ≤ ε, for each row p and radius ε.

    With d = max v − v, duality makes that max v − max_x (exp(Σ p·log(x + d) − ε) − x), over x > 0.
    The inner function is concave, and any x errs on the side of optimism.
    """

    def mean(x: jax.Array) -> jax.Array:
        return (transitions * x).sum(axis=-1)

    def backup(values: jax.Array) -> jax.Array:
        span = jnp.ptp(values)
        gaps = ((values.max() - values) / jnp.where(span > 0, span, 1))[None, None]

        def ratios(log_x: jax.Array) -> jax.Array:
            return gaps * jnp.exp(-log_x)[..., None]

        def halve(i: jax.Array, log_x: jax.Array) -> jax.Array:
            ratio = ratios(log_x)
            # Two forms of one logarithm, each of which loses its digits at one end.
            share, rest = mean(ratio / (1 + ratio)), mean(1 / (1 + ratio))
            log_rest = jnp.where(share < 0.5, jnp.log1p(-share), jnp.log(rest))
            is_rising = mean(jnp.log1p(ratio)) + log_rest > radius
            step = (_MOST - _LEAST) / 4 * 0.5 ** jnp.asarray(i, jnp.float32)
            return log_x + jnp.where(is_rising, step, -step)

        log_x = lax.fori_loop(0, _BISECTIONS, halve, jnp.full_like(radius, (_LEAST + _MOST) / 2))
        x = jnp.exp(log_x)
        near = jnp.exp(mean(jnp.log(x[..., None] + gaps)) - radius) - x
        loss = jnp.where(x < 1, near, x * jnp.expm1(mean(jnp.log1p(ratios(log_x))) - radius))
        return rewards + (values.max() - span * jnp.maximum(loss, 0))

    return backup
