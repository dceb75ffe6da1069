"""Smoothing kernels of any even order up to 16, and their constants.

The moments 1 to 2r − 1 of a kernel of order 2r vanish. Above order 2 it takes negative values.

Examples:
    >>> kernel = epanechnikov(4)
    >>> float(kernel(0.0)), round(float(kernel.l1_norm()), 6)
    (1.40625, 1.244527)
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.functions import as_pytree, name_of
from uccrl_jax.core.pytree import Pytree, Scalar, namespace, static
from uccrl_jax.core.types import Array

__all__ = ["Kernel", "biweight", "boxes", "custom", "epanechnikov", "gaussian", "legendre"]

Points = TypeVar("Points", bound=Scalar)

MAX_ORDER = 16
_INTERVALS = 2**15


class Kernel(Pytree):
    """An even function K that integrates to 1. Call it on a number or an array for its values.

    The functions of this module make kernels. The constants C0 to C5 are those of the UCCRL-KD
    paper. They come from quadrature, in float64 for a stock kernel and in float32 for a custom one.

    Attributes:
        order: the least power above 0 whose moment need not vanish.
        support: K is taken to be 0 further than this from 0.
    """

    order: int = static()
    support: float = static()

    is_constant: ClassVar[bool] = False
    """Whether it is sure to depend on no traced value, so that its tables can be cached."""

    def __call__(self, u: Points) -> Points | jax.Array:
        raise NotImplementedError

    def envelope(self, u: Points) -> Points | jax.Array:
        """The non-negative weight from which a boundary kernel makes its correction."""
        values = self(u)
        return namespace(values).abs(values)

    def breaks(self) -> list[float]:
        """The ends of the pieces on which the kernel is smooth."""
        return [-self.support, self.support]

    def spacing(self) -> Scalar:
        """The gap at which copies of the kernel add up to nearly a constant: 1/sup |K|.

        It has a floor, so that a fixed number of copies covers the support.
        """
        peak = self.peak()
        return namespace(peak).maximum(1 / peak, self.support / 32)

    def cdf(self, u: Points) -> Points | jax.Array:
        """Return the integral of K up to `u`, which goes from 0 to 1."""
        _, masses = self._quadrature()
        total = namespace(masses).pad(masses.cumsum(), (1, 0))
        table = np.linspace(-self.support, self.support, _INTERVALS + 1), total / total[-1]
        xp = namespace(masses, u)
        return xp.interp(u, *(x if xp is np else xp.asarray(x, jnp.result_type(u)) for x in table))

    def transform(self) -> Callable[[jax.Array], jax.Array]:
        """The Fourier transform ω ↦ ∫K(u)·cos(ωu)du, from a table. It is 0 past the table's end."""
        values = self._samples()[:-1:8]
        xp, padding = namespace(values), 128
        size, step = padding * len(values), math.pi / (padding * self.support)
        centred = xp.roll(xp.pad(values, (0, size - len(values))), -len(values) // 2)
        table = xp.fft.rfft(centred).real[: 1024 * padding] / values.sum()
        table = jnp.asarray(xp.pad(table, (0, 2)), jnp.float32)

        def lookup(omega: jax.Array) -> jax.Array:
            position = jnp.minimum(omega / step, len(table) - 2)
            index = position.astype(jnp.int32)
            share = position - index.astype(jnp.float32)
            return table[index] + share * (table[index + 1] - table[index])

        return lookup

    def l1_norm(self) -> Scalar:
        """Return C0 = ∫|K|."""
        return self.absolute_moment(0)

    def absolute_moment(self, power: float) -> Scalar:
        """Return ∫|u|^power·|K(u)|, which is C1 at the power κ and C5 at the power 2."""
        nodes, masses = self._quadrature()
        return (_abs(nodes) ** power * _abs(masses)).sum()

    def peak(self) -> Scalar:
        """Return C2 = sup |K|."""
        return _abs(self._samples()).max()

    def fourier_norm(self) -> Scalar:
        """Return C3, the L1 norm of K's Fourier transform, which is infinite if K jumps."""
        values = self._samples()[::2]
        xp = namespace(values)
        padding, periods = 256, 256
        spectrum = abs(xp.fft.rfft(values, padding * (len(values) - 1)))
        terms = spectrum * (4 * math.pi / (padding * (len(values) - 1)))
        near, far = (terms[: k * periods * padding].sum() - terms[0] / 2 for k in (1, 2))
        # A kink leaves a tail that falls as 1/x, which the extrapolation removes.
        return xp.where(abs(values[0]) > 1e-6, math.inf, 2 * far - near)

    def roughness(self) -> Scalar:
        """Return ∫K²."""
        nodes, masses = self._quadrature()
        return (masses * self(nodes)).sum()

    def variation(self) -> Scalar:
        """Return the total variation ∫|K′|, including any jumps at the ends."""
        values = self._samples()
        return _abs(values[1:] - values[:-1]).sum() + 2 * abs(values[0])

    def bias(self, kappa: int, alpha: float) -> Scalar:
        """Return B, such that smoothing with bandwidth h moves a density by at most B·L_κ·h^(κ+α).

        Args:
            kappa: κ, the number of the density's derivatives. It must be below the order.
            alpha: α, the Hölder exponent of its κ-th derivative, whose constant is L_κ.
        """
        if alpha < 1:
            return self.absolute_moment(kappa + alpha) * taylor_factor(kappa, alpha)
        # At α = 1 the Peano kernel, K integrated κ + 1 times, gives the sharp constant.
        _, masses = self._quadrature()
        step = 2 * self.support / _INTERVALS
        values = masses[: _INTERVALS // 2] / step
        for _ in range(kappa + 1):
            values = (values.cumsum() - values / 2) * step
        return 2 * _abs(values).sum() * step

    def _samples(self) -> Array:
        return self(np.linspace(-self.support, self.support, _INTERVALS + 1))

    def _quadrature(self) -> tuple[Array, Array]:
        """Midpoints, and the kernel's mass around each."""
        values = self(self._nodes())
        nodes = namespace(values).asarray(self._nodes(), values.dtype)
        return nodes, values * (2 * self.support / _INTERVALS)

    def _nodes(self) -> np.ndarray:
        return ((np.arange(_INTERVALS) + 0.5) * 2 / _INTERVALS - 1) * self.support


class _Custom(Kernel):
    shape: Callable[[jax.Array], ArrayLike]
    validity: Scalar | None = None  # of a traced shape, which cannot be refused: 1, or NaN

    def __repr__(self) -> str:
        return f"custom({name_of(self.shape)}, order={self.order}, support={self.support})"

    def __call__(self, u: Points) -> Points | jax.Array:
        def shape(u: jax.Array) -> jax.Array:
            return checks.one_number("shape", self.shape(u))

        def cut(u: Scalar) -> jax.Array:
            u = jnp.asarray(u, jnp.float32)
            values = jnp.vectorize(shape)(jnp.clip(u, -self.support, self.support))
            return jnp.where(jnp.abs(u) <= self.support, values.astype(jnp.float32), 0)

        values = cut(u) / (cut(self._nodes()).mean() * (2 * self.support))
        return values if self.validity is None else values * self.validity


class _Stock(Kernel):
    """An envelope times the even polynomial that gives it its order."""

    is_constant = True

    name: str = static()
    edge: int | None = static()  # s in the envelope (1 − u²)^s; None for the Gaussian

    def __repr__(self) -> str:
        return f"{self.name}({self.order})"

    def envelope(self, u: Points) -> Points | jax.Array:
        xp = namespace(u)
        x: Scalar = u
        if self.edge is None:
            return xp.exp(-x * x / 2) / math.sqrt(2 * math.pi)
        return xp.where(xp.abs(x) <= 1, (1 - x * x) ** self.edge, 0)

    def __call__(self, u: Points) -> Points | jax.Array:
        """Σ_j p_j(0)·p_j(u) over the envelope's orthonormal polynomials, times the envelope.

        The three-term recurrence is stable in float32, where powers of u would cancel.
        """
        inside = namespace(u).clip(u, -self.support, self.support)
        before, current, at_zero, total, last = 0.0, 1.0, 1.0, 1.0, 0.0
        for j in range(1, self.order - 1):
            step = math.sqrt(self._recurrence(j))
            before, current = current, (inside * current - last * before) / step
            if j % 2 == 0:
                at_zero *= -last / step
                total = total + at_zero * current
            last = step
        return self.envelope(u) * total / self._envelope_mass()  # type: ignore[return-value]

    def _recurrence(self, j: int) -> float:
        """The squared coefficient of the Hermite or Gegenbauer recurrence."""
        if self.edge is None:
            return j
        return j * (j + 2 * self.edge) / ((2 * j + 2 * self.edge) ** 2 - 1)

    def _envelope_mass(self) -> float:
        factors = (Fraction(2 * k, 2 * k + 1) for k in range(1, (self.edge or 0) + 1))
        return 1.0 if self.edge is None else 2 * float(math.prod(factors))


class _Boxes(Kernel):
    """Boxes of width 1 at the even numbers, with the heights that give it its order."""

    is_constant = True

    def __repr__(self) -> str:
        return f"boxes({self.order})"

    def breaks(self) -> list[float]:
        return np.arange(-self.support, self.support + 1).tolist()

    def spacing(self) -> Scalar:
        return 1.0

    def envelope(self, u: Points) -> Points | jax.Array:
        return namespace(u).maximum(1 - (u / self.support) ** 2, 0)

    def __call__(self, u: Points) -> Points | jax.Array:
        xp = namespace(u)
        inside = (h * xp.where(xp.abs(u - c) <= 0.5, xp.ones_like(u), 0) for c, h in self._boxes())
        return functools.reduce(xp.add, inside)

    def cdf(self, u: Points) -> Points | jax.Array:
        xp = namespace(u)
        return functools.reduce(xp.add, (h * xp.clip(u - c + 0.5, 0, 1) for c, h in self._boxes()))

    def fourier_norm(self) -> Scalar:
        return math.inf

    def _boxes(self) -> list[tuple[float, float]]:
        """Centres and heights. The odd moments vanish by symmetry."""
        centres = np.arange(2.0 - self.order, self.order, 2)
        powers = np.arange(1, self.order)[:, None]
        moments = (centres + 0.5) ** powers - (centres - 0.5) ** powers
        heights = np.linalg.solve(moments, np.eye(len(centres))[0])
        return list(zip(centres.tolist(), heights.tolist(), strict=True))


def boxes(order: int = 2) -> Kernel:
    """Return a box on `[-½, ½]`, with low boxes of the same width around ±2, ±4, … for its order.

    It has the smallest confidence radius of these kernels, since its copies add up to a constant
    and it is barely negative: ∫|K| is 25/24 at order 4.

    Args:
        order: an even number from 2 to 16.
    """
    return _Boxes(_even(order), order - 1.5)


def epanechnikov(order: int = 2) -> Kernel:
    """Return Epanechnikov's kernel: (1 − u²) times a polynomial, on `[-1, 1]`.

    Args:
        order: an even number from 2 to 16.
    """
    return _Stock(_even(order), 1.0, "epanechnikov", 1)


def biweight(order: int = 2) -> Kernel:
    """Return the biweight kernel: (1 − u²)² times a polynomial, on `[-1, 1]`.

    Args:
        order: an even number from 2 to 16.
    """
    return _Stock(_even(order), 1.0, "biweight", 2)


def legendre(order: int = 2) -> Kernel:
    """Return a polynomial kernel on `[-1, 1]`, which jumps at the ends. At order 2 it is a box.

    Args:
        order: an even number from 2 to 16.
    """
    return _Stock(_even(order), 1.0, "legendre", 0)


def gaussian(order: int = 2) -> Kernel:
    """Return the standard normal density times a polynomial. Its bandwidth is the deviation.

    Args:
        order: an even number from 2 to 16.
    """
    return _Stock(_even(order), 12.0, "gaussian", None)


def custom(
    shape: Callable[[jax.Array], ArrayLike], *, order: int = 2, support: float = 1.0
) -> Kernel:
    """Return a kernel of your own shape, scaled to integrate to 1.

    A shape that breaks a rule below raises a ValueError, or gives NaN if it is traced.

    Args:
        shape: an even function of one number, written in JAX. The arguments of a
            `jax.tree_util.Partial` are traced, so they can be vmapped.
        order: an even number from 2 to 16. The moments 1 to `order - 1` of the shape must vanish.
        support: the kernel is 0 further than this from 0. It may be at most 16.
    """
    support = checks.constant("support", support, "(0, 16]")
    kernel = _Custom(_even(order), support, as_pytree("shape", shape))
    with jax.ensure_compile_time_eval(), modes.without_debugging():
        nodes, masses = kernel._quadrature()
    if not checks.is_traced(masses):
        nodes, masses = np.asarray(nodes, np.float64), np.asarray(masses, np.float64)
    size = _abs(masses)
    valid = checks.require(
        size < math.inf, lambda *_: "shape must be finite, with an integral that is not 0"
    )
    valid &= checks.require(
        _abs(masses - masses[::-1]) <= 1e-3 * size.max(),
        lambda *_: "shape must be even: shape(-u) = shape(u)",
    )
    powers = range(2, kernel.order, 2)
    vanishes = [abs((masses * nodes**k).sum()) <= 1e-3 * (size * nodes**k).sum() for k in powers]
    valid &= checks.require(
        namespace(masses).array(vanishes, bool),
        lambda i: f"shape has order {powers[i]}, not {order}: moment {powers[i]} is not 0",
    )
    if checks.is_traced(valid):
        return kernel._replace(validity=checks.nan_unless(valid, jnp.float32(1)))
    return kernel


def order_for(kappa: int) -> int:
    """The least even order whose moments 1 to κ vanish."""
    return 2 * (kappa // 2) + 2


def taylor_factor(kappa: int, alpha: float) -> float:
    """A C^(κ,α) function is within this times L_κ·|x|^β of its Taylor polynomial."""
    return math.gamma(1 + alpha) / math.gamma(1 + kappa + alpha)


def _abs(x: Array) -> Array:
    """`abs`, through which mypy loses a union."""
    return namespace(x).abs(x)


def _even(order: int) -> int:
    order = checks.integer("order", order, 2, MAX_ORDER)
    if order % 2:
        raise ValueError(f"order must be even, got {order}")
    return order
