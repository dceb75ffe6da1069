import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import uccrl_jax as uj
from tests.helpers import reference
from uccrl_jax.planning import tables
from uccrl_jax.planning.extended import optimistic_backup
from uccrl_jax.planning.value_iteration import greedy, value_iteration

CASES = reference("evi_cases")["cases"] + reference("scopt_cases")["cases"]


def best_gain(rewards, p, radius):
    """A linear program over occupancies x(s,a,s'), with slacks for |x − x(s,a)·p|."""
    states, actions = rewards.shape
    size = p.size
    of_pair = np.kron(np.eye(states * actions), np.ones(states))
    gap = np.eye(size) - p.reshape(-1, 1) * (of_pair.T @ of_pair)
    inflow = np.tile(np.eye(states), states * actions)
    outflow = np.kron(np.eye(states), np.ones(actions * states))
    flows = np.vstack([inflow - outflow, np.ones(size)])
    ball = -radius.reshape(-1, 1) * of_pair
    limits = np.block([[gap, -np.eye(size)], [-gap, -np.eye(size)], [ball, of_pair]])
    solution = linprog(
        np.concatenate([-np.repeat(rewards.ravel(), states), np.zeros(size)]),
        A_ub=limits,
        b_ub=np.zeros(len(limits)),
        A_eq=np.hstack([flows, np.zeros_like(flows)]),
        b_eq=np.eye(states + 1)[-1],
    )
    return -solution.fun


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_matches_reference(case):
    plan = uj.extended_value_iteration(
        *(case[name] for name in ("r_hat", "p_hat", "r_radius", "l1_radius")),
        max_reward=case["r_max"],
        max_span=case.get("span_constraint", np.inf),
    )
    assert plan.converged
    assert abs(plan.gain - case["gain"]) < 1e-5
    np.testing.assert_allclose(plan.bias, case["bias"], atol=1e-3)
    if "policy" in case:
        clear = np.array(case["action_gap"]) > 1e-3
        np.testing.assert_array_equal(plan.policy[clear], np.array(case["policy"])[clear])


@pytest.mark.parametrize(
    ("kind", "seed"), list(itertools.product(["dense", "sparse", "periodic", "tied"], range(10)))
)
def test_matches_linear_program(kind, seed):
    rng = np.random.default_rng(seed)
    states, actions = 6, 3
    p = rng.dirichlet(np.full(states, 1 if kind == "dense" else 0.2), (states, actions))
    rewards, bonus = rng.random((2, states, actions)) * np.array([1, 0.1])[:, None, None]
    radius = rng.choice([0.02, 0.1, 0.5, 2.5], (states, actions), p=[0.5, 0.3, 0.15, 0.05])
    if kind == "periodic":  # every action leads to the next of three classes
        p *= (np.arange(states)[:, None, None] + 1) % 3 == np.arange(states) % 3
        p, radius = (p + 0.1 * (p > 0)) / (p + 0.1 * (p > 0)).sum(-1, keepdims=True), 0 * radius
    if kind == "tied":
        p[:, 1], rewards, bonus = p[:, 0], np.round(rewards * 2) / 2, 0 * bonus
    plan = uj.extended_value_iteration(rewards, p, bonus, radius)
    optimistic = np.minimum(rewards + bonus, 1)
    assert plan.converged
    assert abs(plan.gain - best_gain(optimistic, p, radius)) < 1e-5
    played = np.arange(states)[:, None], np.asarray(plan.policy)[:, None]
    assert abs(plan.gain - best_gain(optimistic[played], p[played], radius[played])) < 1e-4


@given(st.integers(0, 10**6), st.floats(0, 2.5))
def test_backup_is_the_best_value_in_the_ball(seed, radius):
    rng = np.random.default_rng(seed)
    p, values = rng.dirichlet(np.ones(5), (5, 1)), rng.integers(0, 4, 5).astype(np.float32)
    got = one_backup(p.astype(np.float32), np.full((5, 1), radius, np.float32), values)
    eye, none = np.eye(5), np.zeros(5)
    limits = np.block([[eye, -eye], [-eye, -eye], [none, none + 1]])
    bounds = [*p[0, 0], *-p[0, 0], radius]
    best = linprog([*-values, *none], limits, bounds, [[*none + 1, *none]], [1])
    assert got[0, 0] == pytest.approx(-best.fun, abs=1e-5)


