"""Against the real gymnax and Gymnasium."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import compilations

gymnasium = pytest.importorskip("gymnasium")
gymnax = pytest.importorskip("gymnax")
KEY = jax.random.key(0)
pytestmark = pytest.mark.usefixtures("standard_promotion")


def test_gymnax_time_limits_are_hidden_and_terminations_are_not():
    car, params = gymnax.make("MountainCar-v0")
    env = uj.envs.from_gymnax(car, params, reward_range=(-1, 9), terminal_reward=10)
    uj.check_env(env)
    start = env.reset(KEY)

    late = start._replace(inner=start.inner.replace(position=-1.0, time=199))
    state, reward = env.step(KEY, late, 1)
    assert (float(env.arrival(state)[0]), reward) == (pytest.approx(-1, abs=0.01), -1)
    assert -0.6 <= env.observe(state)[0] <= -0.4

    near = start._replace(inner=start.inner.replace(position=0.49, velocity=0.05))
    state, reward = env.step(KEY, near, 2)
    assert reward == 9
    assert -0.6 <= env.arrival(state)[0] == env.observe(state)[0] <= -0.4


def test_gymnax_runs_under_vmap_and_the_learner_never_sees_a_time_limit():
    car, params = gymnax.make("MountainCar-v0")

    def counts(limit):
        env = uj.envs.from_gymnax(
            car, params.replace(max_steps_in_episode=limit), reward_range=(-1, 0)
        )
        return uj.run(uj.UCCRL(cells=(1, 35)), env, KEY, 5000, schedule="blocks").state.stats.counts

    moves = np.asarray(jax.vmap(counts)(jnp.array([10, 20]))).sum(axis=(2, 3))
    _, before, after = np.nonzero(moves)
    assert (moves.sum(axis=(1, 2)) == 5000).all()
    assert (moves[0] != moves[1]).any()
    assert np.ptp(before) > 2
    assert abs(before - after).max() == 1  # a reset would jump to speed 0


class Ladder(gymnasium.Env):
    """States 5, 6, 7, …; action 1 stays and action 2 climbs. State 8 terminates."""

    observation_space = gymnasium.spaces.Discrete(4, start=5)
    action_space = gymnasium.spaces.Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        self.rung = 5
        return self.rung, {}

    def step(self, action):
        self.rung += {1: 0, 2: 1}[action]
        return self.rung, 0.1 * (action == 1), self.rung == 8, False, {}


def test_gymnasium_time_limits_are_hidden_and_terminations_are_not():
    env = gymnasium.wrappers.TimeLimit(Ladder(), 7)
    options = {"reward_range": (0, 1), "terminal_reward": 1, "optimal_gain": 0.3}
    result = uj.run_gymnasium(uj.UCCRL(), env, 0, 6000, record=[4000], **options)
    seen = np.asarray(result.state.stats.counts) > 0
    assert np.argwhere(seen[:, 0]).tolist() == [[0, 0], [1, 1], [2, 2]]
    assert np.argwhere(seen[:, 1]).tolist() == [[0, 1], [1, 2], [2, 0]]
    assert uj.policy(result.state)(np.arange(5, 8)[:, None]).tolist() == [1, 1, 1]
    np.testing.assert_allclose(result.regret, 0.3 * result.step - result.reward, atol=1e-3)
    assert np.diff(result.reward)[0] / 2000 > 0.2

    broken = uj.run_gymnasium(uj.UCCRL(), env, 0, 6000, **options | {"terminal_reward": 2})
    assert broken.status == uj.Status.BAD_REWARD
    assert np.isnan(broken.reward[broken.step >= broken.failed_at]).all()


def test_continuous_actions_can_be_listed():
    options = {"reward_range": (-17, 0), "actions": [-2, 0, 2]}
    uj.check_env(uj.envs.from_gymnax(*gymnax.make("Pendulum-v1"), **options), steps=100)
    first, second = (
        uj.run_gymnasium(uj.UCCRL(), gymnasium.make("Pendulum-v1"), 3, 300, **options)
        for _ in range(2)
    )
    assert first.ok
    np.testing.assert_array_equal(first.reward, second.reward)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("CartPole-v1", {"low": [0, 0], "high": 1}, "low has 2 entries"),
        ("Pendulum-v1", {"observe": abs}, "observe needs low="),
        ("Pendulum-v1", {"observe": lambda x: {"x": x}}, "observe must return a number"),
        ("Pendulum-v1", {"time_limit": 0}, "time_limit must be a whole number"),
        ("Pendulum-v1", {"actions": [0, 3]}, r"actions has \[3"),
        ("MountainCar-v0", {"actions": [0.5]}, "actions has 0.5"),
    ],
)
def test_refusals_say_how_to_wrap(name, options, message):
    with pytest.raises(ValueError, match=message):
        uj.envs.from_gymnax(*gymnax.make(name), reward_range=(0, 1), **options)
    with pytest.raises(ValueError, match=message):
        uj.run_gymnasium(uj.UCCRL(), gymnasium.make(name), 0, 10, reward_range=(0, 1), **options)


def test_the_two_libraries_are_not_confused():
    with pytest.raises(TypeError, match="gymnax environment"):
        uj.envs.from_gymnax(gymnasium.make("CartPole-v1"), reward_range=(0, 1))
    with pytest.raises(TypeError, match="Gymnasium environment"):
        uj.run_gymnasium(uj.UCCRL(), gymnax.make("CartPole-v1")[0], 0, 10, reward_range=(0, 1))


class Echo(gymnasium.Env):
    """Keeps the actions that it gets."""

    def __init__(self, actions, observations=None, obs=(0.5,), reward=0.5):
        self.action_space, self.obs, self.reward, self.seen = actions, obs, reward, []
        self.observation_space = observations or gymnasium.spaces.Box(0, 1, (1,))

    def reset(self, seed=None, options=None):
        return np.array(self.obs), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.seen.append(action)
        return np.array(self.obs), self.reward, False, False, {}


def play(env, **options):
    return uj.run_gymnasium(uj.UCCRL(), env, 0, 20, **{"reward_range": (0, 1)} | options)


class Bounded(gymnasium.spaces.Box):
    pass


class Numbered(gymnasium.spaces.Discrete):
    pass


PARTS = Numbered(2), Bounded(-0.1, 0.1, (1,), np.float64)


@pytest.mark.parametrize(
    ("space", "actions"),
    [
        (PARTS[1], [-0.1, 0.1]),
        (gymnasium.spaces.Box(-0.1, 0.1, (1,)), [-0.1, 0.1]),
        (gymnasium.spaces.MultiDiscrete([2, 2**30]), [[0, 2**30 - 1], [1, 0]]),
        (gymnasium.spaces.Tuple(PARTS), [(0, -0.1), (1, 0.1)]),
        (gymnasium.spaces.Dict(a=PARTS[0], b=PARTS[1]), [{"a": 0, "b": -0.1}, {"a": 1, "b": 0.1}]),
        (PARTS[0], None),
    ],
)
def test_gymnasiums_spaces_and_their_subclasses(space, actions):
    env = Echo(space, Bounded(0, 1, (1,)), reward=np.array([0.5]))
    assert play(env, actions=actions).reward[-1] == 10
    got, wanted = (
        np.unique([np.hstack(jax.tree.leaves(a)) for a in xs], axis=0)
        for xs in (env.seen, actions or [0, 1])
    )
    np.testing.assert_allclose(got, wanted, rtol=1e-7 if got.dtype == np.float32 else 0)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Echo(PARTS[0], obs=(0.5, 0.5)), {}, "has 2 numbers, but observation_space has 1"),
        (Echo(PARTS[0], Bounded(0, np.inf, (1,))), {}, r"unbounded along axes \[0\]: pass low="),
        (Echo(Bounded(0, 9, (1,), int)), {}, "nor a Box of floats: pass actions="),
        (Echo(PARTS[0]), {"reward_range": None}, "pass reward_range=.*CartPole-v1"),
        (gymnasium.wrappers.TimeLimit(Echo(PARTS[0]), 5), {"time_limit": 6}, "itself after 5"),
        (Echo(PARTS[0], Numbered(3), obs=(1, 2)), {}, "has 2 numbers"),
        (Echo(PARTS[0], reward=[0.5, 0.5]), {}, "reward must be one number"),
        (Echo(PARTS[0]), {"actions": [1e-9]}, "actions has 1e-09"),
        (Echo(gymnasium.spaces.Tuple(PARTS)), {}, "pass actions="),
        (Echo(gymnasium.spaces.Tuple(PARTS)), {"actions": [0, 1]}, "must have the parts"),
        (Echo(gymnasium.spaces.Text(3)), {"actions": ["a"]}, "made of numbers"),
    ],
)
def test_what_disagrees_with_its_space_is_refused(env, options, message):
    with pytest.raises(ValueError, match=message):
        play(env, **options)


def test_gymnasium_regret_far_from_zero():
    options = {"reward_range": (1e6, 1e6 + 20), "optimal_gain": 1_000_006.03}
    assert abs(play(Echo(PARTS[0], reward=1_000_006.03), **options).regret[-1]) < 1e-6


POLE = {
    "reward_range": (0, 1),
    "terminal_reward": -1,
    "low": [-3, -3, -1, -3],
    "high": [3, 3, 1, 3],
}


def test_a_gymnax_environment_can_be_copied_and_pickled():
    env = uj.envs.from_gymnax(*gymnax.make("CartPole-v1"), **POLE)
    for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert jax.tree.structure(twin) == jax.tree.structure(env)
        assert (twin.reset(KEY).obs == env.reset(KEY).obs).all()


@pytest.mark.slow
def test_a_batch_of_cartpoles():
    def total(env):
        return uj.run(uj.UCCRL(cells=1), env, KEY, 500, record=1, schedule="blocks").reward[0]

    def one(params):
        return total(uj.envs.from_gymnax(pole, params, **POLE))

    pole, params = gymnax.make("CartPole-v1")
    each = [params.replace(theta_threshold_radians=x) for x in (0.06, 0.4)]
    stacked = jax.tree.map(lambda *xs: jnp.array(xs), *each)
    expected = [one(each[0])]
    with compilations() as seen:  # another call of gymnax.make gives an equal program
        pole = gymnax.make("CartPole-v1")[0]
        expected.append(one(each[1]))
    assert not seen
    assert expected[0] < expected[1]
    np.testing.assert_array_equal(jax.vmap(one)(stacked), expected)
    np.testing.assert_array_equal(
        jax.vmap(total)(uj.envs.from_gymnax(pole, stacked, **POLE)), expected
    )
    with pytest.raises(ValueError, match="depend on traced parameters: pass low="):
        uj.envs.from_gymnax(pole, stacked, reward_range=(0, 1))
