"""Problems that declare nothing, with their optimal gains from plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import uccrl_jax as uj


class Walk:
    """A walk clipped to [0, 1]. Going left pays a little at once, and the right end more."""

    def __init__(self, stride, deviation):
        self.stride, self.deviation = stride, deviation

    @staticmethod
    def mean_reward(s, a):
        return 0.75 * s**4 + 0.25 * (1 - s) * (1 - a)

    def env(self, shift=0.0, stretch=1.0, offset=0.0, height=1.0, **declared):
        """The state is shift + stretch·s, and the reward offset + height·r.

        Without smoothness its gain is left unknown, unless `optimal_gain=None` asks for it.
        """
        if "smoothness" not in declared:
            declared.setdefault("optimal_gain", np.nan)

        def mean_reward(state, action):
            s = (state[0] - shift) / stretch
            return offset + height * self.mean_reward(s, action.astype(jnp.float32))

        def centre(state, action):
            return state + stretch * self.stride * (2 * action.astype(jnp.float32) - 1)

        def step(noise, state, action):
            moved = centre(state, action) + stretch * self.deviation * noise
            return jnp.clip(moved, shift, shift + stretch), mean_reward(state, action)

        def masses(state, action, edges):
            below = jax.scipy.stats.norm.cdf(
                edges[1:-1], centre(state, action), stretch * self.deviation
            )
            return jnp.diff(below, prepend=0.0, append=1.0)

        return uj.make_env(
            reset=lambda key: jnp.array([shift + stretch * 0.1]),
            noise=lambda key: jax.random.normal(key, dtype=jnp.float32),
            step=step,
            num_actions=2,
            low=shift,
            high=shift + stretch,
            reward_range=(offset, offset + height),
            mean_reward=mean_reward,
            masses=masses,
            **declared,
        )

    def gain(self, action=None):
        """The optimal gain, or that of one action, on a grid whose end points are the atoms."""
        s, a = np.linspace(0, 1, 601)[:, None], np.arange(2)
        centres = (s + self.stride * (2 * a - 1))[..., None]
        below = stats.norm.cdf((s[1:, 0] + s[:-1, 0]) / 2, centres, self.deviation)
        p, r = np.diff(below, prepend=0, append=1), self.mean_reward(s, a)
        v = np.zeros(len(s))
        for _ in range(3000):
            q = r + p @ v
            change = (q.max(axis=1) if action is None else q[:, action]) - v
            v += change - change[0]
        assert np.ptp(change) < 1e-6
        return change.mean()


QUICK, SLOW = Walk(0.1, 0.1), Walk(0.02, 0.02)


def lattice_river(jitter=0.0):
    """RiverSwim's six states as points of [0, 5], where no density is wide. ρ* is about 0.92."""

    def step(noise, state, action):
        here = jnp.round(state[0])
        swum = here + jnp.where(noise[0] < 0.6, 1.0, jnp.where(noise[0] < 0.95, 0.0, -1.0))
        there = jnp.clip(jnp.where(action == 1, swum, here - 1), 0, 5)
        reward = jnp.where((here == 5) & (action == 1), 1.0, jnp.where(here == 0, 0.01, 0.0))
        return jnp.clip(there + jitter * (2 * noise[1] - 1), 0, 5)[None], reward

    return uj.make_env(
        reset=lambda key: [0.0],
        noise=lambda key: jax.random.uniform(key, (2,)),
        step=step,
        num_actions=2,
        low=0,
        high=5,
    )


class Lottery(uj.Env):
    """Each step terminates with some chance. It pays `bonus` for that, on top of its own reward."""

    chance: float = 0.1
    limit: int = 15
    bonus: float = -2.0

    @property
    def spec(self):
        return uj.make_spec(low=0, high=1, num_actions=2, reward_range=(-3, 1))

    def reset(self, key):
        return {"x": jnp.array([0.5]), "age": jnp.int32(0), "ended": jnp.zeros(2, bool)}

    def noise(self, key):
        return jax.random.uniform(key, (2,))

    def step(self, noise, state, action, t):
        ended = jnp.stack([noise[1] < self.chance, state["age"] + 1 >= self.limit])
        age = jnp.where(ended.any(), 0, state["age"] + 1)
        reward = jnp.where(action == 1, state["x"][0], -0.3) + jnp.where(ended[0], self.bonus, 0)
        return {"x": noise[:1], "age": age, "ended": ended}, reward

    def observe(self, state):
        return state["x"]

    def ended(self, state):
        return state["ended"][0], state["ended"][1]

    def termination_bonus(self):
        return self.bonus
