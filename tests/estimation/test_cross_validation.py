import numpy as np
import pytest

import uccrl_jax as uj


def plain_score(x, h, kernel, boundary):
    """∫p̂² − (2/N)·Σ p̂₋ᵢ(Xᵢ) on the samples themselves."""
    points = (np.arange(200) + 0.5) / 200

    def smear(at, sources):
        copies = (
            [sources + k for k in (-1, 0, 1)]
            if boundary == "wrap"
            else [sources, -sources, 2 - sources]
        )
        return sum(kernel((at[:, None] - c) / h) for c in copies) / h

    pairs = np.prod([smear(axis, axis) for axis in x.T], axis=0)
    overlaps = np.prod([(w := smear(points, axis)).T @ w / 200 for axis in x.T], axis=0)
    return overlaps.mean() - 2 * (pairs.sum() - pairs.trace()) / (len(x) * (len(x) - 1))


@pytest.mark.parametrize(
    ("boundary", "dim", "order"), [("reflect", 1, 2), ("wrap", 1, 4), ("reflect", 2, 2)]
)
def test_minimises_the_plain_score(boundary, dim, order):
    kernel = uj.kernels.biweight(order)
    for seed in range(3):
        x = np.random.default_rng(seed).beta(3, 9, (300, dim))
        h = float(uj.select_bandwidth(x, kernel=kernel, boundary=boundary))
        scores = [plain_score(x, width, kernel, boundary) for width in np.geomspace(0.02, 0.5, 30)]
        assert plain_score(x, h, kernel, boundary) < min(scores) + 2e-3 * abs(min(scores))


def test_finds_the_known_optimum_for_a_normal_density():
    draws = np.random.default_rng(0).normal(0.5, 0.08, (12, 20_000, 1))
    widths = [uj.select_bandwidth(x, kernel=uj.kernels.gaussian()) for x in draws]
    assert np.median(widths) == pytest.approx((4 / 3 / 20_000) ** 0.2 * 0.08, rel=0.15)


def test_kde_takes_cv():
    x = np.random.default_rng(0).beta(3, 9, (300, 1))
    np.testing.assert_array_equal(uj.kde(x, "cv"), uj.kde(x, uj.select_bandwidth(x)))


def test_one_sample_and_equal_samples():
    assert uj.select_bandwidth([[0.3]]) == 0.5
    assert uj.select_bandwidth(np.full((300, 1), 0.3)) == 0.5


@pytest.mark.parametrize("spoil", [lambda x: x.round(2), lambda x: (x + 0.35).clip(0, 1)])
def test_ties_do_not_collapse_the_bandwidth(spoil):
    x = spoil(np.random.default_rng(0).normal(0.5, 0.1, (5000, 1)))
    assert uj.select_bandwidth(x) > 0.02
    assert uj.kde(x, "cv", bins=50).mean() == pytest.approx(1, abs=0.01)
