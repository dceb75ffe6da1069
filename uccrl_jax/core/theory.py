"""The formulas of the papers' regret analyses: exponents, numbers of cells and bounds.

Regret grows as T to the power of an exponent, up to logarithms. The papers leave the constant
factors of their bounds open. Here they are 1, so a bound shows a shape and guarantees nothing.
States and rewards are scaled to [0, 1], as they are in `env.spec.smoothness` and `env.spec.span`.
"""

import math
from typing import NamedTuple, Protocol

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.smoothness import Smoothness

__all__ = [
    "kernel_ucbvi_bound",
    "kernel_ucbvi_exponent",
    "uccrl_bound",
    "uccrl_cells",
    "uccrl_exponent",
    "uccrl_kd_bound",
    "uccrl_kd_cells",
    "uccrl_kd_exponent",
]


class KernelConstants(Protocol):
    """The part of a `kernels.Kernel` that the bounds use."""

    def l1_norm(self) -> Scalar: ...
    def absolute_moment(self, power: float) -> Scalar: ...
    def peak(self) -> Scalar: ...
    def fourier_norm(self) -> Scalar: ...


def uccrl_exponent(*, alpha: float = 1.0, dim: int = 1) -> float:
    """Return the exponent of T in UCCRL's regret bound, (2d + α)/(2d + 2α).

    Args:
        alpha: α, the Hölder exponent of the rewards and the transitions, in (0, 1].
        dim: d, the number of axes of a state.

    Examples:
        >>> uccrl_exponent()
        0.75
    """
    return 1 - alpha * _uccrl_rate(alpha, dim)


def uccrl_kd_exponent(
    *, alpha: float = 1.0, kappa: int = 2, dim: int = 1, as_printed: bool = False
) -> float:
    """Return the exponent of T in UCCRL-KD's regret bound.

    In one dimension it is (β + αβ + 2α)/(β + 2αβ + 2α) with β = κ + α, from the paper's Theorem 2.
    In more it is (d + dα + α)/(d + dα + 2α), from a corrected Theorem 4.

    Args:
        alpha: α, the Hölder exponent of the rewards and the transitions, in (0, 1].
        kappa: κ, the number of derivatives of the next state's density.
        dim: d, the number of axes of a state.
        as_printed: whether to use Theorem 4 as the paper prints it, which confuses the number of
            cells in all with the number along an axis.

    Examples:
        >>> round(uccrl_kd_exponent(), 4), uccrl_kd_exponent(dim=2) == uccrl_exponent(dim=2)
        (0.7273, True)
    """
    rate = _uccrl_kd_rate(alpha, kappa, dim)
    if as_printed and dim > 1:
        rate = 1 / (1 + dim * alpha + 2 * alpha)
    return 1 - alpha * rate


def kernel_ucbvi_exponent(*, dim: float = 1) -> float:
    """Return the exponent of the number of episodes in Kernel-UCBVI's regret bound, 2d/(2d + 1).

    Args:
        dim: d, the covering dimension of the states and actions.
    """
    dim = checks.constant("dim", dim, "(0, inf)")
    return 2 * dim / (2 * dim + 1)


def uccrl_cells(steps: float, *, alpha: float = 1.0, dim: int = 1) -> int:
    """Return UCCRL's number of cells along each axis: T^(1/(2d+2α)), rounded up.

    Args:
        steps: T, the length of the run.
        alpha: α, the Hölder exponent of the rewards and the transitions, in (0, 1].
        dim: d, the number of axes of a state.

    Examples:
        >>> uccrl_cells(10**6)
        32
    """
    return _ceil_power(steps, _uccrl_rate(alpha, dim))


def uccrl_kd_cells(steps: float, *, alpha: float = 1.0, kappa: int = 2, dim: int = 1) -> int:
    """Return the number of cells along each axis in UCCRL-KD's theorems, rounded up.

    It is T^(β/(β+2αβ+2α)) with β = κ + α in one dimension, and T^(1/(d+dα+2α)) in more.

    Args:
        steps: T, the length of the run.
        alpha: α, the Hölder exponent of the rewards and the transitions, in (0, 1].
        kappa: κ, the number of derivatives of the next state's density.
        dim: d, the number of axes of a state.

    Examples:
        >>> uccrl_kd_cells(10**6)
        44
    """
    return _ceil_power(steps, _uccrl_kd_rate(alpha, kappa, dim))


def uccrl_bound(
    steps: float,
    smoothness: Smoothness,
    *,
    num_actions: int,
    span: float,
    delta: float = 0.05,
    dim: int = 1,
    cells: int | None = None,
) -> float:
    """Return UCCRL's regret bound, H·n·√(A·T·log(T/δ)) + H·L·m^(-α)·T, with n = m^d cells in all.

    Args:
        steps: T, the length of the run.
        smoothness: the problem's constants. L is the greater of `reward` and `transition`.
        num_actions: A, the number of actions.
        span: H, a bound on the span of the optimal bias.
        delta: δ, the probability with which the bound may fail.
        dim: d, the number of axes of a state.
        cells: m, the number of cells along each axis. By default it is `uccrl_cells`.
    """
    m = _checked(steps, num_actions, span, delta, cells)
    m = m or uccrl_cells(steps, alpha=smoothness.alpha, dim=dim)
    sampling = m**dim * math.sqrt(num_actions * steps * math.log(steps / delta))
    constant = float(max(smoothness.reward, smoothness.transition))
    return float(span) * (sampling + constant * m**-smoothness.alpha * steps)


