import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import SCHEDULES, assert_same_bits, keys, member, riverswim, walk
from uccrl_jax import Status

TILT, KEY = uj.envs.CosineTilt(), jax.random.key(0)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_bad_step_stops_its_own_seed_only(schedule):
    def broken(state, reward, mean):
        def step(noise, s, a):
            is_late = s[0] == 149
            return jnp.where(is_late, state, s + 1), jnp.where(is_late, reward, 0.5)

        env = walk(
            reset=lambda key: [0.0],
            step=step,
            high=1000,
            mean_reward=lambda s, a: jnp.where(s[0] == 149, mean, 0.5),
        )
        return uj.run(uj.UCCRLKD(cells=2), env, KEY, 300, record=[149, 150], schedule=schedule)

    cases = [
        (150, 0.5, 0.5, 0),
        (np.nan, 0.5, 0.5, Status.BAD_STATE),
        (-0.01, 0.5, 0.5, Status.BAD_STATE),
        (150, np.nan, 0.5, Status.BAD_REWARD),
        (150, 1.001, 0.5, Status.BAD_REWARD),
        (150, 0.5, -1, Status.BAD_REWARD),
        (np.inf, np.inf, 0.5, Status.BAD_STATE | Status.BAD_REWARD),
    ]
    *values, status = np.float32(cases).T
    result = jax.vmap(broken)(*values)
    np.testing.assert_array_equal(result.status, status)
    assert result.ok.tolist() == [True] + [False] * 6
    assert result.failed_at.tolist() == [-1] + [150] * 6
    np.testing.assert_array_equal(result.reward, [[74.5, 75, 150]] + [[74.5, np.nan, np.nan]] * 6)
    assert result.state.stats.visits[1].sum() == 149


def test_a_step_that_calls_the_host_runs_once_and_never_out_of_bounds():
    calls = []

    def step(noise, s, a):
        return jax.pure_callback(lambda s: calls.append(s[0]) or s, jax.typeof(s), s) + 1, s[0] / 8

    env = walk(reset=lambda key: [0.0], step=step, high=5)
    result = uj.run(uj.UCCRL(cells=1), env, KEY, 100, record=[5], schedule="blocks")
    assert (result.failed_at, result.reward[0]) == (6, 10 / 8)
    assert calls == [0, 1, 2, 3, 4, 5]


def test_a_bad_start_fails_at_step_0_and_stays_failed():
    env = walk(reset=lambda key: [2.0])
    result = uj.run(uj.UCCRL(cells=2), env, KEY, 10, schedule="blocks")
    result = uj.resume(result.state, env, 10, schedule="blocks")
    assert (result.status, result.failed_at, result.step[-1]) == (Status.BAD_STATE, 0, 20)
    assert np.isnan(result.reward).all()


@pytest.mark.slow
def test_a_bad_traced_setting_fails_the_run():
    def status(delta, theta):
        env = uj.envs.CosineTilt(theta=theta)
        return uj.run(uj.UCCRL(delta=delta), env, KEY, 10, schedule="blocks").status

    got = jax.vmap(status)(jnp.float32([0.1, 2, 0.1]), jnp.float32([0.5, 0.5, 2]))
    assert got.tolist() == [0, Status.BAD_SETTING, Status.BAD_SETTING]


@pytest.mark.slow
def test_a_planner_out_of_sweeps_is_counted_but_not_fatal():
    result = uj.run(uj.UCCRL(max_sweeps=1), riverswim(), KEY, 5000, schedule="blocks")
    assert result.ok
    assert result.status == Status.NOT_CONVERGED
    assert 0 < result.unconverged <= result.episodes[-1]


def test_the_last_step_that_fits_in_the_clock():
    env = walk()
    state = uj.run(uj.UCCRL(cells=2), env, KEY, 10, schedule="blocks").state
    late = state._replace(t=jnp.int32(2**31 - 11))
    result = uj.resume(late, env, 10, schedule="blocks")
    assert (bool(result.ok), int(result.step[-1])) == (True, 2**31 - 1)
    assert result.state.stats.visits.sum() == 20
    with pytest.raises(ValueError, match="already taken"):
        uj.resume(late, env, 11)
    traced = jax.jit(lambda state: uj.resume(state, env, 11, schedule="blocks"))(late)
    assert traced.status == Status.TOO_LONG


