"""Neighbours, interpolation and local regression, against plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from uccrl_jax.estimation import interpolation
from uccrl_jax.estimation.local_regression import Sums, fit
from uccrl_jax.estimation.neighbours import Representatives, spread_out


def representatives(points, room):
    count, dim = points.shape
    table = jnp.asarray(np.pad(points, [(0, room - count), (0, 0)]), jnp.float32)
    return Representatives(jnp.zeros(dim), jnp.ones(dim), table, jnp.int32(count))


def test_the_nearest_are_those_of_a_full_sort():
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(90, 3)), np.float32(rng.normal(size=(150, 3)))
    order = np.argsort(((queries[:, None] - points) ** 2).sum(-1))

    @jax.jit
    def search(size):
        reps = representatives(points, 100)._replace(size=size)
        return reps.nearest(queries, jnp.int32(140)), reps.around(queries)

    nearest, near = search(90)
    np.testing.assert_array_equal(nearest[:140], order[:140, 0])
    np.testing.assert_array_equal(near.indices, order[:, :16])
    np.testing.assert_allclose(near.offset, points[order[:, :16]] - queries[:, None], atol=1e-6)
    assert (search(5)[1].exists.sum(1) == 5).all()


def test_representatives_are_chosen_farthest_first_and_never_twice():
    candidates = np.float32(np.random.default_rng(1).normal(size=(12, 2)))
    order = [0]
    while len(order) < 10:
        order.append(((candidates[:10, None] - candidates[order]) ** 2).sum(-1).min(1).argmax())
    # Each comes twice, and two do not count.
    doubled, priority = np.tile(candidates, (2, 1)), np.tile(np.float32(np.arange(12) < 10), 2)
    limits = {"least": jnp.int32(1), "most": jnp.int32(20), "close_enough": jnp.float32(0)}
    points, size = spread_out(jnp.asarray(doubled), jnp.asarray(priority), 20, **limits)
    np.testing.assert_array_equal(points[:size], candidates[order])


@pytest.mark.parametrize("dim", [1, 4])
def test_interpolation_keeps_the_mean(dim):
    rng = np.random.default_rng(2)
    reps = representatives(rng.uniform(-1, 1, (600, dim)), 600)
    near = reps.around(jnp.asarray(rng.uniform(-0.4, 0.4, (200, dim)), jnp.float32))
    weights, offset = np.array(jax.jit(interpolation.mean_preserving)(near)), np.array(near.offset)
    assert weights.min() >= 0
    np.testing.assert_allclose(weights.sum(1), 1, atol=1e-5)
    drift = np.linalg.norm((weights[..., None] * offset).sum(1), axis=-1)
    assert np.median(drift / np.linalg.norm(offset[:, 0], axis=-1)) < 0.1


def test_an_axis_that_the_values_ignore_shrinks():
    reps = representatives(np.random.default_rng(3).uniform(-1, 1, (300, 3)), 300)
    values = reps.points[:, 0] + jnp.sin(2 * reps.points[:, 2])
    scales = jax.jit(interpolation.refit_scales)(jnp.zeros(3), reps.around(reps.points), values)
    assert scales[1] < -0.2 < min(scales[0], scales[2])


def test_a_fit_to_pooled_sums_is_weighted_least_squares():
    rng = np.random.default_rng(4)
    u, y = np.float32(rng.normal(size=(5, 7, 3))), np.float32(rng.normal(size=(5, 7, 2)))
    shifts, weights = np.float32(rng.normal(size=(5, 3))), np.float32(rng.random(5))
    ridge, prior = np.float32([0.5, 2, 1]), np.float32(rng.normal(size=(3, 2)))

    @jax.jit
    def fitted():
        cells = jax.tree.map(lambda x: x.sum(1), jax.vmap(jax.vmap(Sums.of))(u, y))
        found = fit(cells.pooled(jnp.asarray(weights), jnp.asarray(shifts)), ridge, prior)
        return found.at(jnp.zeros(3)), found.slope, found.residual

    rows = np.column_stack([np.ones(35), (u + shifts[:, None]).reshape(35, 3)])
    roots, penalty = np.repeat(weights, 7)[:, None] ** 0.5, ridge[:, None] ** 0.5
    system = np.vstack([roots * rows, penalty * np.eye(4)[1:]])
    best = np.linalg.lstsq(system, np.vstack([roots * y.reshape(35, 2), penalty * prior]))[0]
    residual = np.average((rows @ best - y.reshape(35, 2)) ** 2, 0, roots[:, 0] ** 2)
    for ours, theirs in zip(fitted(), (best[0], best[1:], residual), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
