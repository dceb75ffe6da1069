"""Kernels over source states: non-negative weights g(dist(x, y)/σ).

They share data between similar states. The signed kernels of `kernels` smooth over next states.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Pytree, Scalar
from uccrl_jax.core.types import Array

Metric: TypeAlias = Callable[[jax.Array, jax.Array], ArrayLike]
Profile: TypeAlias = Callable[[jax.Array], ArrayLike]

_OUT_OF_REACH = -200.0
"""The logarithm of a weight that is 0 in float32, yet can be normalised among its like."""


class Similarity(Pytree):
    bandwidth: Scalar
    metric: Metric | None = None  # metric(x, y); Euclidean if None
    profile: Profile | None = None  # g(z); exp(−z²/2) if None

    def distances(self, x: Array, points: jax.Array) -> jax.Array:
        """[..., N], from x [..., d] to each of the points [N, d]."""

        def distance(x: jax.Array, y: jax.Array) -> jax.Array:
            if self.metric is None:
                return jnp.sqrt(sum((x[i] - y[i]) ** 2 for i in range(len(x))))
            return checks.one_number("metric", self.metric(x, y)).astype(jnp.float32)

        return jnp.vectorize(
            lambda x: jax.vmap(distance, (None, 0))(x, points), signature="(d)->(n)"
        )(x)

    def log_weights(self, distances: jax.Array) -> jax.Array:
        """The weights as logarithms, so that far from all data the nearest samples decide."""
        z = distances / self.bandwidth
        if (profile := self.profile) is None:
            return -z * z / 2
        weights = jnp.vectorize(lambda z: checks.one_number("profile", profile(z)))(z)
        weights = weights.astype(jnp.float32)
        return jnp.where(weights == 0, _OUT_OF_REACH - z * z / 2, jnp.log(weights))

    def weights(self, distances: jax.Array) -> jax.Array:
        return jnp.exp(self.log_weights(distances))
