import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uccrl_jax as uj
from tests import numpy_reference as plain
from uccrl_jax.estimation import radii
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.estimation.smoothing import smoother

VISITS = np.int32([1, 2, 10, 11, 12, 999, 10**4, 10**5, 10**6, 10**8, 2**31 - 2, 2**31 - 1])
T, L_R, L_S, L_KAPPA = 2.0**31, 2.0, 3.0, 200.0


def context(mode, cells=6):
    return radii.Context(
        visits=jnp.resize(VISITS, (cells, 2)),
        t=jnp.float32(T),
        delta=jnp.float32(0.05),
        smoothness=uj.Smoothness(1, 2, L_R, L_S, L_KAPPA),
        grid=Grid((cells,), (8 * cells,)),
        confidence=mode,
    )


def expected(formula, mode, *rest, cells=6):
    values = [formula(int(n), T, cells, 2, 0.05, mode, *rest) for n in VISITS]
    return np.resize(values, (cells, 2))


@pytest.mark.parametrize("cells", [6, 500])
@pytest.mark.parametrize("mode", radii.MODES)
def test_reward_and_histogram(mode, cells):
    np.testing.assert_allclose(
        radii.reward(context(mode, cells), L_R),
        expected(plain.reward_radius, mode, L_R / cells, cells=cells),
        rtol=1e-5,
    )
    np.testing.assert_allclose(
        radii.histogram(context(mode, cells), L_S),
        expected(plain.histogram_radius, mode, L_S / cells, cells=cells),
        rtol=1e-5,
    )


@pytest.mark.parametrize("mode", radii.MODES)
def test_kernel_estimate(mode):
    kernel, ladder = uj.kernels.epanechnikov(4), (0.0, 0.1, 0.4)
    tables = smoother(kernel, context(mode).grid, "wrap", ladder, (2, 1.0))
    for level, h in enumerate(ladder):
        if mode == "paper":
            got = radii.smoothed_as_published(
                context(mode),
                uj.theory.published_terms(kernel, context(mode).smoothness, 1),
                L_KAPPA,
            )
        else:
            got = radii.smoothed(context(mode), tables)[..., level]
        wanted = expected(plain.kernel_radius, mode, h, 48, L_S, L_KAPPA)
        np.testing.assert_allclose(got, wanted, rtol=1e-4)


def test_one_cell_has_nothing_to_estimate():
    assert not radii.histogram(context("certified", cells=1)).any()


@given(st.integers(0, 10**6), st.floats(0.001, 0.5))
def test_clipping_keeps_the_truth_covered(seed, noise):
    rng = np.random.default_rng(seed)
    truth = rng.dirichlet(np.full(6, 0.3), (6, 2))
    signed = truth + noise * rng.normal(size=truth.shape)
    radius = abs(signed - truth).sum(axis=-1)
    masses, wider = radii.onto_simplex(jnp.float32(signed), jnp.float32(radius))
    assert (masses >= 0).all()
    assert (abs(np.asarray(masses) - truth).sum(axis=-1) <= np.asarray(wider) + 1e-5).all()
