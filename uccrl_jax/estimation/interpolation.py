"""Values between representative states, and the scale of each axis under which that works best."""

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.linear import solve_each
from uccrl_jax.estimation.neighbours import Neighbours

_NEWTON_STEPS = 7
_SCALE_STEPS, _SCALE_RATE, _SCALE_PENALTY = 5, 0.15, 0.2
_NEVER = -1e30  # the logit of a neighbour that does not exist


def mean_preserving(near: Neighbours) -> jax.Array:
    """Weights [B, K] on each point's neighbours, whose weighted mean is the point itself.

    Plain kernel weights would move the point by a good part of the spacing, which may be more than
    a step of the dynamics does. These are the closest to a narrow Gaussian's, in relative entropy,
    that do not (Arroyo and Ortiz, 2006). Outside the neighbours' hull they come as near as they
    can.
    """
    dim = near.offset.shape[-1]
    # Both are shares of the reach. On a line the nearest neighbours lie far inside it.
    width, slack = min(0.025 * dim, 0.12), 0.003 if dim > 1 else 0.0003
    offset = (near.offset * lax.rsqrt(near.reach)[:, None, None]).T  # [d, K, B]
    prior = jnp.where(near.exists.T, -(offset**2).sum(0) / width, _NEVER)
    ridge = slack * jnp.eye(dim, dtype=jnp.float32)[..., None]

    def weights(tilt: jax.Array) -> jax.Array:
        return jax.nn.softmax(prior + (tilt[:, None] * offset).sum(0), axis=0)

    def newton(_: int, tilt: jax.Array) -> jax.Array:
        weighted = weights(tilt)[None] * offset
        # The second moment bounds the covariance, which damps the step while it is far off.
        curvature = (weighted[:, None] * offset[None]).sum(2) + ridge
        return tilt - solve_each(curvature, (weighted.sum(1) + slack * tilt)[:, None])[:, 0]

    return weights(lax.fori_loop(0, _NEWTON_STEPS, newton, jnp.zeros_like(offset[:, 0]))).T


def smoothing(near: Neighbours) -> jax.Array:
    """Weights [B, K] of a wide kernel with a pole, so that a representative keeps its own value."""
    squares = near.squares / near.reach[:, None]
    logits = -5 * squares - jnp.log(squares + 1e-30) / near.offset.shape[-1]
    return jax.nn.softmax(jnp.where(near.exists, logits, _NEVER))


def refit_scales(log_scales: jax.Array, near: Neighbours, values: jax.Array) -> jax.Array:
    """Move the axes' scales [d] so that each representative's value is best told from the others'.

    An axis that the values ignore shrinks. `near` has the representatives' own neighbours, under
    `log_scales`. The penalty on them keeps an axis from vanishing, so that it can come back.
    """
    import optax

    squares, exists = near.offset[:, 1:].T ** 2, near.exists[:, 1:].T
    differences = jnp.where(exists, values[near.indices[:, 1:].T] - values[None], 0)
    differences /= abs(differences).max() + 1e-30

    def loss(new: jax.Array) -> jax.Array:
        distances = (squares * jnp.exp(2 * (new - log_scales))[:, None, None]).sum(0)
        width = 0.3 * distances.mean(0, keepdims=True) + 1e-12
        weights = jax.nn.softmax(jnp.where(exists, -distances / width, _NEVER), axis=0)
        error = ((weights * differences).sum(0) ** 2).sum()
        return len(new) * jnp.log(error + 1e-12) / 2 + _SCALE_PENALTY * (new**2).sum() / 2

    optimiser = optax.chain(optax.clip(2.0), optax.sgd(_SCALE_RATE))

    def descend(
        _: int, carry: tuple[jax.Array, optax.OptState]
    ) -> tuple[jax.Array, optax.OptState]:
        change, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], change), state

    with jax.numpy_dtype_promotion("standard"):  # which optax relies on
        return lax.fori_loop(0, _SCALE_STEPS, descend, (log_scales, optimiser.init(log_scales)))[0]
