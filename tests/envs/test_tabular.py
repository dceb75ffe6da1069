import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import uccrl_jax as uj
from tests.helpers import keys, reference, riverswim
from uccrl_jax.envs import Tabular

MOVES = (1, 0), (-1, 0), (0, 1), (0, -1)


def test_riverswim_gain_and_span():
    data, env = reference("riverswim6"), riverswim()
    assert float(env.optimal_gain) == pytest.approx(data["gain"], abs=6e-8)
    assert float(env.span) == pytest.approx(data["bias_span"], abs=1e-5)


@pytest.mark.parametrize("a", [2.0**-10, 1e-4, 1e-5])
def test_gain_is_precise_when_mixing_is_slow(a):
    b = 2 * a
    env = Tabular([[[1 - a, a]], [[b, 1 - b]]], [[0.0], [1.0]])
    assert float(env.optimal_gain) == pytest.approx(1 / 3, abs=1e-7)


def test_the_gain_is_that_from_the_start():
    apart = [[[1, 0]], [[0, 1]]], [[0.0], [1.0]]
    assert [Tabular(*apart, start=s).optimal_gain for s in (0, 1)] == [0, 1]


def gains_by_linear_program(p, r):
    """Puterman's (9.3.1), which holds for any chain structure."""
    size = len(r)
    own, p = np.repeat(np.eye(size), r.shape[1], axis=0), p.reshape(-1, size)
    limits = np.block([[p - own, 0 * own], [-own, p - own]])
    costs, bounds = np.repeat([1, 0], size), np.concatenate([0 * r.ravel(), -r.ravel()])
    return optimize.linprog(costs, limits, bounds, bounds=(None, None)).x[:size]


@pytest.mark.parametrize("seed", range(40))
def test_any_chain_structure_matches_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    size, actions = rng.integers(2, 30), rng.integers(1, 4)
    p = rng.multinomial(2 ** (seed % 4), np.ones(size) / size, (size, actions)) / 2 ** (seed % 4)
    for trap in rng.choice(size, seed % 3):
        p[trap] = np.eye(size)[trap]
    r = rng.integers(0, 9, (size, actions)) / 8
    found = [Tabular(p, r, start=s).optimal_gain for s in range(size)]
    np.testing.assert_allclose(found, gains_by_linear_program(p, r), atol=2e-7)


def test_a_batch_is_solved_like_its_members():
    def solved(p, r):
        env = Tabular(p, r, start=2)
        return jnp.array([env.optimal_gain, env.span])

    rng = np.random.default_rng(0)
    p = np.float32(rng.multinomial(2, np.ones(6) / 6, (5, 8, 6, 2)) / 2)
    p[0, :, 3], r = np.eye(6)[3], rng.random((5, 8, 6, 2), np.float32)
    alone = [[solved(*model) for model in zip(*row, strict=True)] for row in zip(p, r, strict=True)]
    np.testing.assert_array_equal(jax.vmap(jax.vmap(solved))(p, r), alone)


def grid_world(side, walls=(), pits=()):
    """Four sure moves. The last cell pays 1 and leads back to the first."""
    p = np.zeros((side**2, 4, side**2), np.float32)
    for (x, y), (a, move) in itertools.product(np.ndindex(side, side), enumerate(MOVES)):
        there = tuple(np.clip(np.add((x, y), move), 0, side - 1))
        is_stuck = there in walls or (x, y) in (*walls, *pits)
        p[x * side + y, a, x * side + y if is_stuck else there[0] * side + there[1]] = 1
    p[-1] = np.eye(side**2)[0]
    return Tabular(p, np.broadcast_to(np.eye(side**2)[-1][:, None], (side**2, 4)))


