"""Sharing a cell's samples between neighbouring actions of a grid."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.core.pytree import Scalar

_NEWTON_STEPS = 8
_LEAST_COUNTED = 64  # the floor on C in the width h
_TINY = 1e-20


def squared_distances(points: np.ndarray) -> jax.Array:
    """[A, A], between points [A, k]."""
    return ((jnp.asarray(points)[:, None] - points[None]) ** 2).sum(axis=-1)


class ActionPool(NamedTuple):
    """Each pair's samples, with those of the actions within h of it, weighted by 1 − d²/h².

    h is as wide as the noise of the C samples that it takes in: h = `bandwidth`/√C. So it narrows
    where an action has been played often, and does not depend on how fine the grid is. It is at
    most `bandwidth`/8: a cell whose few samples were all averaged could look too poor to revisit.
    """

    shares: jax.Array  # [S, lender, borrower], which add up to 1 or, with no sample near, to 0
    visits: jax.Array  # [S, A] float32, C

    @classmethod
    def of(cls, visits: jax.Array, points: np.ndarray, bandwidth: Scalar) -> Self:
        own, apart = visits.astype(jnp.float32), squared_distances(points)[None]
        lent, wanted = own[:, :, None], jnp.square(jnp.asarray(bandwidth)) + _TINY

        def narrow(_: jax.Array, reach: jax.Array) -> jax.Array:
            """Newton's method for h², from above: Σ N·(h² − d²)₊ = bandwidth² is convex in it."""
            near = jnp.where(apart <= reach[:, None], lent, 0)
            return (wanted + (near * apart).sum(axis=1)) / jnp.maximum(near.sum(axis=1), 1)

        # Any one lender alone would need a wider reach than all do together.
        first = (apart + wanted / lent).min(axis=1)
        reach = lax.fori_loop(0, _NEWTON_STEPS, narrow, first)
        reach = jnp.clip(reach, _TINY, wanted / _LEAST_COUNTED + _TINY)
        weights = jnp.maximum(1 - apart / reach[:, None], 0) * lent
        total = weights.sum(axis=1)
        return cls(weights / jnp.maximum(total, _TINY)[:, None], total)

    def mean(self, x: jax.Array) -> jax.Array:
        """Pool the pairs' own means [K, S, A]."""
        return (x[..., None] * self.shares[None]).sum(axis=2)
