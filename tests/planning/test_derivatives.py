"""The planner's derivatives, against finite differences of a planner in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import reference

STATES, ACTIONS = 6, 2
PAIRS = STATES, ACTIONS


def solution(r, p, bonus, radius, max_span, max_reward, tol=0.0):
    plan = uj.extended_value_iteration(
        r, p, bonus, radius, max_span=max_span, max_reward=max_reward, tol=tol
    )
    return jnp.append(plan.gain, plan.bias)


jacobian = jax.jit(jax.jacrev(solution, range(6)))


def problem(r, p, bonus=0.0, radius=0.0, max_span=np.inf, max_reward=1.0):
    radii = (np.broadcast_to(x, PAIRS) for x in (bonus, radius))
    return [np.float32(x).astype(float) for x in (r, p, *radii, max_span, max_reward)]


def derivatives(arguments, tol=0.0):
    """For each argument, those of the gain and then of the bias, along a first axis."""
    return [np.asarray(x, float) for x in jacobian(*map(np.float32, [*arguments, tol]))]


def plain_solution(r, p, bonus, radius, max_span, max_reward):
    """Figure 2 of Jaksch et al. (2010), with the span truncated."""
    v = np.zeros(len(r))
    for _ in range(100_000):
        order, q = np.argsort(v), p / np.maximum(p.sum(axis=-1, keepdims=True), 1e-9)
        q[..., order[-1]] = np.minimum(q[..., order[-1]] + radius / 2, 1)
        for state in order[:-1]:
            q[..., state] = np.maximum(q[..., state] - np.maximum(q.sum(axis=-1) - 1, 0), 0)
        best = (np.minimum(r + bonus, max_reward) + q @ v).max(axis=1)
        change = np.minimum(best, best.min() + max_span) - v
        if np.ptp(change) < 1e-13:
            return np.append(change.mean(), v - v.min())
        v += 0.7 * (change - change[0])
    raise AssertionError("no convergence")


def random_problem(kind, rng):
    p = rng.dirichlet(np.ones(STATES), PAIRS)
    r, bonus, radius = rng.random((3, *PAIRS)) * np.array([0.8, 0.1, 0.5])[:, None, None]
    if kind in ("sparse", "periodic"):
        ahead = (np.arange(STATES) - np.arange(STATES)[:, None, None]) % 3
        p *= ahead == 1 if kind == "periodic" else ahead < 2
        p, radius = p / p.sum(axis=-1, keepdims=True), 0 * radius
    if kind == "unknown":
        p[0], radius[0] = 0, 2.5
    if kind == "clipped":
        r[0], bonus[0] = 0.7, 0.5
    return problem(r, p, bonus, radius, 0.15 if kind == "truncated" else 100, 1.0)


def errors(kind, seed):
    """For each argument, the error of the derivatives along a direction that keeps it valid."""
    rng = np.random.default_rng(seed)
    arguments, step = random_problem(kind, rng), 1e-7
    base, found = plain_solution(*arguments), []
    for i, slopes in enumerate(derivatives(arguments)):
        towards = rng.random(arguments[i].shape)
        if i == 1:
            towards = rng.dirichlet(np.ones(STATES), PAIRS) - arguments[1]
        moved = [x + step * towards if j == i else x for j, x in enumerate(arguments)]
        expected = (plain_solution(*moved) - base) / step
        found.append(abs(slopes.reshape(len(base), -1) @ towards.ravel() - expected))
    return np.array(found)


@pytest.mark.parametrize("kind", ["dense", "sparse", "periodic", "unknown", "clipped", "truncated"])
def test_gain_and_bias_match_finite_differences(kind):
    for seed in range(3):
        assert errors(kind, seed).max() < 2e-5


def river():
    data = reference("riverswim6")
    return np.array(data["R"]), np.array(data["P"])


def stationary(chain):
    return np.linalg.lstsq(np.vstack([chain.T - np.eye(6), np.ones(6)]), np.eye(7)[-1])[0]


@pytest.mark.parametrize("tol", [0, 0.9])
def test_the_gradient_in_the_rewards_is_the_stationary_law(tol):
    """The best reward equals max_reward here, so it can only fall, and its radius adds nothing."""
    r, p = river()
    law = np.stack([np.zeros(6), stationary(p[:, 1])], axis=1)
    in_rewards, _, in_bonus, *_ = derivatives(problem(r, p), tol)
    np.testing.assert_allclose(in_rewards[0], law, atol=1e-6)
    np.testing.assert_allclose(in_bonus[0], np.where(r == 1, 0, law), atol=1e-6)


def test_tied_actions_share_one_gradient():
    r, p = (x[:, [1, 1]] for x in river())
    in_rewards = derivatives(problem(r, p))[0][0]
    np.testing.assert_allclose(in_rewards[:, 0], stationary(p[:, 0]), atol=1e-6)
    assert not in_rewards[:, 1].any()


def test_a_huge_penalty_in_a_state_that_is_never_reached_changes_nothing():
    r, p, *_ = random_problem("dense", np.random.default_rng(0))
    p[..., 0], p[..., 1] = 0, p[..., 0] + p[..., 1]
    mild, huge = (derivatives(problem(np.vstack([[x, x], r[1:]]), p)) for x in (-1, -1e20))
    np.testing.assert_allclose(huge[0][0], mild[0][0], atol=1e-6)
    np.testing.assert_allclose(huge[1][0, ..., 1:], mild[1][0, ..., 1:], atol=1e-6)


def halves(leak):
    """Two cycles of three states, each with a mean reward of ½, that leak into each other."""
    chain = np.eye(6)[[1, 2, 0, 4, 5, 3]]
    chain[0, [1, 3]], chain[3, [4, 0]] = (1 - leak, leak), (1 - 3 * leak, 3 * leak)
    return np.tile([[0.25], [0.5], [0.75]], (2, 2)), np.stack([chain, chain], axis=1)


@pytest.mark.parametrize("leak", [1e-2, 1e-4, 1e-6, 1e-8, 1e-12])
def test_a_chain_that_nearly_splits_gives_the_right_law_or_nan(leak):
    r, p = halves(leak)
    law = derivatives(problem(r, p))[0][0, :, 0]
    is_right = np.allclose(law, stationary(p[:, 0]), rtol=0.01)
    assert is_right or (leak < 1e-4 and np.isnan(law).all())


def test_derivatives_that_do_not_exist_are_nan():
    r, p = halves(0)
    unequal = problem(r * np.repeat([1, 0.5], 3)[:, None], p)
    good = problem(*river())
    bad = [[*good[:i], -good[i] - 1, *good[i + 1 :]] for i in range(1, 6)]
    for arguments in (problem(r, p), unequal, *bad):
        assert all(np.isnan(x).all() for x in derivatives(arguments))


def test_forward_mode_under_vmap_agrees():
    r, p = river()
    radii = np.float32([0, 0.1, 0.3])

    def slope(radius):
        return jax.jvp(lambda x: solution(r, p, 0, x, np.inf, 1), [radius], [jnp.float32(1)])[1]

    expected = [derivatives(problem(r, p, radius=x))[3].sum(axis=(1, 2)) for x in radii]
    np.testing.assert_allclose(jax.vmap(slope)(radii), expected, rtol=1e-4, atol=1e-5)


def test_refusals():
    r, p = (np.float32(x) for x in river())

    def gain(r):
        return uj.extended_value_iteration(r, p, 0, 0).gain

    with pytest.raises(ValueError, match="rewards reach 2"):
        jax.grad(gain)(2 * r)
    with pytest.raises(TypeError, match="first derivatives only"):
        jax.eval_shape(jax.hessian(gain), r)
