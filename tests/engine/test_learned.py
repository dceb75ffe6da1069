"""`learned`, on stored states, against NumPy's sums over the steps that they were taught."""

import jax
import numpy as np
import pytest

import uccrl_jax as uj
from tests import saved
from tests.helpers import member
from tests.saved import HORIZON, REWARDS

OBS, ACTIONS, PAID, NEXT_OBS = saved.steps()


def counted(cells):
    """Visits, mean rewards and masses."""
    source, target = (((x[:, 0] - 100) / 40 * cells).astype(int) for x in (OBS, NEXT_OBS))
    counts, totals = np.zeros((cells, 2, cells)), np.zeros((cells, 2))
    np.add.at(counts, (source, ACTIONS, target), 1)
    np.add.at(totals, (source, ACTIONS), PAID)
    visits = counts.sum(axis=2)
    return visits, totals / visits, counts / visits[..., None]


def learned(name):
    return jax.device_get(uj.learned(saved.load(name)))


@pytest.mark.parametrize("name", ["uccrl", "ucbvi-greedy"])
def test_estimates_are_in_the_users_units(name):
    found = learned(name)
    np.testing.assert_array_equal(found.edges, [[100, 110, 120, 130, 140]])
    np.testing.assert_array_equal(found.centres, [[105], [115], [125], [135]])
    for got, expected in zip((found.visits, found.rewards, found.masses), counted(4), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


def test_the_radii_are_in_the_users_units_and_the_last_plan_too():
    state = saved.load("uccrl")
    found, height = uj.learned(state), REWARDS[1] - REWARDS[0]
    sets = jax.jit(lambda s: s.agent.confidence_set(s.spec, s.stats, s.t))(state)
    np.testing.assert_allclose(found.reward_radius, height * np.asarray(sets.reward_radius))
    np.testing.assert_allclose(found.transition_radius, sets.transition_radius)
    np.testing.assert_allclose(found.values, height * np.asarray(state.stats.bias))


def test_cells_that_are_treated_as_one_share_their_mass():
    found = learned("uccrl-doubling")
    size = 8 // len(set(found.stands_for))
    visits, _, masses = (x.repeat(size, axis=0) for x in counted(8 // size))
    assert size > 1
    np.testing.assert_array_equal(found.visits, visits)
    np.testing.assert_allclose(found.masses, masses.repeat(size, axis=2) / size, atol=1e-6)


def test_discounted_values():
    gamma, q = 0.75, np.full((4, 2), 3.0)
    least, visits = q.copy(), np.zeros((4, 2))
    for x, a, r, y in zip(OBS[:, 0], ACTIONS, PAID, NEXT_OBS[:, 0], strict=True):
        s, following = int(x - 100) // 10, int(y - 100) // 10
        n = visits[s, a] = visits[s, a] + 1
        target = (r + 20) / 80 + gamma * least[following].max() + (3 / n) ** 0.5
        q[s, a] += 4 / (3 + n) * (target - q[s, a])
        least = np.minimum(least, q)
    found = learned("optimistic-q")
    np.testing.assert_allclose(found.q, 80 * least - 20 / (1 - gamma), rtol=1e-5)
    np.testing.assert_array_equal(found.visits, visits)
    assert found.masses is None


def test_tile_coded_values_are_read_at_the_centres():
    state, found = saved.load("sarsa"), learned("sarsa")
    # The second tiling is shifted by half a tile, which puts centre i in its tile i + 1.
    first, second = np.asarray(state.memory.weights).reshape(2, 5, 2)
    np.testing.assert_array_equal(found.centres, [[105], [115], [125], [135]])
    np.testing.assert_allclose(found.q, 60 / 0.25 + 80 * (first[:4] + second[1:]) / 2, rtol=1e-5)


def test_a_kernel_model_and_its_values_without_a_bonus():
    state = saved.load("kernel-ucbvi")
    state = state._replace(live=state.memory._replace(optimism=np.float32(0)))
    found = jax.device_get(uj.learned(state))
    used = ~np.isnan(found.centres[:, 0])
    assert 2 < used.sum() < 8
    assert np.isclose(found.centres[used], np.append(OBS, NEXT_OBS), atol=1e-4).any(axis=1).all()
    assert np.isnan(found.values[:, ~used]).all()
    # The first representative has weighed every sample, with σ = 4.
    weights = np.exp(-(((OBS[:, 0] - OBS[0, 0]) / 4) ** 2) / 2) * (ACTIONS == [[0], [1]])
    np.testing.assert_allclose(found.visits[0], weights.sum(axis=1), rtol=0.2)
    masses, rewards = found.masses[used][..., used], found.rewards[used]
    np.testing.assert_allclose(masses.sum(axis=2), 1, atol=1e-5)
    values = np.zeros(used.sum())
    for stage in reversed(range(HORIZON)):
        values = (rewards + masses @ values).max(axis=1)
        np.testing.assert_allclose(found.values[stage, used], values, rtol=0.01)  # β shrinks them


def test_the_theorys_form_has_values_at_its_samples():
    found = learned("kernel-ucbvi-theory")
    np.testing.assert_allclose(found.centres[:, :40, 0], OBS.reshape(40, HORIZON).T, rtol=1e-6)
    assert np.isnan(found.q[:, 40:]).all()
    np.testing.assert_allclose(found.values[:, :40].max(axis=1), [180, 120, 60])  # all that is left


def test_a_batch_of_an_own_learner_on_cells():
    class Mine(uj.CellAgent):
        pass

    state = saved.load("psrl")._replace(agent=Mine(cells=(4,)))
    batch = jax.tree.map(lambda x: np.stack([x, 0 * np.asarray(x)]), state)
    found = jax.device_get(jax.jit(jax.vmap(uj.learned))(batch))
    np.testing.assert_allclose(found.rewards[0], counted(4)[1], atol=1e-4)
    assert np.isnan(found.transition_radius).all()
    blank = member(found, 1)
    assert (blank.rewards == REWARDS[0]).all()
    assert not blank.masses.any()
    with pytest.raises(ValueError, match=r"use jax\.vmap"):
        uj.learned(batch)


def test_a_learner_without_tables_is_refused():
    with pytest.raises(ValueError, match=r"Uniform has no model .* state\.memory"):
        learned("uniform")
