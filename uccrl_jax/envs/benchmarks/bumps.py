"""The bumps, a family of problems that are hard for a learner with n cells.

    s' is uniform,    r(s,1) = (1 − h)·s + h·tent(ns),    r(s,0) = (1 − h)·s + h/4

Here h = n^(-α), and the tent rises from 0 to 1 and falls again in each unit interval.
"""

import jax
import jax.numpy as jnp

from uccrl_jax.core import fields
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.benchmarks.product import Product


class Bumps(Product[jax.Array], kw_only=True):
    """A continuing problem on [0, 1] whose rewards are hard to learn with n cells.

    Action 1 pays a row of n small bumps, and action 0 a quarter of their height. The next state is
    uniform. Rewards are Bernoulli, and runs start at ½.

    Attributes:
        dim: the number of independent copies of the problem, up to 8; 1 by default. Bit i of the
            action drives axis i, and the mean reward is the average over the axes. Static.
        alpha: the Hölder exponent α, in (0, 1]; 1 by default. The bumps have the height n^(-α).
            Static.
        kappa: the smoothness κ that it declares, from 0 to 15; 2 by default. It does not change the
            dynamics. Static.
        n: the number of bumps, from 1 to 4,096; 32 by default. Static.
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
