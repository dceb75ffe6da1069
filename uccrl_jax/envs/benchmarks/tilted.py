"""The dynamics that the tilt and the ripples share."""

import math
from typing import TypeAlias

import jax
import jax.numpy as jnp

from uccrl_jax.core import fields
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.benchmarks.product import Product
from uccrl_jax.envs.benchmarks.shapes import cos_turn

_Shock: TypeAlias = tuple[jax.Array, Scalar, jax.Array]


class Tilted(Product[_Shock], kw_only=True):
    """The next state has the density 1 + (2a − 1)·θ·f(s)·cos 2πx. Runs start at ½."""

    theta: Scalar = fields.number(default=0.9, within="[0, 1]")

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.full(self.dim, 0.5, jnp.float32)

    def _strength(self, s: jax.Array) -> jax.Array:
        """f(s), within [−1, 1]."""
        raise NotImplementedError

    @property
    def _draws(self) -> int:
        return 2

    def _shock(self, *draws: jax.Array) -> _Shock:
        x, u = draws
        return x, self.theta * cos_turn(x), u - 0.5

    def _move(self, shock: _Shock, s: jax.Array, a: jax.Array) -> jax.Array:
        # Keep x with probability p(x)/2. Half a turn away the density is 2 − p(x).
        x, tilt, threshold = shock
        keep = threshold < tilt * self._strength(s) * (a - 0.5)
        return jnp.where(keep, x, jnp.where(x < 0.5, x + 0.5, x - 0.5))

    def _cdf(self, x: jax.Array, s: jax.Array, a: jax.Array) -> jax.Array:
        height = (2 * a - 1) * self.theta * self._strength(s)
        return x + height * jnp.sin(2 * math.pi * x) / (2 * math.pi)

    @property
    def _density_constant(self) -> Scalar:
        """L_κ."""
        return 2 ** (1 - self.alpha) * (2 * math.pi) ** (self.kappa + self.alpha) * self.theta