@pytest.mark.parametrize(("kind", "schedule"), [(uj.UCCRLKD, "blocks"), (uj.UCCRL, "lanes")])
@pytest.mark.slow
def test_one_step_one_cell_one_action_on_the_edge(kind, schedule):
    low, width = np.float32(0.1), np.float32(0.6)
    assert low + width > np.float32(0.7)
    env = walk(
        reset=lambda key: [0.1],
        step=lambda z, s, a: (0 * s + low + width, 1.0),
        low=0.1,
        high=0.7,
        num_actions=1,
    )
    first = uj.run(kind(), env, KEY, 1, record=1, schedule=schedule)
    assert first.state.agent.cells == (1,)
    assert (first.step.tolist(), first.reward.tolist(), first.status) == ([1], [1], 0)
    assert np.isnan(first.regret).all()
    rest = uj.resume(first.state, env, 999, record=1, schedule=schedule)
    assert (rest.reward.tolist(), rest.status) == ([1000], 0)
    assert rest.state.stats.counts[0, 0, -1] == 1000


def test_both_kinds_of_key_give_the_same_run():
    typed, raw = (
        uj.run(uj.UCCRL(cells=2), walk(), key, 10, schedule="blocks")
        for key in (jax.random.key(3), jax.random.PRNGKey(3))
    )
    assert_same_bits(typed, raw)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"steps": 0}, ValueError, "steps"),
        ({"steps": 2**31}, ValueError, "steps"),
        ({"steps": 10.5}, ValueError, "steps"),
        ({"steps": np.nan}, ValueError, "steps"),
        ({"total_steps": 5}, ValueError, "total_steps"),
        ({"schedule": "gpu"}, ValueError, "unknown schedule"),
        ({"key": 0}, TypeError, "key must be a JAX key"),
        ({"key": keys(2)}, ValueError, "use jax.vmap"),
        ({"agent": uj.UCCRL}, TypeError, "agent"),
        ({"env": "cosine-tilt"}, TypeError, "env"),
    ],
)
def test_run_refuses(change, error, message):
    with pytest.raises(error, match=message):
        uj.run(**{"agent": uj.UCCRL(), "env": TILT, "key": KEY, "steps": 10} | change)


def test_steps_cannot_be_traced():
    with pytest.raises(TypeError, match="steps is compiled in"):
        jax.jit(lambda steps: uj.run(uj.UCCRL(), TILT, KEY, steps))(10)


def test_resume_refuses():
    result = uj.run(uj.UCCRL(cells=2), walk(), KEY, 10, schedule="blocks")
    with pytest.raises(ValueError, match="other bounds"):
        uj.resume(result.state, walk(high=2), 10)
    with pytest.raises(ValueError, match="another kind"):
        uj.resume(result.state, TILT, 10)
    with pytest.raises(ValueError, match="steps 11 to 20"):
        uj.resume(result.state, walk(), 10, record=[5])
    with pytest.raises(TypeError, match=r"result\.state"):
        uj.resume(result, walk(), 10)
    with pytest.raises(ValueError, match="holds a batch"):
        uj.resume(member(result.state, np.newaxis), walk(), 10)


def test_resolved_settings_can_be_used_again():
    first = uj.run(uj.UCCRL(cells=2), walk(), KEY, 10, schedule="blocks")
    assert_same_bits(uj.run(first.state.agent, walk(), KEY, 10, schedule="blocks"), first)


def test_stacked_settings_need_vmap():
    values = jnp.float32([0.5, 0.6])
    with pytest.raises(ValueError, match="scale holds a batch"):
        uj.run(jax.vmap(lambda x: uj.UCCRL(scale=x))(values), TILT, KEY, 10)
    with pytest.raises(ValueError, match="theta holds a batch"):
        uj.run(uj.UCCRL(), jax.vmap(lambda x: uj.envs.CosineTilt(theta=x))(values), KEY, 10)
