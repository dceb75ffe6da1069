"""A family of problems that are hard for a learner with n cells."""

import jax
import jax.numpy as jnp

from uccrl_jax.core import fields
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.benchmarks.product import Product


class Bumps(Product[jax.Array], kw_only=True):
    """Action 1 pays a row of bumps, each of width 1/n and height h = n^(-α).

        s' is uniform,    r(s,1) = (1 − h)·s + h·tent(ns),    r(s,0) = (1 − h)·s + h/4

    The tent rises from 0 to 1 and falls again in each unit interval. With n cells a learner must
    find a gap of h/4 in every one, and still loses h/32 a step. Yet L_r stays under 3 as n grows.

    >>> float(Bumps(n=8).optimal_gain) == 0.5 + 1 / 8 / 32
    True
    """

    n: int = fields.integer(default=32, high=4096)

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.full(self.dim, 0.5, jnp.float32)

    @property
    def _height(self) -> float:
        return self.n**-self.alpha

    @property
    def _draws(self) -> int:
        return 1

    def _shock(self, *draws: jax.Array) -> jax.Array:
        return draws[0]

    def _move(self, shock: jax.Array, s: jax.Array, a: jax.Array) -> jax.Array:
        return shock

    def _cdf(self, x: jax.Array, s: jax.Array, a: jax.Array) -> jax.Array:
        return x

    def _reward(self, s: jax.Array, a: jax.Array) -> jax.Array:
        tent = self._tent(s)
        return (1 - self._height) * s + self._height * (a * tent + (1 - a) / 4)

    def _advantage(self, s: jax.Array) -> jax.Array:
        return self._height * (self._tent(s) - 0.25)

    def _tent(self, s: jax.Array) -> jax.Array:
        return 2 * jnp.abs(self.n * s - jnp.rint(self.n * s))

    def _constants(self) -> tuple[Scalar, Scalar, Scalar, Scalar]:
        return 1 - self._height + 2**self.alpha, 0.0, 0.0, 1.0

    def _solve(self) -> tuple[jax.Array, jax.Array]:
        """The bias is the best reward, which is greatest at the last bump's top or at s = 1."""
        h = self._height
        return jnp.float32(0.5 + h / 32), jnp.float32(
            1 - h + max(0.75 * h - (1 - h) / 2 / self.n, 0)
        )
