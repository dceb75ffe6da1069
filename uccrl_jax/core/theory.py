"""The formulas of the regret analyses."""

import math


def uccrl_cells(steps: int, *, alpha: float = 1.0, dim: int = 1) -> int:
    """Cells per axis for UCCRL: T^(1/(2d+2α)), rounded up.

    >>> uccrl_cells(10**6)
    32
    """
    return _ceil_power(steps, 1 / (2 * dim + 2 * alpha))


def uccrl_kd_cells(steps: int, *, alpha: float = 1.0, kappa: int = 2, dim: int = 1) -> int:
    """Cells per axis for UCCRL-KD, rounded up: Theorem 2 in one dimension, else Theorem 4.

    >>> uccrl_kd_cells(10**6)
    44
    """
    if dim > 1:
        return _ceil_power(steps, 1 / (dim + dim * alpha + 2 * alpha))
    beta = kappa + alpha
    return _ceil_power(steps, beta / (beta + 2 * alpha * beta + 2 * alpha))


def _ceil_power(steps: int, exponent: float) -> int:
    return math.ceil(steps**exponent * (1 - 1e-12))  # an exact power must not round up
