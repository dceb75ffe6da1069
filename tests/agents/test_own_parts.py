"""A user's own radius, estimator and kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax.tree_util import Partial

import uccrl_jax as uj

pytestmark = pytest.mark.slow

TILT, KEY = uj.envs.CosineTilt(), jax.random.key(0)


def stock_radius(context):
    """UCCRL-KD's "tight" radii, from the formulas in the docs."""
    n, pairs, delta = context.samples, context.visits.size, context.delta
    reward = jnp.sqrt((1 + 1 / n) * jnp.log(2 * pairs * jnp.sqrt(n + 1) / delta) / (2 * n))
    log = jnp.log(pairs * jnp.sqrt(n + 1) * (2.0**context.grid.size - 2) / delta)
    root, s = 2 ** (jnp.rint(jnp.log2(n)) / 2), context.smoothing
    sampling = s.comb_norm * jnp.sqrt(2 * (s.teeth * jnp.log(2.0) + jnp.log(384 * pairs / delta)))
    smoothed = sampling * (1 / root + root / n) / 2 + context.smoothness.density * s.bias
    return reward, jnp.where(s.bandwidth > 0, smoothed, jnp.sqrt(2 * (1 + 1 / n) * log / n))


def regret(agent, steps=20_000):
    return uj.run(agent, TILT, KEY, steps, schedule="blocks").regret


def test_a_copy_of_the_stock_radius_gives_the_stock_results(tmp_path):
    agents = {"stock": uj.UCCRLKD(), "copy": uj.UCCRLKD(radius=stock_radius)}
    uj.sweep(agents, TILT, 8, 100_000, out=tmp_path)
    data = uj.load(tmp_path)
    xr.testing.assert_equal(*(data.regret.sel(agent=label, drop=True) for label in agents))
    assert data.radius.values.tolist() == ["", "stock_radius"]
    assert "own radii" in uj.plot(data).get_legend().get_texts()[1].get_text()


def test_a_radius_has_parameters_that_vmap():
    def radius(context, width):
        return width / jnp.sqrt(context.samples), 2 * width / jnp.sqrt(context.samples)

    def one(width, scale):
        return regret(uj.UCCRL(radius=Partial(radius, width=width), scale=scale))

    got = jax.vmap(one)(jnp.float32([1, 0.5, 4, -1]), jnp.float32([1, 2, 1, 1]))
    np.testing.assert_array_equal(got[0], got[1])
    assert got[0, -1] != got[2, -1]
    assert np.isnan(got[3, -1])


def test_an_estimator_replaces_the_masses_and_their_radius():
    def one(prior):
        def estimator(counts, context):
            masses = counts.astype(jnp.float32) + prior
            return masses / masses.sum(axis=-1, keepdims=True), 0.25

        return uj.run(uj.UCCRL(cells=4, estimator=estimator), TILT, KEY, 2000, schedule="blocks")

    result = jax.vmap(one)(jnp.float32([0, 1e9, np.nan]))
    model = result.state.stats.model
    assert result.status.tolist() == [0, 0, uj.Status.BAD_PLAN]
    assert np.ptp(model.masses[0]) > 0.1
    np.testing.assert_allclose(
        [model.masses[1, ..., 0], model.transition_radius[0]], 0.25, atol=1e-5
    )


def test_a_kernel_has_parameters_that_vmap():
    def kernel(power):
        return uj.kernels.custom(Partial(lambda p, u: (1 - u * u) ** p, power))

    powers, stock = jnp.float32([1, 2]), [uj.kernels.epanechnikov(), uj.kernels.biweight()]
    x = np.random.default_rng(0).random((50, 1))
    densities = jax.vmap(lambda p: uj.kde(x, 0.3, kernel=kernel(p), boundary="kernel"))(powers)
    np.testing.assert_allclose(
        densities, [uj.kde(x, 0.3, kernel=k, boundary="kernel") for k in stock], atol=1e-4
    )
    curves = jax.vmap(lambda p: regret(uj.UCCRLKD(kernel=kernel(p), scale=0.3)))(powers)
    np.testing.assert_array_equal(curves[1], regret(uj.UCCRLKD(kernel=stock[1], scale=0.3)))
    assert (curves[0] != curves[1]).any()


def test_a_custom_kernel_has_the_stock_constants():
    mine = uj.kernels.custom(lambda u: (1 - u**2) * (3 - 7 * u**2), order=4)
    stock = uj.kernels.epanechnikov(4)
    for constant in ("l1_norm", "peak", "fourier_norm", "variation"):
        assert float(getattr(mine, constant)()) == pytest.approx(
            getattr(stock, constant)(), rel=1e-3
        )
    assert float(mine.bias(2, 1)) == pytest.approx(stock.bias(2, 1), rel=1e-3)


@pytest.mark.parametrize(
    ("shape", "order", "message"),
    [(jnp.exp, 2, "even"), (jnp.cos, 4, "has order 2, not 4"), (lambda u: 0 * u, 2, "integral")],
)
def test_refuses_what_is_no_kernel(shape, order, message):
    with pytest.raises(ValueError, match=message):
        uj.kernels.custom(shape, order=order)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"radius": lambda context: context.samples}, "radius must return a pair"),
        ({"radius": lambda context: (0.1, jnp.ones(2))}, "transition_radius of shape"),
        ({"estimator": lambda counts, context: (counts, 0.1)}, "estimator must return masses"),
    ],
)
def test_refuses_wrong_shapes(settings, message):
    with pytest.raises(ValueError, match=message):
        regret(uj.UCCRLKD(**settings))
