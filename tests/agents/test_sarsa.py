"""`Sarsa` and its tilings, against the textbook's loop in NumPy."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from uccrl_jax.estimation.tiles import Tilings

KEY = jax.random.key(0)
LOW, HIGH = np.array([-3e-3, 200.0]), np.array([1e-3, 900.0])
SPEC = uj.make_spec(low=LOW, high=HIGH, num_actions=3, reward_range=(-30, 10))
RATE, GAMMA, LAMBDA, EPSILON, START = 0.4, 0.9, 0.7, 0.2, 25.0


class Textbook:
    """Weights and traces by (tiling, tile, action), in the user's units."""

    def __init__(self):
        self.w, self.z = collections.defaultdict(lambda: START / 4), {}

    def features(self, x, a):
        places = (x - LOW) / (HIGH - LOW) * [3, 2]
        return [(j, *np.floor(places + np.array([j, 3 * j % 4]) / 4), a) for j in range(4)]

    def q(self, x):
        return np.array([sum(self.w[f] for f in self.features(x, a)) for a in range(3)])

    def learn(self, x, a, r, y, terminated, following):
        """`following` is the next action, or None if the episode has none."""
        q = self.q(y)
        ahead = (1 - EPSILON) * q.max() + EPSILON * q.mean() if following is None else q[following]
        delta = r + (0 if terminated else GAMMA * ahead) - self.q(x)[a]
        self.z |= dict.fromkeys(self.features(x, a), 1.0)
        for feature, trace in self.z.items():
            self.w[feature] += RATE / 4 * delta * trace
        decay = 0 if following is None else GAMMA * LAMBDA
        self.z = {f: decay * z for f, z in self.z.items() if decay * z >= 0.01}


@pytest.mark.parametrize("max_tiles", [12, 11], ids=["all tiles", "hashed"])
def test_it_is_the_textbooks_algorithm(max_tiles):
    rng, steps = np.random.default_rng(0), 300
    obs, elsewhere = np.float32(rng.uniform(LOW, HIGH, (2, steps + 1, 2)))
    actions, rewards = rng.integers(3, size=steps), np.float32(rng.uniform(-30, 10, steps))
    terminated, truncated, jumps = rng.random((3, steps)) < 0.03
    following = np.where((jumps | truncated & (rewards < -10))[:, None], elsewhere[1:], obs[1:])
    agent = uj.Sarsa(
        tiles=(3, 2),
        tilings=4,
        rate=RATE,
        discount=GAMMA,
        trace_decay=LAMBDA,
        epsilon=EPSILON,
        initial_value=START,
        max_tiles=max_tiles,
    )
    textbook = Textbook()
    if max_tiles < 12:  # it shares weights between the same tiles
        rows = jax.jit(Tilings((3, 2), (False, False), 4, max_tiles).rows)
        textbook.features = lambda x, a: [
            (row, a) for row in rows(np.float32((x - LOW) / (HIGH - LOW))).tolist()
        ]
    for t in range(steps - 1):  # the last step's update is still to come
        a = None if terminated[t] or truncated[t] or jumps[t] else actions[t + 1]
        textbook.learn(obs[t], actions[t], rewards[t], following[t], terminated[t], a)

    log, endings = (obs[:-1], actions, rewards, following), (terminated, truncated)
    state = uj.init(agent, SPEC, KEY)
    for *step, stops, is_cut in zip(*log, *endings, strict=True):
        state = uj.update(state, *step, terminated=stops, truncated=is_cut)
    found = jax.jit(jax.vmap(lambda x: state.agent.action_values(SPEC, state.memory, x)))(obs)
    np.testing.assert_allclose(found, [textbook.q(x) for x in obs], atol=1e-3)


def test_ties_and_random_actions_are_uniform():
    agent = uj.Sarsa(tiles=1, tilings=1, epsilon=0.3).resolve(SPEC, 1)

    @jax.jit
    def play(weights):
        memory, keys = agent.init(SPEC, KEY)._replace(weights=weights), jax.random.split(KEY, 10**4)
        return jax.vmap(lambda key: agent.act(SPEC, memory, jnp.zeros(2), 0, key))(keys)

    shares = np.bincount(play(np.float32([-1, -2, -1] * 4))) / 10**4
    np.testing.assert_allclose(shares, [0.45, 0.1, 0.45], atol=0.015)


def test_hashing_spreads_tiles_as_chance_would():
    tilings, count = Tilings((9,) * 20, (False,) * 20, count=2, room=4096), 4096
    obs = np.full((count, 20), 0.5, np.float32)  # neighbours, which a weak hash would line up
    obs[:, 8:] = (np.arange(count)[:, None] >> np.arange(12) & 1) / 9
    rows = np.asarray(jax.jit(jax.vmap(tilings.rows))(obs))
    assert (rows // 4096 == [0, 1]).all()
    assert [len(set(x)) / count for x in rows.T] == pytest.approx([1 - 1 / np.e] * 2, abs=0.02)


def test_whole_states_share_no_tile():
    spec = uj.make_spec(low=[3, 0], high=[9, 1], discrete=[True, False], num_actions=2)
    tilings = uj.Sarsa().resolve(spec, 1)._tilings(spec)
    obs = np.float32([[(k + 0.5) / 7, 1] for k in range(7)])
    rows = np.asarray(jax.jit(jax.vmap(tilings.rows))(obs))
    assert (len(set(rows.ravel())), rows.max()) == (7 * tilings.count, tilings.size - 1)


def test_defaults_follow_the_problem_and_limits_are_refused():
    def start(agent, **keywords):
        spec = uj.make_spec(low=0, high=1, num_actions=2, **keywords)
        return agent.resolve(spec, 1).initial_value

    assert start(uj.Sarsa(), reward_range=(-9, -2)) == pytest.approx(-200, rel=1e-5)
    assert start(uj.Sarsa(), reward_range=(-9, -2), time_limit=50) == 0
    assert start(uj.Sarsa(), reward_range=(0, 3), horizon=8) == 24
    assert start(uj.Sarsa(discount=1), reward_range=(-1, 0)) == 0
    with pytest.raises(ValueError, match="give initial_value"):
        start(uj.Sarsa(discount=1))
    with pytest.raises(ValueError, match="tiles has 3 entries"):
        start(uj.Sarsa(tiles=(2, 2, 2)))
    with pytest.raises(ValueError, match="lower max_tiles"):
        uj.Sarsa(tiles=10**4, max_tiles=10**9).resolve(SPEC, 1)
