"""The hoop, a benchmark with a continuous action whose gain and gaps are in closed form.

    s' = s − 0.05·sin 2πs + a/8 + Z/10  mod 1,    Z triangular on [−1, 1]
    h(s) = 1.35·cos 2π(s − 0.42)        cost(a) = 2·(1 − cos(πa/4))
    r(s, a) = 0.87 + h(s) − max_b [E h(s') − cost(b)] − cost(a)

The reward is chosen so that h solves the optimality equation, with the gain 0.87.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.random import uniforms
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.benchmarks.shapes import cos_turn, wrap, wrapped_triangle_masses
from uccrl_jax.envs.inheritance import nan_if_changed
from uccrl_jax.envs.spec import Spec, make_spec

GAIN, HEIGHT, GOAL = 0.87, 1.35, 0.42
GRAVITY, STRIDE, SHAKE, EFFORT = 0.05, 0.125, 0.1, 2.0

_PULL = HEIGHT * float(np.sinc(SHAKE)) ** 2  # the amplitude of E h, which the noise lowers


class Hoop(Env):
    """A continuing problem with a continuous action: push a bead round a hoop.

    The action is a force in [−1, 1], and gravity pulls the bead back to the bottom, where runs
    start. The myopic policy never pushes. The best place lies near the top, past worse ones, and
    only a force that follows the state keeps the bead there. Rewards are Bernoulli. It has no
    settings.
    """

    @property
    def spec(self) -> Spec:
        return make_spec(low=0, high=1, action_low=-1, action_high=1, periodic=True)._replace(
            span=jnp.float32(2 * HEIGHT)
        )

    @property
    @nan_if_changed
    def optimal_gain(self) -> float:
        return GAIN

    @property
    def myopic_gain(self) -> float:
        """The gain of the myopic policy, which never pushes."""
        # Its stationary law, as a Fourier series in float64.
        states, waves = np.arange(128) / 128, np.arange(-63, 64)
        rest = states - GRAVITY * np.sin(2 * np.pi * states)
        phases = 2 * np.pi * (states[None] - rest[:, None])[..., None] * waves
        moves = np.cos(phases) @ np.sinc(SHAKE * waves) ** 2 / len(states)
        law = np.linalg.solve((np.eye(len(states)) - moves + 1).T, np.ones(len(states)))
        ahead = _PULL * np.exp(2j * np.pi * (rest - GOAL))
        return GAIN - float(law @ (abs(EFFORT + ahead) - EFFORT - ahead.real))

    def optimal_action(self, obs: jax.Array) -> jax.Array:
        """Return the optimal force `[1]` at a state `[1]`. It lies strictly inside the box."""
        along, across = _resultant(obs)
        return -jnp.arctan2(across, along) / (2 * math.pi * STRIDE)

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.zeros(1, jnp.float32)

    def noise(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        coin, up, down = uniforms(key, 3)
        return coin, SHAKE * (up - down)

    def step(
        self, noise: tuple[jax.Array, jax.Array], state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        coin, shock = noise
        reward = (coin < self.mean_reward(state, action)).astype(jnp.float32)
        return wrap(_rest(state) + STRIDE * action + shock), reward

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        s, a = state[0], action[0]
        return GAIN + HEIGHT * _cos(s - GOAL) - _best(s) + EFFORT * _cos(STRIDE * a)

    def action_gap(self, obs: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        s, a = obs[0], action[0]
        worth = _PULL * _cos(_rest(s) + STRIDE * a - GOAL) + EFFORT * _cos(STRIDE * a)
        return jnp.maximum(_best(s) - worth, 0)

    def masses(self, obs: jax.Array, action: jax.Array, *edges: jax.Array) -> jax.Array:
        return wrapped_triangle_masses(edges[0], _rest(obs[0]) + STRIDE * action[0], SHAKE)


def _rest(s: jax.Array) -> jax.Array:
    """Where the bead goes with no force and no noise."""
    return s - GRAVITY * _cos(s - 0.25)


def _resultant(s: jax.Array) -> tuple[jax.Array, jax.Array]:
    """x and y, where E h(s') − cost(a) + 2 = x·cos(πa/4) − y·sin(πa/4)."""
    phase = _rest(s) - GOAL
    return EFFORT + _PULL * _cos(phase), _PULL * _cos(phase - 0.25)


def _best(s: jax.Array) -> jax.Array:
    """max_a [E h(s') − cost(a)] + 2, which is √(x² + y²)."""
    return jnp.sqrt(EFFORT**2 + _PULL**2 + 2 * EFFORT * _PULL * _cos(_rest(s) - GOAL))


def _cos(turns: jax.Array) -> jax.Array:
    return cos_turn(wrap(turns))