def uccrl_kd_bound(
    steps: float,
    smoothness: Smoothness,
    *,
    kernel: KernelConstants,
    num_actions: int,
    span: float,
    delta: float = 0.05,
    dim: int = 1,
    cells: int | None = None,
) -> float:
    """Return UCCRL-KD's regret bound, from the paper's eq. (10) or Theorem 4.

    With n = m^d cells in all, it is

        C′·H·√(14A·log(2nAT/δ))·n^γ·T^(1−γ) + C0·H·L·m^(-α)·T

    where C′ and C0 come from the kernel, and γ is β/(2β + 2) in one dimension and 1/(d + 2) in
    more.

    Args:
        steps: T, the length of the run.
        smoothness: the problem's constants. L is the greatest of `reward`, `transition` and
            `density`.
        kernel: a kernel from `kernels`. The bound is infinite for one that jumps.
        num_actions: A, the number of actions.
        span: H, a bound on the span of the optimal bias.
        delta: δ, the probability with which the bound may fail.
        dim: d, the number of axes of a state.
        cells: m, the number of cells along each axis. By default it is `uccrl_kd_cells`.
    """
    m = _checked(steps, num_actions, span, delta, cells)
    m = m or uccrl_kd_cells(steps, alpha=smoothness.alpha, kappa=smoothness.kappa, dim=dim)
    n, terms = m**dim, published_terms(kernel, smoothness, dim)
    constant = float(max(smoothness.reward, smoothness.transition, smoothness.density))
    log = math.log(2 * n * num_actions * steps / delta)
    sampling = (terms.bias * constant + terms.spread) * math.sqrt(14 * num_actions * log)
    sampling *= n**terms.rate * steps ** (1 - terms.rate)
    return float(span) * float(sampling + terms.l1_norm * constant * m**-smoothness.alpha * steps)


def kernel_ucbvi_bound(episodes: float, *, horizon: int, dim: float = 1) -> float:
    """Return Kernel-UCBVI's regret bound, H³·K^(2d/(2d+1)).

    Args:
        episodes: K, the number of episodes.
        horizon: H, the number of steps in each.
        dim: d, the covering dimension of the states and actions.
    """
    episodes = checks.constant("episodes", episodes, "[1, inf)")
    return checks.integer("horizon", horizon) ** 3 * episodes ** kernel_ucbvi_exponent(dim=dim)


class PublishedTerms(NamedTuple):
    """UCCRL-KD's radius is l1_norm·L·n^(-α) + (bias·L + spread)·N^(-rate)·√(14·log(2nAt/δ))."""

    l1_norm: Scalar
    bias: Scalar
    spread: Scalar
    rate: float


def published_terms(kernel: KernelConstants, smoothness: Smoothness, dim: int) -> PublishedTerms:
    """From eq. (24) in one dimension, and from Theorem 3 in more."""
    if dim == 1:
        bias = kernel.absolute_moment(smoothness.kappa)
        rate = smoothness.beta / (2 * smoothness.beta + 2)
    else:
        bias, rate = dim * kernel.absolute_moment(2) / 2, 1 / (dim + 2)
    spread = kernel.peak() ** dim + (kernel.fourier_norm() / (2 * math.pi)) ** dim
    return PublishedTerms(kernel.l1_norm() ** dim, bias, spread, rate)


def _uccrl_rate(alpha: float, dim: int) -> float:
    """The power of T in the cells per axis."""
    return 1 / (2 * checks.integer("dim", dim) + 2 * checks.constant("alpha", alpha, "(0, 1]"))


def _uccrl_kd_rate(alpha: float, kappa: int, dim: int) -> float:
    alpha = checks.constant("alpha", alpha, "(0, 1]")
    beta = checks.integer("kappa", kappa, 0) + alpha
    if checks.integer("dim", dim) > 1:
        return 1 / (dim + dim * alpha + 2 * alpha)
    return beta / (beta + 2 * alpha * beta + 2 * alpha)


def _ceil_power(steps: float, exponent: float) -> int:
    steps = checks.constant("steps", steps, "[1, inf)")
    return math.ceil(steps**exponent * (1 - 1e-12))  # an exact power must not round up


def _checked(steps: float, num_actions: int, span: float, delta: float, cells: int | None) -> int:
    """Refuse bad arguments to a bound. Returns `cells`, or 0 if that is unset."""
    checks.constant("steps", steps, "[1, inf)")
    checks.integer("num_actions", num_actions)
    checks.constant("span", span, "[0, inf)")
    checks.constant("delta", delta, "(0, 1)")
    return 0 if cells is None else checks.integer("cells", cells)
