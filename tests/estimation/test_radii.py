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
from uccrl_jax.estimation.smoothing_matrices import smoother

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
def test_combs_bound_the_deviations_under_the_worst_law(kernel, boundary, atoms):
    """By (a) and (b) of the proof, Σ_c √(E w_c²) ≤ C·√m. That is concave in the law."""
    tables = smoother(kernel, Grid((37,), (148,), atoms), boundary, (1 / 20, 1 / 8, 1 / 3))
    for w, m, c in zip(np.float64(tables.weights[0]), tables.teeth, tables.comb_norm, strict=True):
        law = np.full(len(w), 1 / len(w))
        for _ in range(200):
            law *= w**2 @ (law @ w**2 + 1e-30) ** -0.5
            law /= law.sum()
        assert np.sqrt(law @ w**2).sum() / (c * np.sqrt(m)) <= 1 + 1e-5
        assert abs(w).sum(axis=1).max() <= c + 1e-5


def test_combs_have_the_teeth_and_norms_of_their_definitions():
    def comb(kernel, grid, boundary):
        tables = smoother(kernel, grid, boundary, (1 / 7,))
        return [float(tables.teeth[0]), float(tables.comb_norm[0])], np.asarray(
            tables.weights[0][0]
        )

    # 7 teeth, 5 past the edges and 2 atoms; every cell of a coarse axis, and of a discrete one.
    grid = Grid((32, 1, 3), (64, 2, 3), True, (False, False, True))
    assert comb(uj.kernels.boxes(4), grid, "reflect")[0] == pytest.approx([14 * 3, 25 / 24])

    kernel, line = uj.kernels.epanechnikov(4), Grid((40,), (80,))
    u = np.linspace(0, 0.7, 1000)[:, None] + 0.7 * np.arange(-3, 3)  # 10 teeth, 0.7·h apart
    norm = 0.7 * abs(plain.kernel(u)).sum(axis=1).max()
    assert comb(kernel, line, "wrap")[0] == pytest.approx([10, norm * 1.005], rel=0.005)
    found, w = comb(kernel, line, "kernel")
    assert found == pytest.approx([10, sum(abs(w[:, t::4]).sum(axis=1).max() for t in range(4))])


def test_mass_on_a_face_is_not_smoothed_under_a_bound():
    spec = uj.make_spec(num_actions=1, low=[0, 0], high=[1, 1], smoothness=(1, 0, 0, 0, 0))
    agent = uj.UCCRLKD(cells=12, confidence="certified").resolve(spec, 1).prepare(spec)
    stats = agent.init_stats(spec)
    stats = stats._replace(
        visits=stats.visits.at[0, 0].set(999), counts=stats.counts.at[0, 0, 1, 0].set(999)
    )
    assert jax.jit(lambda s: agent.fit(spec, s, jnp.int32(999)))(stats).masses[0, 0, 0] == 1


@pytest.mark.slow
def test_certified_sets_cover_against_an_opponent_and_small_ones_do_not():
    """1,000 runs of one pair. Each batch comes from the end of the cell that enlarges the error."""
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
