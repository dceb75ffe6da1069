"""The ripples, whose transitions are the hard part, so that smoothing them pays.

    p(x|s,a) = 1 + (2a − 1)·θ·wave(ns)·cos 2πx,    r(s) = (1 + cos 2πs)/2

The wave is a row of tents of width 1, which point up and down in turn.
"""

import math

import jax
import jax.numpy as jnp

from uccrl_jax.core import fields
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.benchmarks.shapes import cos_turn
from uccrl_jax.envs.benchmarks.tilted import Tilted


class Ripples(Tilted, kw_only=True):
    """A continuing problem on [0, 1] in which the better action changes every 1/n.

    The actions tilt the next state as in `CosineTilt`, but both pay the same. So a learner needs n
    cells, and must learn each one's transitions. Rewards are Bernoulli, and runs start at ½.

    Attributes:
        dim: the number of independent copies of the problem, up to 8; 1 by default. Bit i of the
            action drives axis i, and the mean reward is the average over the axes. Static.
        alpha: the Hölder exponent α that it declares, in (0, 1]; 1 by default. It does not change
            the dynamics. Static.
        kappa: likewise the smoothness κ that it declares, from 0 to 15; 2 by default. Static.
        theta: the strength θ of the tilt, in [0, 1]; 0.5 by default. Traced.
        n: the number of ripples, from 2 to 4,096; 32 by default. Static.
    """

    theta: Scalar = fields.number(default=0.5, within="[0, 1]")
    n: int = fields.integer(default=32, low=2, high=4096)

    def _strength(self, s: jax.Array) -> jax.Array:
        x = self.n / 2 * s - 0.25
        return 1 - 4 * jnp.abs(x - jnp.rint(x))

    def _reward(self, s: jax.Array, a: jax.Array) -> jax.Array:
        return (1 + cos_turn(s)) / 2

    def _advantage(self, s: jax.Array) -> jax.Array:
        return self._strength(s) * self.theta / 2

    def _constants(self) -> tuple[Scalar, Scalar, Scalar, Scalar]:
        transition = 4 / math.pi * self.theta * self.n**self.alpha
        return math.pi**self.alpha, transition, self._density_constant, 1 + self.theta

    def _solve(self) -> tuple[jax.Array, jax.Array]:
        """The bias is r + θ·|wave|/4, since |wave| has no part in cos 2πs."""
        s = jnp.linspace(0, 1, 2 * self.n * math.ceil(1024 / self.n) + 1, dtype=jnp.float32)
        bias = cos_turn(s) / 2 + self.theta / 4 * jnp.abs(self._strength(s))
        return jnp.asarray(0.5 + self.theta / 8), jnp.ptp(bias)
