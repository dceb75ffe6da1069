"""Problems whose gains are known by other means, to measure the computed gains against.

`python -m tests.envs.known_gains` prints the tables in docs/explanation/optimal-gain.md.
"""

import math
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse, stats

import uccrl_jax as uj
from tests.problems import QUICK, SLOW
from uccrl_jax.core.pytree import outer


def normal_masses(edges, mean, deviation):
    """Of a normal variable that is clipped to the box."""
    return jnp.diff(jax.scipy.stats.norm.cdf(edges[1:-1], mean, deviation), prepend=0.0, append=1.0)


def normal_weights(nodes, means, deviation):
    """Of the nearest of equally spaced nodes. The variance that rounding adds is taken off."""
    narrowed = math.sqrt(deviation**2 - (nodes[1] - nodes[0]) ** 2 / 12)
    below = stats.norm.cdf((nodes[1:] + nodes[:-1]) / 2, means[..., None], narrowed)
    return np.diff(below, prepend=0, append=1)


def solve(transitions, rewards, horizon=None):
    """ρ*, or with a horizon each state's V*/H."""
    change, values = iterate(transitions, rewards, horizon)
    return values / horizon if horizon else change.mean()


def iterate(transitions, rewards, horizon=None):
    """Tv − v and v, from backward induction or relative value iteration in float64."""
    rows = transitions.reshape(rewards.size, -1)
    rows = sparse.csr_array(np.where(rows > 1e-13, rows, 0))
    values = np.zeros(len(rewards))
    for _ in range(horizon or 10**5):
        change = (rewards + (rows @ values).reshape(rewards.shape)).max(axis=1) - values
        values += change if horizon else 0.9 * (change - change[0])
        if not horizon and np.ptp(change) < 1e-9:
            return change, values
    assert horizon
    return change, values


def walk_model(walk):
    nodes, actions = np.linspace(0, 1, 2001), np.arange(2)
    centres = nodes[:, None] + walk.stride * (2 * actions - 1)
    return normal_weights(nodes, centres, walk.deviation), walk.mean_reward(nodes[:, None], actions)


def clipped_walk(walk, shift=0.0, stretch=1.0, offset=0.0, height=1.0, horizon=None):
    gain = solve(*walk_model(walk), horizon)
    gain = gain[200] if horizon else gain  # it starts at 0.1
    return walk.env(shift, stretch, offset, height, horizon=horizon), offset + height * gain


def modelled(mean_reward, masses, start, **settings):
    """An environment whose `step` is never taken. Its gain is left unknown."""
    defaults = {"low": 0, "high": 1, "num_actions": 2, "optimal_gain": math.nan}
    return uj.make_env(
        reset=start if callable(start) else lambda key: jnp.array(start),
        step=lambda key, state, action: (state, mean_reward(state, action)),
        mean_reward=mean_reward,
        masses=masses,
        **defaults | settings,
    )


def tank(horizon=None, random_start=False):
    """The manual's. A random start is uniform."""
    nodes, actions = np.linspace(0, 100, 2001), np.arange(2)
    weights = normal_weights(nodes, nodes[:, None] + 10 * actions - 5, 3)
    gain = solve(weights, 10 - abs(nodes[:, None] - 70) / 7 - actions, horizon)
    if horizon:
        gain = np.trapezoid(gain, nodes) / 100 if random_start else gain[400]
    env = modelled(
        lambda s, a: 10 - jnp.abs(s[0] - 70) / 7 - jnp.float32(a),
        lambda s, a, edges: normal_masses(edges, s[0] + 10 * jnp.float32(a) - 5, 3.0),
        (lambda key: 100 * jax.random.uniform(key, (1,))) if random_start else [20.0],
        high=100,
        reward_range=(-1, 10),
        horizon=horizon,
    )
    return env, gain


def jump(dim=1, threshold=0.6137):
    """It pays 1 above a threshold. Going up is best, which is s' = 0.3 + s/2 + 0.04 Z."""

    def masses(state, action, *edges):
        centres = 0.2 + 0.1 * jnp.float32(action) + state / 2
        along = [normal_masses(cuts, x, 0.04) for cuts, x in zip(edges, centres, strict=True)]
        return outer(along)

    env = modelled(lambda s, a: s.mean() > threshold, masses, [0.5] * dim)
    return env, stats.norm.sf(threshold, 0.6, 0.04 / math.sqrt(0.75 * dim))


def atom(edges, point):
    return jnp.diff(jnp.float32(point <= edges[1:-1]), prepend=0.0, append=1.0)


def halving(dim=1, horizon=None):
    """s' = (s + a)/2, with no noise. Switching pays s[0] going down, and 1 − s[0] going up.

    So the best is to alternate between 1/3 and 2/3. From 0.1 that pays 2/3 + (7/30)(−1/2)^t.
    """

    def masses(state, action, *edges):
        moved = (state + jnp.float32(action)) / 2
        return outer([atom(*axis) for axis in zip(edges, moved, strict=True)])

    def mean_reward(state, action):
        return jnp.where(action == 1, 1 - state.mean(), state.mean())

    env = modelled(mean_reward, masses, [0.1] * dim, horizon=horizon)
    if horizon is None:
        return env, 2 / 3
    states, returns = np.array([0.1]), np.zeros(1)
    for _ in range(horizon):  # every sequence of actions
        returns = np.concatenate([returns + states, returns + 1 - states])
        states = np.concatenate([states / 2, (states + 1) / 2])
    return env, returns.max() / horizon


