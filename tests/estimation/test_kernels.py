from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from tests.helpers import reference
from uccrl_jax import kernels

KERNELS = reference("kernel_constants")["kernels"]
FAMILIES = [kernels.legendre, kernels.epanechnikov, kernels.biweight, kernels.gaussian]


@pytest.mark.parametrize("name", KERNELS)
def test_constants_match_reference(name):
    known = KERNELS[name]
    kernel = getattr(kernels, name.split("_")[0])(known["order"])
    u = np.linspace(-1, 1, 41)
    shape = sum(float(Fraction(c)) * u ** (2 * j) for j, c in enumerate(known["coefficients"]))
    shape = shape * stats.norm.pdf(u) if known["m"] is None else shape
    np.testing.assert_allclose(kernel(u), shape, atol=1e-11)

    pairs = [
        (kernel.l1_norm(), known["C0"]),
        (kernel.peak(), known["C2"]),
        (kernel.fourier_norm(), known["C3"] or np.inf),
        (kernel.absolute_moment(2), known["C5"]),
        (kernel.roughness(), known["R"]),
    ]
    for kappa in range(known["order"]):
        taylor = known["bias_taylor"][str(kappa)]
        pairs.append((kernel.absolute_moment(kappa), known["C1"][str(kappa)]))
        pairs.append((kernel.bias(kappa, 1), known["bias_peano_alpha1"][str(kappa)]))
        pairs += [(kernel.bias(kappa, alpha), taylor[str(alpha)]) for alpha in (0.25, 0.5, 0.75)]
    np.testing.assert_allclose(*np.array(pairs).T, rtol=2e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("order", [2, 6, 16])
def test_moments_vanish_up_to_the_order(family, order):
    kernel = family(order)
    u, weights = (part * kernel.support for part in np.polynomial.legendre.leggauss(200))
    moments = [np.sum(weights * u**j * kernel(u)) for j in range(order + 1)]
    scale = [kernel.absolute_moment(j) for j in range(order + 1)]
    np.testing.assert_allclose(np.divide(moments, scale)[1:-1], 0, atol=1e-8)
    assert moments[0] == pytest.approx(1)
    assert abs(moments[-1] / scale[-1]) > 1e-4
    np.testing.assert_allclose(kernel(jnp.float32(u)), kernel(u), atol=1e-4)
    area = integrate.quad(kernel, -kernel.support, 0.3, limit=200)[0]
    assert kernel.cdf(np.float64(0.3)) == pytest.approx(area, abs=1e-6)


@pytest.mark.parametrize("order", [2, 4, 16])
def test_boxes_have_their_order(order):
    kernel, (nodes, weights) = kernels.boxes(order), np.polynomial.legendre.leggauss(9)
    u = (np.arange(2 - order, order - 1)[:, None] + nodes / 2).ravel()  # exact on each piece
    masses = np.resize(weights / 2, len(u)) * kernel(u)
    moments = np.array([masses @ u**j / (abs(masses) @ abs(u) ** j) for j in range(1, order + 1)])
    np.testing.assert_allclose(moments[:-1], 0, atol=1e-8)
    assert abs(moments[-1]) > 1e-4
    assert masses.sum() == pytest.approx(1)
    assert kernel.cdf(np.float64(0.5)) == pytest.approx(masses[u < 0.5].sum())
    np.testing.assert_allclose(kernel(jnp.float32(u)), kernel(u), atol=1e-7)


def test_variation():
    assert kernels.epanechnikov().variation() == pytest.approx(1.5)
    assert kernels.legendre().variation() == pytest.approx(1.0)


def test_order_for_kappa():
    assert [kernels.order_for(kappa) for kappa in range(5)] == [2, 2, 4, 4, 6]


@pytest.mark.parametrize("order", [0, 3, 18, 2.5, "4"])
def test_refuses_bad_orders(order):
    with pytest.raises(ValueError, match="order"):
        kernels.epanechnikov(order)


def test_a_custom_shape_must_return_one_number():
    with pytest.raises(ValueError, match=r"shape must return one number, got float32\[2\]"):
        kernels.custom(lambda u: jnp.stack([u, u]))