@jax.jit
def one_backup(p, radius, values):
    return optimistic_backup(0 * radius, p, radius)(values)


def test_converges_at_a_span_that_float32_cannot_resolve_to_tol():
    states = 200
    p = np.eye(states)[np.minimum(np.arange(states) + 1, states - 1)][:, None]
    plan = uj.extended_value_iteration(np.eye(states)[:, -1:], p, 0, 0, tol=1e-12)
    assert plan.converged
    assert plan.gain == pytest.approx(1, abs=2e-4)


def test_reports_a_miss():
    data = reference("riverswim6")
    plan = uj.extended_value_iteration(data["R"], data["P"], 0, 0, max_iter=3)
    assert (bool(plan.converged), int(plan.iterations)) == (False, 3)


def test_vmaps_over_radii():
    data = reference("riverswim6")
    solve = jax.vmap(lambda r: uj.extended_value_iteration(data["R"], data["P"], 0, r).gain)
    np.testing.assert_allclose(solve(np.float32([0, 0.1])), [data["gain"], 8 / 15], atol=1e-5)


def test_ties_go_to_the_highest_priority():
    q = np.float32([[1, 1 + 1e-7, 0], [1, 1.001, 1]])
    assert greedy(q, np.float32([[0.5, 0.1, 0.9], [0.5, 0.1, 0.9]])).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [0.0, 1.0]}, "rewards must have shape"),
        ({"rewards": [[0.0], [np.nan]]}, "rewards must be finite"),
        ({"transitions": np.eye(2)}, "transitions must have shape"),
        ({"transitions": [[[1, 0]], [[0.5, 0.4]]]}, r"transitions\[1, 0\]"),
        ({"reward_radius": [0.1, 0.1]}, "reward_radius"),
        ({"transition_radius": -1}, "transition_radius"),
        ({"rewards": [[2.0], [5.0]]}, "raise max_reward"),
        ({"max_span": 0}, "max_span"),
    ],
)
def test_refuses(change, message):
    given = {"rewards": [[0.0], [1.0]], "transitions": [[[0, 1]], [[1, 0]]]}
    with pytest.raises(ValueError, match=message):
        uj.extended_value_iteration(**given | {"reward_radius": 0, "transition_radius": 0} | change)


def test_an_anchor_bounds_the_good_states_and_leaves_the_bad():
    """State 0 leads slowly to state 1, which pays ½. State 2 pays 1, but cannot be reached."""
    p, r = np.float32([[[0.99, 0.01, 0]], [[0, 1, 0]], [[0, 0, 1]]]), np.float32([[0], [0.5], [1]])
    start, anchor = jax.numpy.zeros(3), np.float32([0, 1, 0])
    plan = value_iteration(
        tables.backup(p, r), start, tol=1e-5, max_iter=5000, max_span=2, anchor=anchor
    )
    assert plan.gain == pytest.approx(0.5, abs=1e-4)
    np.testing.assert_allclose(plan.bias, [0, 50, 52], atol=0.01)


@pytest.mark.parametrize(("link", "lead"), [(0, 20), (0.001, 5)])
def test_leaps_settle_states_that_barely_communicate(link, lead):
    """State 1 pays 0.005 more than state 0, which leads to it with probability `link`."""
    backup = tables.backup(np.float32([[[1 - link, link]], [[0, 1]]]), np.float32([[0.995], [1]]))
    plain, plan = (
        value_iteration(backup, jax.numpy.zeros(2), tol=1e-4, max_iter=300, max_span=20, leaps=x)
        for x in (False, True)
    )
    assert plan.converged
    assert not plain.converged
    assert plan.gain == pytest.approx(0.995 + link * lead, abs=1e-4)
    np.testing.assert_allclose(plan.bias, [0, lead], atol=0.1)


def test_leaps_are_undone_where_they_do_harm():
    """On a long cycle the values' move turns around, so a leap soon points the wrong way."""
    p, r = np.roll(np.eye(12, dtype=np.float32), 1, 1)[:, None], np.eye(12, 1, dtype=np.float32)
    plain, plan = (
        value_iteration(tables.backup(p, r), jax.numpy.zeros(12), tol=1e-4, max_iter=5000, leaps=x)
        for x in (False, True)
    )
    assert plan.converged
    assert int(plan.iterations) < 2.1 * int(plain.iterations)
    np.testing.assert_allclose(plan.bias, (np.arange(12) - 1) % 12 / 12, atol=1e-3)
