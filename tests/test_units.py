"""No answer depends on the units of rewards, or on where their zero is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import riverswim, walk

UNITS = [(0, 1e-6), (0, 1e-20), (0, 1e12), (2.0**20, 16), (-(2.0**20), 16)]


@pytest.mark.parametrize(("offset", "unit"), UNITS)
@pytest.mark.parametrize("fit", ["kbrl", "kbsf"])
@pytest.mark.parametrize("plan", [{"discount": 0.9}, {"horizon": 40, "discount": 0.9}])
def test_kbrl(offset, unit, fit, plan):
    """Action 0 pays a little at once. Action 1 walks to the end, which pays more."""
    states, actions = np.repeat(np.arange(5.0), 2)[:, None], np.tile([0, 1], 5)
    following = np.where(actions[:, None] == 1, np.minimum(states + 1, 4), 0)
    rewards = offset + unit * np.where(actions == 1, states[:, 0] == 4, 0.125)
    options = {"num_actions": 2, "bandwidth": 0.1}
    options |= {"representatives": states[::2]} if fit == "kbsf" else {}
    model = getattr(uj, f"fit_{fit}")(states, actions, rewards, following, **options)
    solution, left = model.solve(**plan), 0.9 ** plan.get("horizon", np.inf)
    assert solution.act(states, 0).tolist() == [1] * 10
    expected = (offset * (1 - left) + unit * (0.9**4 - left)) / 0.1
    assert float(solution.value([0.0], 0)) == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize("is_pit", [False, True])
def test_kbrl_with_a_huge_penalty_that_is_never_paid(is_pit):
    """Action 2 is forbidden, or leads to a pit. Action 1 walks to the end, which pays most."""
    states, actions = np.repeat(np.arange(11.0), 3), np.tile([0, 1, 2], 11)
    following = np.choose(actions, [0 * states, np.minimum(states + 1, 9), 10 * is_pit])
    following = np.where(states == 10, 10 * is_pit, following)
    rewards = np.choose(actions, [0.1, states == 9, -1e6])
    rewards = np.where((states == 10) & is_pit, -1e6, rewards)
    batch = states[:, None], actions, rewards, following[:, None]
    solution = uj.fit_kbrl(*batch, num_actions=3, bandwidth=0.02).solve(discount=0.9)
    assert (solution.converged, solution.act(states[:30, None]).tolist()) == (True, [1] * 30)
    assert float(solution.value([0.0])) == pytest.approx(0.9**9 / 0.1, rel=1e-5)


@pytest.mark.parametrize(("offset", "unit"), UNITS)
def test_extended_value_iteration(offset, unit):
    river = riverswim()
    rewards = offset + unit * np.round(128 * np.float64(river.rewards)) / 128
    plan = uj.extended_value_iteration(rewards, river.transitions, 0, 0, max_reward=np.inf)
    assert (plan.converged, plan.policy.tolist()) == (True, [1] * 6)
    assert float(plan.gain) == pytest.approx(
        offset + unit * 0.4286224, rel=1e-5 if not offset else 1e-7, abs=0
    )
    assert float(plan.bias.max()) == pytest.approx(unit * river.span, rel=1e-4, abs=0)


@pytest.mark.parametrize("radius", [0, 0.1])
def test_extended_value_iteration_with_a_huge_penalty_that_is_never_paid(radius):
    river = riverswim()
    p, r = (
        np.pad(river.transitions, [(0, 1), (0, 0), (0, 1)]),
        np.pad(river.rewards, [(0, 1), (0, 0)]),
    )
    p[6, :, 0], r[6] = 1, -1e5
    plan = uj.extended_value_iteration(r, p, 0, radius)
    without = uj.extended_value_iteration(river.rewards, river.transitions, 0, radius)
    assert (plan.converged, plan.policy[:6].tolist()) == (True, [1] * 6)
    assert float(plan.gain) == pytest.approx(float(without.gain), abs=1e-5)


def far_from_zero(**declared):
    """It pays 20 more in exactly 603 of every 2,000 steps."""

    def step(z, s, a):
        return (s + 1) % 2000, 1e6 + jnp.where(s[0] < 603, 20.0, 0.0)

    return walk(
        reset=lambda key: [0.0], step=step, high=2000, reward_range=(1e6, 1e6 + 20), **declared
    )


@pytest.mark.long
def test_regret_far_from_zero(tmp_path):
    env = far_from_zero(optimal_gain=1_000_006.03)
    assert env.optimal_gain == pytest.approx(1_000_006.03, abs=1e-8)
    result = uj.run(uj.UCCRL(cells=1), env, jax.random.key(0), 10**7, record=1)
    assert abs(result.regret) < 20
    assert result.regret_error == 10**7 / 32  # float32 may have moved each reward by that much
    data = uj.sweep(uj.UCCRL(cells=1), env, 2, 10**7, record=1, out=tmp_path)
    assert (data.regret[0, 0], data.regret_error) == (result.regret, result.regret_error)
    assert data.optimal_gain == env.optimal_gain
    row = uj.report(data, "reward").iloc[0]
    assert row.low < 10**7 * 1_000_006.03 < row.high
    with pytest.raises(FileExistsError, match=r"optimal_gain = 1000006\.0[23]"):
        uj.sweep(
            uj.UCCRL(cells=1),
            far_from_zero(optimal_gain=1_000_006.01),
            2,
            10**7,
            record=1,
            out=tmp_path,
        )


@pytest.mark.slow
def test_a_finite_model_and_a_subclass_far_from_zero():
    class Declared(uj.envs.Tabular):
        optimal_gain = 1e6 + 1 / 3

    cycle = np.roll(np.eye(3), 1, axis=1)[:, None], 1e6 + np.eye(3)[:, :1]
    for kind in (uj.envs.Tabular, Declared):
        env = kind(*cycle, reward_range=(1e6, 1e6 + 20))
        result = uj.run(uj.UCCRL(), env, jax.random.key(0), 300_000, record=1, diagnostics=True)
        assert abs(result.regret) + abs(result.pseudo_regret) < 2
        assert result.diagnostics.pessimistic == 0
