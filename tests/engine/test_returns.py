import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import assert_same_bits, keys, member, walk
from tests.problems import Lottery
from uccrl_jax.engine.returns import Returns

pytestmark = pytest.mark.slow

KEY, STEPS = jax.random.key(0), 3000
RECORD = [1, 2, 100, 101, 1024, 1500, 2999, STEPS]


def episodes_of(steps, bonus=0.0):
    """The return and the last step of each finished episode, by a plain loop."""
    found, paid = [], 0.0
    rows = zip(*map(np.asarray, (steps.rewards, steps.terminated, steps.truncated)), strict=True)
    for t, (reward, terminated, truncated) in enumerate(rows, 1):
        paid += float(reward) - bonus * terminated
        if terminated or truncated:
            found.append((paid, t))
            paid = 0.0
    return found


def assert_returns(result, episodes):
    for i, t in enumerate(np.asarray(result.step)):
        returns = [paid for paid, end in episodes if end <= t]
        lengths = np.diff([0] + [end for _, end in episodes if end <= t])
        means = [np.mean(returns[k - 20 : k]) for k in range(20, len(returns) + 1)]
        expected = Returns(
            finished_episodes=len(returns),
            recent_return=np.mean(returns[-20:] or math.nan),
            best_return=max(means, default=math.nan),
            total_return=sum(returns),
            recent_length=np.mean(lengths[-20:] if returns else math.nan),
            total_length=sum(lengths),
        )
        found = [np.asarray(getattr(result, name))[i] for name in Returns._fields]
        np.testing.assert_allclose(found, expected, rtol=3e-7, atol=2e-6, err_msg=f"step {t}")


def run(env, steps=STEPS, record=RECORD):
    return uj.run(uj.Uniform(), env, KEY, steps, record=record, window=STEPS)


@pytest.mark.parametrize(("chance", "limit"), [(0.1, 15), (1.0, 15), (0.0, 1400)])
def test_they_are_those_of_a_plain_loop(chance, limit):
    result = run(Lottery(chance, limit))
    assert_returns(result, episodes_of(result.window, -2))


def test_lanes_count_only_the_steps_that_stand_after_walking_ahead():
    def run(key):
        options = {"record": RECORD, "window": STEPS, "schedule": "lanes"}
        return uj.run(uj.UCCRL(cells=2), Lottery(), key, STEPS, **options)

    batch = jax.device_get(jax.vmap(run)(keys(2)))
    for result in (member(batch, i) for i in range(2)):
        assert_returns(result, episodes_of(result.window, -2))


def test_a_saved_run_goes_on_to_the_same_bits_in_mid_episode(tmp_path):
    env, later = Lottery(), [STEPS + t for t in RECORD]
    first, whole = run(env), run(env, 2 * STEPS, later)
    assert first.total_length[-1] < STEPS
    uj.save(tmp_path / "state.npz", first.state)
    state = uj.load_state(tmp_path / "state.npz", env=env)
    assert_same_bits(uj.resume(state, env, STEPS, record=later, window=STEPS), whole)


def test_a_long_episode_is_added_up_exactly():
    steps = 10**6
    result = run(Lottery(0.0, steps), steps, [*RECORD[:7], steps])
    assert result.finished_episodes.tolist() == [0] * 7 + [1]
    assert result.recent_return[-1] == result.total_return[-1] == result.reward[-1]


def test_a_failed_run_has_none():
    result = run(Lottery(0.001, bonus=-5.0))
    is_over = np.asarray(result.step >= result.failed_at)
    assert not result.ok
    assert not is_over.all()
    np.testing.assert_array_equal(result.finished_episodes == -1, is_over)
    np.testing.assert_array_equal(np.isnan(result.total_return), is_over)


def test_a_horizon_has_them_and_a_policy_plays_the_same_episodes():
    env, agent = walk(horizon=7), uj.FixedPolicy(lambda obs, stage: stage % 2)
    result = uj.run(agent, env, KEY, 700, record=[7, 133, 140], window=700)
    assert_returns(result, episodes := episodes_of(result.window))
    found = uj.episode_returns(agent.policy, env, KEY, 100, max_steps=1)
    np.testing.assert_allclose(found, [paid for paid, _ in episodes], rtol=3e-7)


def test_gymnasium_has_them_without_the_terminal_reward():
    gymnasium = pytest.importorskip("gymnasium")
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"), 1000)
    options = {"reward_range": (-9, 1), "terminal_reward": -10, "low": -4, "high": 4}
    result = uj.run_gymnasium(uj.Uniform(), env, 0, 700, record=20, **options)
    assert_returns(result, list(zip(env.return_queue, np.cumsum(env.length_queue), strict=True)))


def at_random(obs, *, key):
    return uj.make_spec(low=0, high=1, num_actions=2).actions.sample(key)


def test_a_policy_is_evaluated_on_whole_episodes():
    expected = [paid for paid, _ in episodes_of(run(Lottery()).window, -2)][:50]
    found = uj.episode_returns(at_random, Lottery(), KEY, 50)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    with pytest.raises(ValueError, match="has not ended after 14 steps"):
        uj.episode_returns(at_random, Lottery(), KEY, 50, max_steps=14)
    with pytest.raises(ValueError, match="outside reward_range"):
        uj.episode_returns(at_random, Lottery(bonus=-5.0), KEY, 50)
    with pytest.raises(ValueError, match="never ends"):
        uj.episode_returns(at_random, walk(), KEY, 50)

    def play(chance):
        return uj.episode_returns(at_random, Lottery(chance, 10**6), KEY, 3, max_steps=1000)

    sure, never = np.asarray(jax.vmap(play)(jnp.float32([1, 0])))
    assert (abs(sure) <= 1).all()
    assert np.isnan(never).all()