@pytest.mark.slow
def test_a_wall_or_a_pit_leaves_the_gain_well_defined():
    walled, pitted = grid_world(32, walls=[(5, 5)]), grid_world(32, pits=[(5, 5)])
    assert walled.optimal_gain == pitted.optimal_gain == np.float32(1 / 63)
    assert walled.span == pytest.approx(62 / 63)
    assert np.isnan(pitted.span)  # no bias makes up for a lower gain
    for env in (grid_world(4, walls=[(1, 1)]), grid_world(4, pits=[(1, 1)])):
        result = uj.run(uj.UCCRL(), env, jax.random.key(0), 70, record=1)
        assert result.regret + result.reward == pytest.approx(10)


def test_a_long_river_has_its_closed_form():
    size, states = 1000, np.arange(1000)
    p, r = np.zeros((size, 2, size)), np.zeros((size, 2))
    p[states, 0, np.maximum(states - 1, 0)], r[0, 0], r[-1, 1] = 1, 0.005, 1
    for move, chance in [(-1, 0.0625), (0, 0.5625), (1, 0.375)]:
        np.add.at(p[:, 1], (states, np.clip(states + move, 0, size - 1)), chance)
    assert Tabular(p, r).optimal_gain == pytest.approx(5 / 6, abs=1e-7)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-12), (0, 1e12), (1e6, 16), (-1e6, 16)])
def test_the_gain_does_not_depend_on_units(offset, unit):
    tables = [[[0.75, 0.25]], [[0.5, 0.5]]], [[offset], [offset + unit]]
    env = Tabular(*tables, reward_range=(offset, offset + unit))
    assert (env.optimal_gain - offset, env.span) == pytest.approx(
        (unit / 3, unit / 0.75), rel=1e-6, abs=0
    )


@pytest.mark.slow
def test_traced_tables_are_solved_or_fail_the_run():
    def outcome(stay, pay):
        env = Tabular(jnp.array([[[stay, 0.25]], [[0.5, 0.5]]]), jnp.array([[0], [pay]]))
        return env.optimal_gain, uj.run(uj.UCCRL(), env, jax.random.key(0), 1).status

    gain, status = jax.vmap(outcome)(jnp.array([0.75, 0.25, 0.75]), jnp.array([1.0, 1, 5]))
    np.testing.assert_allclose(gain, [1 / 3, np.nan, np.nan])
    assert status.tolist() == [0, uj.Status.BAD_SETTING, uj.Status.BAD_SETTING]


def test_samples_follow_the_table():
    env = riverswim()
    states, _ = jax.vmap(lambda k: env.step(env.noise(k), jnp.float32([2]), 1))(keys(40_000))
    shares = np.bincount(np.int32(states[:, 0]), minlength=6) / 40_000
    np.testing.assert_allclose(shares, env.transitions[2, 1], atol=0.01)
    assert not shares[env.transitions[2, 1] == 0].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [[[0.5, 0.6]], [[0, 1]]]}, r"transitions\[0, 0\]"),
        ({"transitions": [[[1.5, -0.5]], [[0, 1]]]}, r"transitions\[0, 0\]"),
        ({"transitions": [[[1, 0]], [[1]]]}, "transitions has rows"),
        ({"rewards": [[0, 1]]}, "transitions must have shape"),
        ({"rewards": [[0], [5]]}, "reward_range"),
        ({"start": 2}, "start"),
    ],
)
def test_refuses(change, message):
    with pytest.raises(ValueError, match=message):
        Tabular(**{"transitions": [[[0, 1]], [[1, 0]]], "rewards": [[0], [1]]} | change)


def test_a_slightly_better_action_is_found_where_the_gain_is_not_the_starts():
    """The start leads to a state that pays 1, or to one that can stay put or go round a loop."""
    loop = 0.25 + 2.0**-16
    transitions = np.eye(4)[[[1, 1], [1, 1], [2, 3], [2, 2]]]
    transitions[0] = [0, 0.5, 0.5, 0]
    env = uj.envs.Tabular(transitions, [[0, 0], [1, 1], [0.125, 0], [loop, loop]])
    assert env.optimal_gain == (1 + loop / 2) / 2
