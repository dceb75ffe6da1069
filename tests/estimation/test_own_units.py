"""`kde`, `select_bandwidth` and `BinnedKDE` in the samples' own units."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import uccrl_jax as uj

GAUSSIAN = uj.kernels.gaussian()
OPEN = {"kernel": GAUSSIAN, "low": -np.inf, "high": np.inf}
LOW, HIGH = np.array([1e4, -3e-4]), np.array([1e4 + 2, 5e-4])


def scipy_error(dim, centre, spread, seed=0):
    """The greatest error, divided by the density's peak."""
    rng = np.random.default_rng(seed)
    x, weights = rng.gamma(2, size=(400, dim)), rng.exponential(size=400)
    # SciPy scales by the weighted covariance, so make that diagonal.
    root = np.linalg.cholesky(np.cov(x.T, aweights=weights).reshape(dim, dim))
    x = centre + spread * np.array([1, 0.03])[:dim] * ((x - x.mean(0)) @ np.linalg.inv(root).T)
    theirs, at = stats.gaussian_kde(x.T, weights=weights), (x[:50] + x[50:100]) / 2
    got = uj.kde(x, np.sqrt(theirs.covariance.diagonal()), at=at, weights=weights, **OPEN)
    return abs(np.asarray(got) - theirs(at.T)).max() / theirs(at.T).max()


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize(
    ("centre", "spread"), [(1e4, 1e3), (1e4, 0.01), (1e-4, 1e-5), (1e-4, 1e-9)]
)
def test_matches_scipy_with_weights(dim, centre, spread):
    assert scipy_error(dim, centre, spread) < 3e-6


def in_box(count):
    return LOW + (HIGH - LOW) * np.random.default_rng(0).beta(1, 2, (count, 2))


def test_the_grid_and_given_points_match_the_plain_sum_in_a_box():
    x, weights, h = in_box(60), np.arange(60) * 1e-60, np.array([0.3, 4e-4])
    centres = LOW + (HIGH - LOW) * (np.arange(8)[:, None] + 0.5) / 8
    copies = np.array([x, 2 * LOW - x, 2 * HIGH - x])[:, None]
    factors = (0.75 * np.maximum(1 - ((copies - centres[:, None]) / h) ** 2, 0) / h).sum(axis=0)
    expected = factors[..., 0] * weights / weights.sum() @ factors[..., 1].T
    x[0] = np.nan  # of weight 0
    box = {"low": LOW, "high": HIGH, "weights": weights}
    np.testing.assert_allclose(uj.kde(x, h, bins=8, **box), expected, rtol=1e-4, atol=1e-3)
    got = uj.kde(x, h, at=[*centres, HIGH + h / 9], **box)
    np.testing.assert_allclose(got, [*expected.diagonal(), 0], rtol=1e-4, atol=1e-3)


def test_a_half_line_reflects_and_has_a_gradient_in_the_bandwidth():
    x = np.random.default_rng(0).exponential(size=(40, 1))

    def plain(h):
        return np.mean(stats.norm.pdf(0.1, x, h) + stats.norm.pdf(0.1, -x, h))

    def density(h):
        return uj.kde(x, h, kernel=GAUSSIAN, at=[[0.1]], high=np.inf)[0]

    both = jax.jit(jax.value_and_grad(density))
    expected = plain(0.3), (plain(0.300001) - plain(0.299999)) / 2e-6
    np.testing.assert_allclose(both(0.3), expected, rtol=1e-4)
    assert np.isnan(both(-0.3)).all()


def test_each_axis_gets_its_own_bandwidth_whatever_the_outliers_and_padding():
    rng, found = np.random.default_rng(0), []
    for _ in range(5):
        # Weights turn a uniform first axis into a normal one.
        x = np.stack([rng.uniform(-4, 4, 4000), rng.normal(size=4000)], axis=1)
        weights = stats.norm.pdf(x[:, 0])
        x[0], x[1], weights[0] = np.nan, 1e6, 0
        h = uj.select_bandwidth(LOW + x * [0.01, 1e-6], weights=weights, **OPEN)
        found.append(np.asarray(h) / [0.01, 1e-6])
    effective = weights.sum() ** 2 / (weights**2).sum()
    np.testing.assert_allclose(np.median(found, axis=0), effective ** (-1 / 6), rtol=0.25)
    x = rng.normal(size=(4000, 2))
    x[:, 0] = 0.1 * x[:, 0] + rng.choice([-1, 1], 4000)  # the same spread, in two narrow modes
    narrow, wide = np.asarray(uj.select_bandwidth(x, **OPEN))
    assert wide > 5 * narrow
    with pytest.raises(ValueError, match="all equal along axis 1"):
        uj.select_bandwidth(x * [1, 0], **OPEN)


