import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj

QUERIES = np.random.default_rng(9).random((7, 2))


def batch(count=80, seed=0):
    rng = np.random.default_rng(seed)
    return (
        rng.random((count, 2)),
        rng.integers(0, 3, count),
        rng.normal(size=count),
        rng.random((count, 2)),
    )


def gauss(x, points, bandwidth):
    return np.exp(-((x[:, None] - points) ** 2).sum(-1) / (2 * bandwidth**2))


def averages(weights, actions, targets, beta=0.0):
    """[X, A]: Σw·target/(β + Σw) over each action's samples."""
    own = [weights * (actions == a) for a in range(3)]
    return np.stack([w @ targets / (beta + w.sum(axis=1)) for w in own], axis=1)


@pytest.mark.parametrize("beta", [0.0, 0.3])
@pytest.mark.parametrize(("horizon", "discount"), [(4, None), (None, 0.8), (4, 0.8)])
def test_kbrl_matches_the_formulas(horizon, discount, beta):
    s, a, r, following = batch()
    ends = np.arange(80) % 7 == 0
    values, stages = np.zeros(80), []
    for _ in range(horizon or 200):
        stages.insert(0, r + (discount or 1) * ~ends * values)
        values = averages(gauss(following, s, 0.2), a, stages[0], beta).max(axis=1)
    model = uj.fit_kbrl(s, a, r, following, num_actions=3, bandwidth=0.2, beta=beta, terminals=ends)
    solution = model.solve(horizon=horizon, discount=discount)
    assert solution.converged
    for stage in range(horizon or 1):
        expected = averages(gauss(QUERIES, s, 0.2), a, stages[stage], beta)
        np.testing.assert_allclose(solution.q(QUERIES, stage), expected, atol=3e-5)
        np.testing.assert_array_equal(solution.act(QUERIES, stage), expected.argmax(axis=1))


def test_kbsf_solves_the_small_model():
    s, a, r, following = batch()
    points = np.random.default_rng(1).random((9, 2))
    spread = gauss(following, points, 0.1)
    spread /= spread.sum(axis=1, keepdims=True)
    rewards = averages(gauss(points, s, 0.2), a, r)
    p = np.stack([averages(gauss(points, s, 0.2), a, column) for column in spread.T], axis=2)
    values = np.zeros(9)
    for _ in range(200):
        values = (rewards + 0.8 * p @ values).max(axis=1)
    model = uj.fit_kbsf(
        s, a, r, following, representatives=points, num_actions=3, bandwidth=0.2, spread=0.1
    )
    np.testing.assert_allclose(model.solve(discount=0.8).value(points), values, atol=3e-5)


@pytest.mark.parametrize("sizes", [(100, 600, 3600), (100, 3600, 100_000)], ids=["kbrl", "kbsf"])
@pytest.mark.long
def test_the_error_falls_as_the_sample_grows(sizes):
    """With s' = s/2 + a/2 + noise and r = s + noise, V(s) = (s + γ/(2 − 2γ))/(1 − γ/2)."""
    x, errors = np.linspace(0.1, 0.9, 50)[:, None], []
    for count in sizes:
        rng = np.random.default_rng(count)
        s, a = rng.uniform(-0.2, 1.2, (4, count, 1)), rng.integers(0, 2, (4, count))
        data = (
            s,
            a,
            s[..., 0] + rng.normal(0, 0.3, a.shape),
            (s + a[..., None]) / 2 + rng.uniform(-0.1, 0.1, s.shape),
        )
        fit = uj.fit_kbrl
        if sizes[-1] > 10_000:
            fit = functools.partial(
                uj.fit_kbsf, representatives=np.linspace(-0.2, 1.2, 60)[:, None]
            )

        def values(*data, fit=fit, count=count):
            return (
                fit(*data, num_actions=2, bandwidth=0.25 * count**-0.2).solve(discount=0.5).value(x)
            )

        errors.append(
            abs(np.asarray(jax.jit(jax.vmap(values))(*data)) - (x[:, 0] + 0.5) / 0.75).mean()
        )
    assert errors[0] > errors[1] > errors[2]
    assert errors[0] > 2 * errors[2]
    assert errors[2] < 0.03


def test_vmaps_over_bandwidths_with_a_metric_and_a_profile():
    s, a, r, following = batch()

    def q(bandwidth):
        own = {"metric": lambda x, y: jnp.abs(x[0] - y[0]), "profile": lambda z: 1 / (1 + z**4)}
        return (
            uj.fit_kbrl(s, a, r, following, num_actions=3, bandwidth=bandwidth, **own)
            .solve(horizon=1)
            .q(QUERIES)
        )

    expected = [averages(1 / (1 + ((QUERIES[:, :1] - s[:, 0]) / h) ** 4), a, r) for h in (0.1, 0.4)]
    np.testing.assert_allclose(jax.vmap(q)(jnp.float32([0.1, 0.4])), expected, atol=1e-5)


def test_far_from_the_data_the_nearest_sample_decides_and_untried_actions_lose():
    model = uj.fit_kbrl([[0], [1]], [0, 0], [-1, -2], [[0], [1]], num_actions=2, bandwidth=0.01)
    np.testing.assert_array_equal(
        model.solve(horizon=1).q([[-50], [50]]), [[-1, -np.inf], [-2, -np.inf]]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"states": [0.0, 1.0]}, r"states must have shape \[N, d\]"),
        ({"actions": [0, 2]}, r"actions\[1\]"),
        ({"rewards": [0, np.nan]}, r"rewards\[1\] is NaN"),
        ({"next_states": [[0.0]]}, "next_states must have shape"),
        ({"bandwidth": 0}, "bandwidth"),
        ({"metric": jnp.subtract}, r"metric must return one number, got float32\[1\]"),
        ({"profile": lambda z: (z, z)}, r"profile must return one number, got float32\[2\]"),
        (
            dict.fromkeys(["states", "next_states"], np.zeros((20_000, 1)))
            | dict.fromkeys(["actions", "rewards"], np.zeros(20_000)),
            "use fit_kbsf",
        ),
    ],
)
def test_refuses(change, message):
    given = {"states": [[0], [1]], "actions": [0, 1], "rewards": [0, 1], "next_states": [[0], [1]]}
    with pytest.raises(ValueError, match=message):
        uj.fit_kbrl(**given | {"num_actions": 2, "bandwidth": 0.1} | change)


def test_out_of_a_profiles_reach_is_not_the_end():
    s, a, _, following = batch()
    settings = {"num_actions": 3, "bandwidth": 0.02, "profile": lambda z: jnp.maximum(0, 1 - z)}
    model = uj.fit_kbsf(s, a, np.ones(80), following, representatives=QUERIES, **settings)
    solution = model.solve(discount=0.9)
    np.testing.assert_allclose(jax.jit(solution.q)(QUERIES, 5), 10, rtol=1e-4)


def test_solve_refuses():
    model = uj.fit_kbrl([[0], [1]], [0, 0], [-1, -2], [[0], [1]], num_actions=2, bandwidth=0.01)
    with pytest.raises(ValueError, match="give a horizon"):
        model.solve()
    with pytest.raises(ValueError, match="discount"):
        model.solve(discount=1)
    with pytest.raises(ValueError, match="stage"):
        model.solve(horizon=1).act([0], stage=1)
