import math

import numpy as np
import pytest

import uccrl_jax as uj
from uccrl_jax import theory

SMOOTH = uj.Smoothness(1, 2, 1.0, 2.0, 3.0)
PROBLEM = {"num_actions": 2, "span": 1.5}


def test_exponents_that_the_papers_state():
    assert theory.uccrl_exponent() == 3 / 4
    assert theory.uccrl_exponent(alpha=0.5, dim=2) == pytest.approx(4.5 / 5)
    assert theory.uccrl_kd_exponent() == pytest.approx(8 / 11)
    assert theory.uccrl_kd_exponent(kappa=10**6) == pytest.approx(2 / 3)
    assert theory.uccrl_kd_exponent(kappa=1) == pytest.approx(3 / 4)
    assert theory.uccrl_kd_exponent(alpha=0.5, dim=2) == pytest.approx(3.5 / 4)
    assert theory.uccrl_kd_exponent(alpha=0.5, dim=2, as_printed=True) == pytest.approx(2.5 / 3)
    assert theory.kernel_ucbvi_exponent(dim=2) == 4 / 5


def test_cells():
    assert [theory.uccrl_cells(t) for t in (1, 10**4, 10**4 + 1)] == [1, 10, 11]
    assert theory.uccrl_kd_cells(10**8) == 152
    assert theory.uccrl_kd_cells(10**6, dim=2) == theory.uccrl_cells(10**6, dim=2) == 10


def test_equation_10_by_hand():
    c1_prime = 0.171775016 * 3 + 1.40625 + 10.738991 / (2 * math.pi)
    sampling = c1_prime * math.sqrt(28 * math.log(2 * 16 * 2 * 1e6 / 0.05)) * 16**0.375 * 1e6**0.625
    got = theory.uccrl_kd_bound(1e6, SMOOTH, kernel=uj.kernels.epanechnikov(4), cells=16, **PROBLEM)
    assert got == pytest.approx(1.5 * (sampling + 1.24452687 * 3 * 1e6 / 16), rel=1e-5)


@pytest.mark.parametrize("dim", [1, 3])
@pytest.mark.parametrize("alpha", [1, 0.5])
def test_bounds_grow_at_their_exponents(alpha, dim):
    smooth, kernel = uj.Smoothness(alpha, 2, 1, 1, 1), uj.kernels.epanechnikov(4)

    def slope(bound, **extra):
        values = [bound(t, smooth, dim=dim, **PROBLEM, **extra) for t in (1e30, 1e36)]
        return np.log(values[1] / values[0]) / np.log(1e6)

    excess = slope(theory.uccrl_bound) - theory.uccrl_exponent(alpha=alpha, dim=dim)
    assert 0 < excess < 0.007  # what the logarithm adds
    excess = slope(theory.uccrl_kd_bound, kernel=kernel) - theory.uccrl_kd_exponent(
        alpha=alpha, dim=dim
    )
    assert 0 < excess < 0.007


def test_kernel_ucbvi_bound():
    assert theory.kernel_ucbvi_bound(1000, horizon=2) == pytest.approx(800)


def test_refuses():
    with pytest.raises(ValueError, match="alpha"):
        theory.uccrl_exponent(alpha=2)
    with pytest.raises(ValueError, match="delta"):
        theory.uccrl_bound(100, SMOOTH, delta=1, **PROBLEM)