def test_a_traced_infinite_side_gives_no_bandwidth_for_all_axes_at_once():
    x = np.random.default_rng(0).random((20, 2))
    select = jax.jit(lambda high: uj.select_bandwidth(x, high=high))
    assert 0 < select(1.0) <= 0.5
    assert np.isnan(select(np.inf))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples": [[5.0], [0.5]]}, r"samples\[0\] = \[5.\] .* low and high"),
        ({"samples": [[np.inf], [0]], "high": np.inf}, r"samples\[0\]"),
        ({"high": np.inf, "at": None}, "axis 0 is unbounded"),
        ({"high": np.inf, "boundary": "wrap"}, "both bounds"),
        ({"low": 1}, "low must be below high"),
        ({"low": [0, 0]}, r"low must be one number or have shape \[1\]"),
        ({"bandwidth": [0.1, 0.1]}, "bandwidth must be one number"),
        ({"bandwidth": 3, "high": 2}, r"in \(0, 2\]"),
        ({"at": [0.5]}, r"at must have shape \[M, 1\]"),
        ({"at": [[np.nan]]}, r"at\[0\]"),
        ({"weights": [1]}, r"weights must have shape \[2\]"),
        ({"weights": [1, -1]}, r"weights\[1\]"),
        ({"weights": [0, 0]}, "all 0"),
    ],
)
def test_refuses(change, message):
    with pytest.raises(ValueError, match=message):
        uj.kde(**{"samples": [[0.5], [0.6]], "bandwidth": 0.1, "at": [[0.5]]} | change)


def test_traced_refusals_are_nan():
    good = {"samples": [[2], [3]], "bandwidth": 1, "at": [[2]], "weights": [1, 1]}
    good |= {"low": 0, "high": 4}
    changes = [{"low": 2.5}, {"high": -1}, {"bandwidth": 5}, {"at": [[np.nan]]}]
    changes += [{"weights": x} for x in ([0, 0], [2, -1], [1, np.inf])]
    density = jax.jit(uj.kde)
    found = [density(**{k: np.float32(x) for k, x in (good | c).items()}) for c in [{}, *changes]]
    np.testing.assert_allclose(np.ravel(found), [0.375] + [np.nan] * len(changes))


def test_a_stream_in_a_scan_counts_as_numpy_does():
    estimator = uj.BinnedKDE(low=LOW, high=HIGH, bins=(8, 5))
    x = in_box(200).astype(np.float32)
    wanted = np.arange(200) % 3 > 0

    @jax.jit
    def stream(x):
        def step(state, item):
            return estimator.add(state, *item), None

        state = jax.lax.scan(step, estimator.init(), (x, wanted))[0]
        return state.counts, estimator.density(state, 1e-7)

    box = {"bins": (8, 5), "range": np.stack([LOW, HIGH], axis=1)}
    counts, density = stream(np.where(wanted[:, None], x, np.nan))
    np.testing.assert_array_equal(counts, np.histogramdd(x[wanted], **box)[0])
    np.testing.assert_allclose(
        density, np.histogramdd(x[wanted], density=True, **box)[0], rtol=1e-5
    )
    x[1] = 0
    assert np.isnan(stream(x)[1]).all()


@pytest.mark.parametrize("boundary", ["wrap", "reflect", "kernel"])
def test_the_binned_density_is_that_of_counts_spread_over_their_bins(boundary):
    box = {"low": -40.0, "high": 60.0, "boundary": boundary}
    estimator, x = uj.BinnedKDE(bins=5, **box), np.repeat([-35.0, -1, 33, 60], [5, 1, 3, 2])
    state, at = estimator.add(estimator.init(), x[:, None]), np.linspace(-45, 60, 22)[:, None]
    spread = np.linspace(-40, 60, 2000, endpoint=False)[:, None] + 0.025
    expected = uj.kde(spread, 30, at=at, weights=np.repeat([5, 1, 0, 3, 2], 400), **box)
    np.testing.assert_allclose(estimator.density(state, 30, at=at), expected, atol=1e-6)


def test_the_binned_estimator_refuses():
    estimator = uj.BinnedKDE(low=0, high=10, bins=5)
    state = estimator.init()
    for call, message in [
        (lambda: estimator.add(state, [[3], [11]]), r"samples\[1\] = \[11.\]"),
        (lambda: estimator.add(state, [3, 4]), r"shape \[1\] or \[N, 1\]"),
        (lambda: estimator.add(state, [[3]], where=[1]), "one bool"),
        (lambda: estimator.add(state._replace(total=jnp.int32(2**31 - 1)), [3]), "at most"),
        (lambda: estimator.density(state, 0), "bandwidth"),
        (lambda: uj.BinnedKDE(bins=6).density(state, 1), r"bins=\(6,\)"),
        (lambda: uj.BinnedKDE(high=np.inf), "high"),
        (lambda: uj.BinnedKDE(low=[0, 0], bins=[4, 4, 4]), "low has 2 entries"),
        (lambda: uj.BinnedKDE(bins=10**4), "bins"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