def rotation(angle=(5**0.5 - 1) / 2):
    """s' = s + an irrational angle mod 1, with no noise. So the state is uniform in the end."""
    env = modelled(
        lambda s, a: s[0] ** 2,
        lambda s, a, edges: atom(edges, (s[0] + angle) % 1),
        [0.1],
        num_actions=1,
    )
    return env, 1 / 3


SWITCHES = np.float32([[0.9, 0.1, 0], [0.2, 0.6, 0.2], [0, 0.3, 0.7]])
WINDS = np.float32([-0.08, 0, 0.05])


def windy_model():
    """QUICK on a continuous axis, pushed by a wind that is one of 1, 2 and 3 on a discrete one."""
    nodes, actions = np.linspace(0, 1, 801), np.arange(2)
    centres = WINDS[:, None, None] + nodes[:, None] + 0.1 * (2 * actions - 1)
    weights = np.einsum(
        "uv,usat->usavt", SWITCHES.astype(float), normal_weights(nodes, centres, 0.1)
    )
    weights /= weights.sum(axis=(-1, -2), keepdims=True)
    rewards = np.arange(1, 4)[:, None, None] / 3 * QUICK.mean_reward(nodes[:, None], actions)
    return weights, rewards.reshape(-1, 2)


def windy_walk(**settings):
    def masses(state, action, _, edges):
        wind = state[0].astype(jnp.int32) - 1
        centre = jnp.asarray(WINDS)[wind] + state[1] + 0.1 * (2 * jnp.float32(action) - 1)
        return jnp.outer(jnp.asarray(SWITCHES)[wind], normal_masses(edges, centre, 0.1))

    def mean_reward(state, action):
        paid = state[0] / 3 * QUICK.mean_reward(state[1], jnp.float32(action))
        return jnp.where(state[0] == state[0].round(), paid, jnp.nan)

    box = {"low": [1, 0], "high": [3, 1], "discrete": [True, False]}
    return modelled(mean_reward, masses, [1, 0.1], **box | settings)


def pit():
    """One action falls into a pit for good. The other pays about 0.7 a step."""

    def masses(state, action, edges):
        falls = (state[0] < 0.1) | (action == 0)
        return jnp.where(falls, atom(edges, 0.01), normal_masses(edges, 0.7, 0.02))

    return modelled(lambda s, a: s[0], masses, [0.5]), 0.7


def benchmark(env):
    return env, float(env.optimal_gain)


PROBLEMS = {
    "`CosineTilt()`": lambda: benchmark(uj.envs.CosineTilt()),
    "`CosineTilt(alpha=0.5)`": lambda: benchmark(uj.envs.CosineTilt(alpha=0.5)),
    "`SmoothRiver()`": lambda: benchmark(uj.envs.SmoothRiver()),
    "`NarrowPeak()`": lambda: benchmark(uj.envs.NarrowPeak()),
    "`Bumps()`": lambda: benchmark(uj.envs.Bumps()),
    "A clipped walk": lambda: clipped_walk(QUICK),
    "The same in odd units": lambda: clipped_walk(QUICK, -300.7, 41.3, 1000, 25),
    "A slow clipped walk": lambda: clipped_walk(SLOW),
    "The manual's tank": tank,
    "A jump in the reward": jump,
    "No noise: halving": halving,
    "No noise: a rotation": rotation,
    "A pit that cannot be left": pit,
    "A discrete and a continuous axis": lambda: (windy_walk(), solve(*windy_model())),
    "`Vortex()`, 2-D": lambda: benchmark(uj.envs.Vortex()),
    "`SmoothRiver(dim=2)`": lambda: benchmark(uj.envs.SmoothRiver(dim=2)),
    "A jump, 2-D": lambda: jump(2),
    "Halving, 2-D": lambda: halving(2),
    "`CosineTilt(dim=3)`": lambda: benchmark(uj.envs.CosineTilt(dim=3)),
    "`SmoothRiver(dim=3)`": lambda: benchmark(uj.envs.SmoothRiver(dim=3)),
    "A jump, 3-D": lambda: jump(3),
    "The clipped walk, H = 20": lambda: clipped_walk(QUICK, horizon=20),
    "The tank, H = 30, from a random start": lambda: tank(30, random_start=True),
    "Halving, H = 12": lambda: halving(horizon=12),
    "Halving, 2-D, H = 12": lambda: halving(2, horizon=12),
}

CERTIFIED = "`CosineTilt()`", "`Vortex()`, 2-D", "`CosineTilt(dim=3)`", "`SmoothRiver(dim=3)`"


def print_table(method, names):
    print("\n| Problem | True error | Stated error | Seconds |\n|---|---|---|---|")
    for name in names:
        if all(word in name for word in sys.argv[1:]):
            (env, known), began = PROBLEMS[name](), time.process_time()
            gain, error = map(float, method(env))
            height = env.spec.rewards.high - env.spec.rewards.low
            errors = f"{abs(gain - known) / height:.1e} | {error / height:.1e}"
            print(f"| {name} | {errors} | {time.process_time() - began:.0f} |", flush=True)


if __name__ == "__main__":
    print_table(uj.certified_gain, CERTIFIED)
    print_table(uj.estimated_gain, PROBLEMS)
