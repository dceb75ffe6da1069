import jax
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


def test_the_published_radius():
    kernel, paper = uj.kernels.epanechnikov(4), context("paper")
    terms = uj.theory.published_terms(kernel, paper.smoothness, 1)
    wanted = [plain.published_radius(int(n), T, 6, 2, 0.05, L_KAPPA) for n in VISITS]
    got = radii.smoothed_as_published(paper, terms, L_KAPPA)
    np.testing.assert_allclose(got.ravel(), wanted, rtol=1e-4)


@pytest.mark.parametrize("mode", ["tight", "certified"])
def test_the_kernel_estimates_radius(mode):
    tables = smoother(uj.kernels.boxes(4), context(mode).grid, "wrap", (1 / 5, 1 / 3), (2, 1.0))
    for level, m in enumerate([5, 3]):
        wanted = [
            plain.kernel_radius(int(n), 6, 2, 0.05, mode, m, 48, L_S, L_KAPPA) for n in VISITS
        ]
        got = radii.smoothed(context(mode), tables.at(jnp.full((6, 2), level)))
        np.testing.assert_allclose(got.ravel(), wanted, rtol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "boundary", "atoms"),
    [
        (uj.kernels.boxes(4), "wrap", False),
        (uj.kernels.boxes(2), "reflect", True),
        (uj.kernels.gaussian(4), "none", False),
        (uj.kernels.custom(lambda u: 1 - abs(u)), "wrap", True),
        (uj.kernels.epanechnikov(4), "kernel", True),
    ],
)
def test_combs_bound_the_sum_over_all_signs(kernel, boundary, atoms):
    """Step 2 of the proof for one sample: E exp(λ‖w − μ‖₁) ≤ 2^m·exp(λ²C²/2), for any law."""
    tables = smoother(kernel, Grid((37,), (148,), atoms), boundary, (0.05, 0.13, 1 / 3))
    rng = np.random.default_rng(0)
    for w, m, c in zip(np.float64(tables.weights[0]), tables.teeth, tables.comb_norm, strict=True):
        assert abs(w).sum(axis=1).max() <= c + 1e-5
        for points in (2, int(m), len(w)):
            law = np.bincount(rng.permutation(len(w))[:points], minlength=len(w)) / points
            errors = abs((rng.multinomial(400, law, 500) - 400 * law) @ w).sum(axis=1) / 20
            for slope in (1, 3):
                assert np.log(np.exp(slope * errors / c).mean()) <= m * np.log(2) + slope**2 / 2
    assert tables.teeth[-1] < 12


@pytest.mark.slow
def test_certified_sets_cover_against_an_opponent_and_small_ones_do_not():
    """1,000 runs of one pair. Each source is the end of the cell that enlarges the error so far."""
    runs, cells, bins = 1000, 64, 512
    env = uj.envs.CosineTilt(theta=1.0)
    spec = jax.jit(lambda env: env.spec)(env)
    agent = uj.UCCRLKD(cells=cells, confidence="certified").resolve(spec, 1).prepare(spec)
    wave = np.diff(np.sin(2 * np.pi * np.linspace(0, 1, bins + 1))) / (2 * np.pi)
    laws = 1 / bins + np.outer([1 - 1 / cells, 1], wave)
    truths = laws.reshape(2, cells, -1).sum(axis=-1)

    @jax.jit
    def believed(counts):
        def one(counts):
            stats, visits = agent.init_stats(spec), counts.sum()
            stats = stats._replace(
                visits=stats.visits.at[-1, 1].set(visits), counts=stats.counts.at[-1, 1].set(counts)
            )
            model = agent.fit(spec, stats, visits)
            return model.masses[-1, 1], model.transition_radius[-1, 1], model.level[-1, 1]

        return jax.lax.map(one, counts)

    rng, counts, needed = np.random.default_rng(0), np.zeros((runs, bins), np.int32), 0
    masses = np.tile(truths.mean(axis=0), (runs, 1))
    for visits in np.diff(np.geomspace(16, 10**6, 17).astype(int), prepend=0):
        farther = abs(masses[:, None] - truths).sum(axis=-1).argmax(axis=1)
        counts += rng.multinomial(visits, laws[1 - farther]).astype(np.int32)
        masses, radius, level = jax.device_get(believed(counts))
        error = abs(masses[:, None] - truths).sum(axis=-1).max(axis=1)
        needed = np.maximum(needed, np.where(level > 0, error / radius, 0))  # the least scale
        plain_radius = plain.histogram_radius(
            counts[0].sum(), 0, cells, 2, 0.05, "certified", 2 / np.pi / cells
        )
        assert (radius <= plain_radius * (1 + 1e-5)).all()
    assert (needed <= 1).mean() >= 0.95
    assert (needed <= 0.25).mean() < 0.05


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
