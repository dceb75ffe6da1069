"""Local linear regression, from sums over the samples of each cell."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from uccrl_jax.core.linear import solve_each


class Sums(NamedTuple):
    """Weighted sums over samples with inputs u [n] and outputs y [m]. Any axes may come first."""

    weight: jax.Array
    u: jax.Array  # [n]
    y: jax.Array  # [m]
    uu: jax.Array  # [n, n]
    uy: jax.Array  # [n, m]
    yy: jax.Array  # [m], the squares

    @classmethod
    def of(cls, u: jax.Array, y: jax.Array) -> "Sums":
        """The terms of one sample."""
        return cls(jnp.float32(1), u, y, jnp.outer(u, u), jnp.outer(u, y), y**2)

    def pooled(self, weights: jax.Array, shifts: jax.Array) -> "Sums":
        """The weighted total of K cells' sums, once each one's inputs are shifted by [K, n]."""

        def total(x: jax.Array) -> jax.Array:
            return jnp.tensordot(weights, x, 1, precision="highest")

        def shifted(x: jax.Array) -> jax.Array:
            return jnp.matmul((weights[:, None] * shifts).T, x, precision="highest")

        moved = self.u + self.weight[:, None] * shifts
        return Sums(
            weight=total(self.weight),
            u=total(moved),
            y=total(self.y),
            uu=total(self.uu) + shifted(self.u).T + shifted(moved),
            uy=total(self.uy) + shifted(self.y),
            yy=total(self.yy),
        )


class Fit(NamedTuple):
    """A linear model of the outputs."""

    mean_u: jax.Array  # [n]
    mean_y: jax.Array  # [m]
    slope: jax.Array  # [n, m]
    covariance: jax.Array  # [n, n], of the inputs
    variance: jax.Array  # [m], of the outputs
    residual: jax.Array  # [m], the part of it that the model leaves

    def at(self, u: jax.Array) -> jax.Array:
        return self.mean_y + ((u - self.mean_u)[:, None] * self.slope).sum(0)


def fit(sums: Sums, ridge: jax.Array, prior: jax.Array) -> Fit:
    """Least squares, with a penalty `ridge` [n] on the slope's distance from `prior` [n, m]."""
    weight = sums.weight + 1e-20
    mean_u, mean_y = sums.u / weight, sums.y / weight
    covariance = sums.uu / weight - jnp.outer(mean_u, mean_u)
    cross = sums.uy / weight - jnp.outer(mean_u, mean_y)
    variance = jnp.maximum(sums.yy / weight - mean_y**2, 0)
    system = weight * covariance + jnp.diag(ridge), weight * cross + ridge[:, None] * prior
    slope = solve_each(*(x[..., None] for x in system))[..., 0]
    explained = (slope * (2 * cross - (covariance[..., None] * slope[None]).sum(1))).sum(0)
    return Fit(mean_u, mean_y, slope, covariance, variance, jnp.maximum(variance - explained, 0))
