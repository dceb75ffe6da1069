"""The cosine tilt, whose wide, smooth densities are the kernel estimate's best case.

p(x|s,a) = 1 + (2a − 1)·θ·s^α·cos 2πx
r(s,a)   = (1 − b)(1 + cos 2πs)/2 + b·[a = 0]
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.core import fields
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.quadrature import gauss
from uccrl_jax.envs.benchmarks.shapes import cos_turn
from uccrl_jax.envs.benchmarks.tilted import Tilted


class CosineTilt(Tilted, kw_only=True):
    """A continuing problem on [0, 1] with wide, smooth transition densities.

    Action 1 tilts the next state towards the edges, which pay most. Action 0 tilts it towards the
    middle, and pays `b` at once. Rewards are Bernoulli, and runs start at ½.

    Attributes:
        dim: the number of independent copies of the problem, up to 8; 1 by default. Bit i of the
            action drives axis i, and the mean reward is the average over the axes. Static.
        alpha: the Hölder exponent α of the transitions, in (0, 1]; 1 by default. Static.
        kappa: the smoothness κ that it declares, from 0 to 15; 2 by default. It does not change the
            dynamics. Static.
        theta: the strength θ of the tilt, in [0, 1]; 0.9 by default. Traced.
        b: the extra reward of action 0, in [0, 1]; 0.2 by default. Traced.
    """

    b: Scalar = fields.number(default=0.2, within="[0, 1]")

    def _strength(self, s: jax.Array) -> jax.Array:
        return self._power(s)

    def _reward(self, s: jax.Array, a: jax.Array) -> jax.Array:
        return (1 - self.b) / 2 * (1 + cos_turn(s)) + self.b * (1 - a)

    def _constants(self) -> tuple[Scalar, Scalar, Scalar, Scalar]:
        density = self._density_constant
        return (1 - self.b) * math.pi**self.alpha, 2 / math.pi * self.theta, density, 1 + self.theta

    def _advantage(self, s: jax.Array) -> jax.Array:
        return 2 * self._coefficient((1 - self.b) / 4) * self.theta * self._power(s) - self.b

    @jax.jit
    def _solve(self) -> tuple[jax.Array, jax.Array]:
        """The bias is (1 − b)(1 + cos 2πs)/2 + G(s), where G(s) = max(gθs^α, b − gθs^α)."""
        base = (1 - self.b) / 4
        g = self._coefficient(base)
        s = jnp.linspace(0, 1, 2049, dtype=jnp.float32)
        lift = g * self.theta * self._power(s)
        bias = 2 * base * cos_turn(s) + jnp.maximum(lift, self.b - lift)
        return 0.5 + self._integral(g, jnp.ones_like), jnp.ptp(bias)

    def _coefficient(self, base: Scalar) -> jax.Array:
        """The bias's cosine coefficient solves g = base + ∫cos(2πs)·G(s)ds, a contraction."""
        return lax.fori_loop(0, 48, lambda _, g: base + self._integral(g, cos_turn), base)

    def _integral(self, g: jax.Array, factor: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """∫factor·(G − b/2), which is smooth on each side of the switch of action."""
        nodes, weights = _quadrature()

        def up_to(end: jax.Array | float) -> jax.Array:
            s = end * jnp.asarray(nodes)
            advantage = g * self.theta * self._power(s) - self.b / 2
            return end * (weights * factor(s) * advantage).sum()

        ratio = self.b / jnp.maximum(2 * g * self.theta, 1e-30)
        return up_to(1.0) - 2 * up_to(jnp.minimum(ratio, 1) ** (1 / self.alpha))


@functools.cache
def _quadrature() -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = gauss(48)
    return nodes**4, 4 * nodes**3 * weights  # takes the cusp of s^α out
