"""The smooth river, whose myopic trap calls for exploration.

s' = μ_a(s) + σZ,    σ = η·min(x0, 1 − x1)/(κ + 1)
μ_1(s) = (1 − η)·s + η·x1,    μ_0(s) = (1 − η)(1 − (1 − s)^α) + η·x0
r(s,a) = (1 − b)·s^k + b·(1 − s)^α·[a = 0]
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core import checks, fields
from uccrl_jax.core.compiler.batching import on_host
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.benchmarks.product import Product

Moment = TypeVar("Moment", Fraction | int, Scalar)


class SmoothRiver(Product[jax.Array | float], kw_only=True):
    """A continuing problem on [0, 1] with a myopic trap, which needs exploration.

    Action 0 pays a little and drifts to `x0`. Action 1 swims up to `x1`, which pays more. Rewards
    are Bernoulli. The gain is known only while action 1 is optimal everywhere, so other settings
    raise a `ValueError`, or give a gain of NaN if they are traced.

    Attributes:
        dim: the number of independent copies of the problem, up to 8; 1 by default. Bit i of the
            action drives axis i, and the mean reward is the average over the axes. Static.
        alpha: the Hölder exponent α, in (0, 1]; 1 by default. Static.
        kappa: the number κ of derivatives that the noise's density has, from 0 to 15; 2 by default.
            Static.
        eta: the share η of the way to its target that a step moves, in (0, 1]; 0.25 by default.
            Traced.
        x0: the start, and the target of action 0, in (0, 1); 0.25 by default. Traced.
        x1: the target of action 1, in (0, 1); 0.75 by default. Traced.
        b: the weight of action 0's reward, in [0, 1]; 0.1 by default. Traced.
        k: the power of the state in the reward, from 1 to 16; 4 by default. Static.
    """

    eta: Scalar = fields.number(default=0.25, within="(0, 1]")
    x0: Scalar = fields.number(default=0.25, within="(0, 1)")
    x1: Scalar = fields.number(default=0.75, within="(0, 1)")
    b: Scalar = fields.number(default=0.1, within="[0, 1]")
    k: int = fields.integer(default=4, high=16)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not checks.is_traced(self) and math.isnan(on_host(self._solve)[0]):
            raise ValueError(
                f"with eta={self.eta!s}, x0={self.x0!s}, x1={self.x1!s}, b={self.b!s}, k={self.k} "
                f"and alpha={self.alpha}, action 1 is not optimal everywhere, so the river's "
                "gain is unknown: lower b or k, or move x0 and x1 apart"
            )

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.full(self.dim, self.x0, jnp.float32)

    @property
    def _sigma(self) -> jax.Array:
        return self.eta * jnp.minimum(self.x0, 1 - self.x1) / (self.kappa + 1)

    @property
    def _draws(self) -> int:
        return self.kappa + 1

    def _shock(self, *draws: jax.Array) -> jax.Array:
        """σZ, where Z = Y + U_1 + … + U_κ, and Y has density (α + 1)(1 − |y|)^α/2."""
        v, *boxes = (2 * draw - 1 for draw in draws)
        root = jnp.sqrt(jnp.abs(v)) if self.alpha == 1 else jnp.abs(v) ** (1 / (self.alpha + 1))
        return self._sigma * sum(boxes, jnp.sign(v) * (1 - root))

    def _move(self, shock: jax.Array | float, s: jax.Array, a: jax.Array) -> jax.Array:
        pulled = s if self.alpha == 1 else a * s + (1 - a) * (1 - self._power(1 - s))
        target = self.x0 + a * (self.x1 - self.x0)
        return pulled + self.eta * (target - pulled) + shock

    def _cdf(self, x: jax.Array, s: jax.Array, a: jax.Array) -> jax.Array:
        table = (part.astype(np.float32) for part in _noise_cdf(self.alpha, self.kappa))
        return jnp.interp((x - self._move(0.0, s, a)) / self._sigma, *table)

    def _reward(self, s: jax.Array, a: jax.Array) -> jax.Array:
        return (1 - self.b) * s**self.k + self.b * self._power(1 - s) * (1 - a)

    def _constants(self) -> tuple[Scalar, Scalar, Scalar, Scalar]:
        alpha, kappa = self.alpha, self.kappa
        z, below = _noise_cdf(alpha, kappa)
        peak = (
            float(np.max(np.diff(below) / np.diff(z))) if kappa else (alpha + 1) / 2
        ) / self._sigma
        shape = 2 ** (-alpha - kappa) * (alpha + 1) * math.comb(kappa, kappa // 2)
        density = shape / self._sigma ** (kappa + alpha + 1)
        return (1 - self.b) * self.k + self.b, 2 * peak * (1 - self.eta), density, peak

    def _advantage(self, s: jax.Array) -> jax.Array:
        bias, noise, _ = self._bias()
        # E bias(μ + σZ) is a polynomial in μ, whose constant term both actions share.
        degrees = range(self.k, 0, -1)
        ahead = [
            sum(c * math.comb(j, i) * noise[j - i] for j, c in bias.items() if j >= i)
            for i in degrees
        ]

        def value(a: float) -> jax.Array:
            mean = self._move(0.0, s, jnp.float32(a))
            return functools.reduce(lambda total, c: (total + c) * mean, ahead, 0 * mean)

        advantage = value(1) - value(0) - self.b * self._power(1 - s)
        return jnp.where(jnp.isnan(self._solve()[0]), math.nan, jnp.maximum(advantage, 0))

    def _bias(self) -> tuple[dict[int, Scalar], list[Scalar], Callable[[int], Scalar]]:
        """The bias's coefficients by degree, the moments of σZ, and `passed_down`.

        Action 1 maps polynomials to polynomials, so its Poisson equation is triangular.
        """
        degrees = range(self.k + 1)
        noise: list[Scalar] = [self._sigma**j * m for j, m in enumerate(self._noise_moments())]
        drift = _add_moments([(self.eta * self.x1) ** j for j in degrees], noise)
        decay = 1 - self.eta
        bias: dict[int, Scalar] = {}

        def passed_down(i: int) -> Scalar:
            """The coefficient of s^i in E bias(s'), from the higher powers."""
            terms = (c * math.comb(j, i) * drift[j - i] for j, c in bias.items() if j > i)
            return decay**i * sum(terms)

        for i in reversed(degrees[1:]):
            source = 1 - self.b if i == self.k else passed_down(i)
            bias[i] = source / (self.eta * sum(decay**j for j in range(i)))  # 1 − (1 − η)^i
        return bias, noise, passed_down

    @jax.jit
    def _solve(self) -> tuple[jax.Array, jax.Array]:
        degrees, (bias, noise, passed_down) = range(self.k + 1), self._bias()

        def q(s: jax.Array, a: jax.Array) -> jax.Array:
            mean = self._move(0.0, s, a)
            moments = _add_moments([mean**j for j in degrees], noise)
            return self._reward(s, a) + sum(c * moments[j] for j, c in bias.items())

        s = jnp.linspace(0, 1, 4097, dtype=jnp.float32)
        optimal = jnp.all(q(s, jnp.float32(1)) >= q(s, jnp.float32(0)))
        span = sum(bias.values())  # the bias rises from 0 to 1
        return jnp.where(optimal, passed_down(0), math.nan), jnp.where(optimal, span, math.nan)

    def _noise_moments(self) -> list[float]:
        """E Z^j for j up to k."""
        degrees, alpha = range(self.k + 1), Fraction(self.alpha)
        box = [Fraction(1 - j % 2, j + 1) for j in degrees]
        moments = [
            (1 - j % 2) * math.prod(i / (alpha + 1 + i) for i in range(1, j + 1)) for j in degrees
        ]
        for _ in range(self.kappa):
            moments = _add_moments(moments, box)
        return [float(moment) for moment in moments]


@functools.cache
def _noise_cdf(alpha: float, kappa: int) -> tuple[np.ndarray, np.ndarray]:
    """Points z, and the probability that Z ≤ z, by convolution on a fine grid."""
    y = np.linspace(-1, 1, 2**12 + 1)
    masses = np.diff(np.sign(y) * (1 - (1 - abs(y)) ** (alpha + 1))) / 2
    box = np.convolve(np.full(len(masses), 1 / len(masses)), [0.5, 0.5])
    for _ in range(kappa):
        masses = np.convolve(masses, box)
    return np.linspace(-kappa - 1, kappa + 1, len(masses) + 1), np.append(0, masses.cumsum())


def _add_moments(x: Sequence[Moment], y: Sequence[Moment]) -> list[Moment]:
    """The moments of a sum of two independent variables."""
    return [sum(math.comb(j, i) * x[i] * y[j - i] for i in range(j + 1)) for j in range(len(x))]
