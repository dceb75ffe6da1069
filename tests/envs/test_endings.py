import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from uccrl_jax.core.status import Status
from uccrl_jax.sweeps.points import Point
from uccrl_jax.sweeps.store.identity import fingerprint

KEY = jax.random.key(0)


def ledge(**changes):
    """Walk right from a random start, by 0.3 or not at all, and fall off past 1."""

    def step(key, x, move):
        return x + move, -x[0], x[0] + move > 1

    settings = {
        "reset": lambda key: jax.random.uniform(key, (1,), maxval=0.5),
        "step": step,
        "low": 0,
        "high": 1,
        "actions": [0.0, 0.3],
        "reward_range": (-1, 0),
        "time_limit": 5,
    }
    return uj.make_env(**settings | changes)


@pytest.mark.parametrize("schedule", ["blocks", "lanes"])
def test_endings_agree_with_a_plain_loop(schedule, tmp_path):
    env = ledge(mean_reward=lambda x, move: -x[0], optimal_gain=-0.25)
    result = uj.run(uj.UCCRL(cells=2), env, KEY, 400, window=(0, 400), schedule=schedule)
    steps, age, starts = jax.tree.map(np.asarray, result.window), 0, []
    assert result.state.ok
    for t in range(399):
        led, age = steps.obs[t] + np.float32(0.3) * steps.actions[t], age + 1
        assert (steps.terminated[t], steps.truncated[t]) == (led[0] > 1, age == 5)
        assert steps.next_obs[t] == (steps.obs[t + 1] if led[0] > 1 else led)
        if led[0] > 1 or age == 5:
            age, starts = 0, [*starts, steps.obs[t + 1, 0]]
        else:
            assert steps.obs[t + 1] == led
    assert steps.terminated.any()
    assert (steps.truncated & ~steps.terminated).any()
    assert len(set(starts)) == len(starts)
    assert max(starts) < 0.5
    np.testing.assert_allclose(result.pseudo_regret[-1], steps.obs.sum() - 100, atol=1e-3)

    uj.save(tmp_path / "state.npz", result.state)
    loaded = uj.load_state(tmp_path / "state.npz", env=env)
    assert (loaded.spec, loaded.env_state) == (result.state.spec, result.state.env_state)


def test_how_a_task_ends_is_part_of_its_identity():
    def falling(edge):
        return ledge(step=lambda key, x, move: (x + move, 0, x[0] > edge))

    envs = falling(0.5), falling(0.5), falling(0.6), ledge(), ledge(time_limit=6)
    keys = [fingerprint(Point(uj.Uniform(), env, np.ones(1)), False, "").key for env in envs]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 4


def test_a_time_limit_alone_ends_a_discrete_task():
    env = ledge(reset=lambda key: [0], step=lambda key, x, a: (x + 1, 0), high=5, discrete=True)
    state, seen = env.reset(KEY), []
    for _ in range(6):
        state, _ = env.step(env.noise(KEY), state, 0)
        seen.append((*env.observe(state), *env.arrival(state), *env.ended(state)))
    assert seen[3:] == [(4, 4, False, False), (0, 5, False, True), (1, 1, False, False)]
    assert env.spec.time_limit == 5
    assert "time_limit=5" in repr(env)


def test_a_later_start_outside_the_box_fails_the_run():
    def reset(key):
        return jnp.where(jax.random.uniform(key, (1,)) < 0.05, 2.0, 0.5)

    env = ledge(reset=reset, step=lambda key, x, a: (0 * x, 0), time_limit=1)
    state = jax.jit(lambda: uj.run(uj.Uniform(), env, KEY, 400).state)()
    assert state.status == Status.BAD_STATE
    assert state.t > 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step": lambda z, x, a: (x, 0, 1.0)}, r"terminated as one boolean.*float32\[\]"),
        ({"step": lambda z, x, a: (x, 0, x > 1)}, r"got bool\[1\]: reduce it"),
        ({"step": lambda z, x, a: (x, 0, None)}, "one boolean.*got None"),
        ({"step": lambda z, x, a: (x, 0, {})}, "one boolean.*dict"),
        ({"step": lambda z, x, a: (x, 0, False, False, {})}, "not 5 values: give time_limit"),
        *(({"time_limit": x}, "time_limit must be a whole") for x in (0, -1, 2.5, True, 2**31)),
        ({"horizon": 5}, "horizon or time_limit, not both"),
        ({"horizon": 5, "time_limit": None}, "step returns terminated, but"),
        ({"reward_range": (-2, -1)}, "must include 0"),
        ({"masses": lambda x, a, e: jnp.diff(e), "mean_reward": lambda x, a: 0}, "masses cannot"),
    ],
)
def test_refuses(change, message):
    with pytest.raises(ValueError, match=message):
        ledge(**change)


def test_refuses_a_traced_time_limit():
    with pytest.raises(TypeError, match="time_limit is compiled in"):
        jax.eval_shape(lambda limit: ledge(time_limit=limit), 5)
