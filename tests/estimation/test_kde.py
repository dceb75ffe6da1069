import re

import jax
import numpy as np
import pytest
from scipy import stats

import uccrl_jax as uj
from tests import numpy_reference as plain
from uccrl_jax import kernels

FAMILIES = [kernels.epanechnikov, kernels.biweight, kernels.gaussian, kernels.legendre]


def centres(bins):
    return (np.arange(bins) + 0.5) / bins


def samples(count, dim):
    return np.random.default_rng(dim).beta(1, 2, (count, dim)).astype(np.float32)


@pytest.mark.parametrize("dim", [1, 2])
def test_gaussian_matches_scipy(dim):
    x = samples(500, dim).astype(float)
    # SciPy scales by the sample covariance, so make that a multiple of the identity.
    x = (
        0.5
        + 0.1 * (x - x.mean(0)) @ np.linalg.inv(np.linalg.cholesky(np.cov(x.T).reshape(dim, dim))).T
    )
    points = np.reshape(np.meshgrid(*[centres(20)] * dim, indexing="ij"), (dim, -1))
    got = uj.kde(x, 0.04, kernel=kernels.gaussian(), bins=20, boundary="none")
    np.testing.assert_allclose(got.ravel(), stats.gaussian_kde(x.T, 0.4)(points), atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("boundary", "bins"), [("wrap", (33,)), ("reflect", (9, 12)), ("none", (9, 12))]
)
def test_matches_the_plain_sum(family, boundary, bins):
    kernel, h, x = family(4), 0.3, samples(200, len(bins))
    factors = []
    for axis, count in zip(x.astype(float).T, bins, strict=True):
        copies = {
            "none": [axis],
            "wrap": [axis + k for k in range(-5, 6)],
            "reflect": [sign * axis + 2 * k for k in range(-3, 4) for sign in (1, -1)],
        }[boundary]
        factors.append(sum(kernel((centres(count)[:, None] - c) / h) for c in copies) / h)
    expected = factors[0].mean(axis=1) if len(bins) == 1 else factors[0] @ factors[1].T / len(x)
    got = uj.kde(x, h, kernel=kernel, bins=bins, boundary=boundary)
    np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("h", [0.1, 0.8])
def test_boundary_kernel_matches_the_moment_equations(h):
    x = samples(200, 1)
    expected = [plain.boundary_kernel(c, x[:, 0].astype(float), h).mean() / h for c in centres(50)]
    got = uj.kde(x, h, kernel=kernels.epanechnikov(4), bins=50, boundary="kernel")
    np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("boundary", ["wrap", "reflect"])
def test_mass_is_kept_at_the_edges(boundary):
    x = [[0, 0], [1, 0.02], [1, 1], [0.5, 1]]
    density = uj.kde(x, 0.2, kernel=kernels.biweight(4), bins=200, boundary=boundary)
    assert density.mean() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("boundary", "order"), [("none", 1.0), ("wrap", 1.0), ("reflect", 2.0), ("kernel", 3.9)]
)
@pytest.mark.slow
def test_order_of_the_bias(boundary, order):
    x = np.log1p(centres(400_000) * np.expm1(2))[:, None] / 2  # quantiles of p ∝ exp(2x)
    truth = 2 * np.exp(2 * centres(256)) / np.expm1(2)
    # Narrow, for the order is a limit; yet wide enough that the bias is above float32's rounding.
    widths, kernel = [0.08, 0.12], kernels.epanechnikov(4)
    errors = [
        abs(np.asarray(uj.kde(x, h, kernel=kernel, bins=256, boundary=boundary)) - truth).mean()
        for h in widths
    ]
    assert np.log(errors[1] / errors[0]) / np.log(1.5) == pytest.approx(order, abs=0.2)


def test_traced_samples_outside_the_box_give_nan():
    densities = jax.vmap(lambda x: uj.kde(x, 0.2))(np.float32([[[0.5], [0.2]], [[0.5], [1.2]]]))
    assert np.isfinite(densities[0]).all()
    assert np.isnan(densities[1]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples": [[0.5], [1.01]]}, r"samples\[1\]"),
        ({"samples": [[np.nan]]}, r"samples\[0\]"),
        ({"samples": [0.5, 0.2]}, r"shape \[N, d\]"),
        ({"samples": np.zeros((0, 1))}, r"shape \[N, d\]"),
        ({"bandwidth": 0}, "bandwidth"),
        ({"bins": (4, 4)}, "bins"),
        ({"bins": 10**8}, "lower bins"),
        ({"boundary": "reflekt"}, "did you mean 'reflect'"),
    ],
)
def test_refuses(change, message):
    with pytest.raises(ValueError, match=message):
        uj.kde(**{"samples": [[0.5]], "bandwidth": 0.1} | change)


@pytest.mark.parametrize("family", ["epanechnikov", "biweight", "legendre", "gaussian"])
@pytest.mark.parametrize("order", [2, 8])
@pytest.mark.slow
def test_a_grid_holds_a_samples_mass_or_is_refused(family, order):
    kernel, refused = getattr(uj.kernels, family)(order), 0
    rng = np.random.default_rng(order)
    for x, h in zip(rng.random(40), np.geomspace(0.001, 0.5, 40), strict=True):
        try:
            bins, density = 64, uj.kde([[x]], h, kernel=kernel)
        except ValueError as error:
            bins, refused = int(re.search(r"Use bins=(\d+)", str(error))[1]), refused + 1
            if refused > 1:
                continue
            density = uj.kde([[x]], h, kernel=kernel, bins=bins)
        assert float(density.mean()) == pytest.approx(1, abs=0.26)
    assert 0 < refused < 40
    assert uj.kde(rng.random((10**4, 1)), 0.002, kernel=kernel).mean() == pytest.approx(1, abs=0.1)
    clustered = 0.51 + 1e-4 * rng.random((200, 1))
    assert float(uj.kde(clustered, "cv", kernel=kernel).mean()) == pytest.approx(1, abs=0.26)
