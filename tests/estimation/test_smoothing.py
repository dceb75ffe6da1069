import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import numpy_reference as plain
from uccrl_jax import kernels
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.estimation.smoothing import Smoother, smooth
from uccrl_jax.estimation.smoothing_matrices import smoother

KERNEL, LADDER = kernels.epanechnikov(4), (0.0, 0.02, 0.1, 0.5, 1.0)


@pytest.mark.parametrize("boundary", ["wrap", "reflect"])
def test_weights_and_constants_match_the_closed_form(boundary):
    tables = smoother(KERNEL, Grid((8,), (64,)), boundary, LADDER)
    exact = np.array([plain.smoothing_matrix(8, 64, h, boundary) for h in LADDER])
    np.testing.assert_allclose(tables.weights[0], exact, atol=1e-4)
    np.testing.assert_allclose(tables.weights[0].sum(axis=2), 1, atol=1e-6)
    np.testing.assert_allclose(tables.l1_norm, abs(exact).sum(axis=2).max(axis=1), atol=1e-4)
    np.testing.assert_allclose(tables.variance + 1, 8 * (exact**2).sum(2).max(1), rtol=1e-4)


def test_gaussian_keeps_mass_at_any_bandwidth():
    for boundary in ("wrap", "reflect"):
        tables = smoother(kernels.gaussian(4), Grid((4,), (16,)), boundary, LADDER)
        np.testing.assert_allclose(tables.weights[0].sum(axis=2), 1, atol=1e-5)


def test_atoms_stay_on_their_edge():
    tables = smoother(KERNEL, Grid((8,), (64,), atoms=True), "reflect", LADDER)
    counts = np.zeros((1, 66), np.int32)
    counts[0, [0, -1]] = 1, 3
    np.testing.assert_array_equal(smooth(counts, tables.matrices(3))[0], [1, 0, 0, 0, 0, 0, 0, 3])


def test_smooths_axis_by_axis():
    tables = smoother(KERNEL, Grid((2, 4), (8, 16)), "wrap", LADDER)
    counts = np.random.default_rng(0).integers(0, 5, (8, 16), np.int32)
    product = np.kron(plain.smoothing_matrix(2, 8, 0.5), plain.smoothing_matrix(4, 16, 0.5))
    expected = counts.ravel() @ product / counts.sum()
    np.testing.assert_allclose(
        smooth(counts[None], tables.matrices(3))[0] / int(counts.sum()), expected, atol=1e-6
    )
    assert tables.variance[3] + 1 == pytest.approx(8 * (product**2).sum(axis=1).max(), rel=1e-4)


@given(st.integers(0, 10**6), st.floats(0, 1))
def test_refresh_recomputes_just_the_stale_rows(seed, share):
    rng = np.random.default_rng(seed)
    tables = smoother(KERNEL, Grid((8,), (64,)), "wrap", LADDER)
    counts, old = rng.integers(1, 9, (30, 64), np.int32), rng.random((30, 8), np.float32)
    level, stale = rng.integers(0, 3, 30, np.int32), rng.random(30) < share
    fresh = np.einsum("rb,rbc->rc", counts, np.asarray(tables.weights[0])[level])
    expected = np.where(stale[:, None], fresh / counts.sum(axis=1, keepdims=True), old)
    got = jax.jit(Smoother.refresh)(
        tables, old, counts, np.float32(counts.sum(axis=1)), level, stale
    )
    np.testing.assert_allclose(got, expected, atol=1e-6)


def test_refresh_ends_under_vmap_when_one_member_is_done_first():
    tables = smoother(KERNEL, Grid((8,), (64,)), "wrap", LADDER)
    rows = jnp.zeros((4, 8)), jnp.ones((4, 64), jnp.int32), jnp.full(4, 64, jnp.float32)
    levels = np.int32([[1, 1, 1, 1], [1, 1, 2, 2]])
    got = jax.jit(jax.vmap(lambda level: tables.refresh(*rows, level, np.ones(4, bool))))(levels)
    np.testing.assert_allclose(got, 1 / 8, atol=1e-6)


@pytest.mark.parametrize("boundary", ["wrap", "kernel"])
@pytest.mark.parametrize("kernel", [KERNEL, kernels.boxes(4)])
def test_bias_and_binning_bound_the_real_bias(kernel, boundary):
    edges = np.linspace(0, 1, 129)
    if boundary == "wrap":  # p = 1 + cos 2πx
        cdf, holder = edges + np.sin(2 * np.pi * edges) / (2 * np.pi), (2 * np.pi) ** 3
    else:  # p ∝ exp(4x)
        cdf, holder = np.expm1(4 * edges) / np.expm1(4), 4**4 * np.exp(4) / np.expm1(4)
    tables = smoother(kernel, Grid((16,), (128,)), boundary, LADDER[:4], (2, 1.0))
    error = abs(np.diff(cdf) @ np.asarray(tables.weights[0]) - np.diff(cdf[::8])).sum(axis=1)
    assert (error <= holder * tables.bias + tables.binning + 1e-6).all()
    assert error[2] < (1e-3 if kernel is KERNEL else 1e-2)


@pytest.mark.parametrize("is_shared", [True, False])
def test_seeds_that_pool_their_rows_get_their_own_masses(is_shared):
    rng, seeds = np.random.default_rng(0), (3, 4)
    weights = rng.random((3, 32, 12, 3), np.float32)
    weights[1:] = weights[0] if is_shared else weights[1:]
    old, counts = rng.random((*seeds, 6, 3), np.float32), rng.integers(1, 9, (*seeds, 6, 12))
    level, stale = rng.integers(3, size=(*seeds, 6)), rng.random(6) < 0.7

    def refresh(weights, old, counts, level):
        smoother = Smoother(None, (weights,), *[None] * 6)
        return smoother.refresh(old, counts, np.full(6, 2, np.float32), level, stale)

    inner = jax.vmap(refresh, (None, 0, 0, 0))
    both = jax.jit(jax.vmap(inner, (None if is_shared else 0, 0, 0, 0)))
    found = both(weights[0] if is_shared else weights, old, counts, level)
    fresh = np.einsum("ijrb,ijrbc->ijrc", counts, weights[np.arange(3)[:, None, None], level]) / 2
    np.testing.assert_allclose(found, np.where(stale[:, None], fresh, old), rtol=1e-5)
