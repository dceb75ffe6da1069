"""The vortex, a benchmark in two dimensions whose axes interact.

    s' = s + 0.06·(sin 2πs₂, −sin 2πs₁) + (e_a + Z)/10  mod 1,    Z triangular on [−1, 1]²
    h(s) = 1 + ½·cos 2π(s₁ − 0.7) + ½·cos 2π(s₂ − 0.3)
    r(s) = 0.7 + h(s) − max_a E h(s')

The reward is chosen so that h solves the optimality equation, with the gain 0.7.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core.pytree import Scalar, outer
from uccrl_jax.core.random import uniforms
from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.benchmarks.shapes import cos_turn, wrap, wrapped_triangle_masses
from uccrl_jax.envs.box import Box
from uccrl_jax.envs.gaps import shortfall
from uccrl_jax.envs.inheritance import nan_if_changed
from uccrl_jax.envs.spec import Spec

GAIN, SPAN = 0.7, 2.0
STRIDE, CURRENT = 0.1, 0.06
GOAL = np.array([0.7, 0.3], np.float32)

_BLUR = float(np.sinc(STRIDE)) ** 2  # E cos(2π·noise)


class Vortex(Env):
    """A continuing swim on the unit torus, in a current that couples the two axes.

    The four actions swim right, left, up and down. Rewards are Bernoulli, and runs start where the
    optimal bias is least. It has no settings.
    """

    @property
    def spec(self) -> Spec:
        stretch = 1 + 2 * math.pi * CURRENT  # how far the current can pull two states apart
        slope = math.sqrt(2) * 2 * math.pi * SPAN / 4  # of h
        return Spec(
            states=Box((0.0, 0.0), (1.0, 1.0)),
            actions=FiniteActions(4),
            periodic=True,
            span=jnp.float32(SPAN),
            smoothness=Smoothness(
                1.0, 0, slope * (1 + stretch), math.sqrt(2) * stretch * 2 / STRIDE, STRIDE**-3
            ),
        )

    @property
    @nan_if_changed
    def optimal_gain(self) -> float:
        return GAIN

    def reset(self, key: jax.Array) -> jax.Array:
        return wrap(jnp.asarray(GOAL + 0.5))

    def noise(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        coin, *draws = uniforms(key, 5)
        return coin, jnp.stack([STRIDE * (draws[i] - draws[i + 2]) for i in range(2)])

    def step(
        self, noise: tuple[jax.Array, jax.Array], state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        coin, shock = noise
        reward = (coin < self.mean_reward(state, action)).astype(jnp.float32)
        return wrap(_aim(state, action) + shock), reward

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        ahead = _heights_ahead(state)
        return GAIN + _height(state) - _BLUR * ahead.max()

    def action_gap(self, obs: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        return _BLUR * shortfall(_heights_ahead(obs), action)

    def masses(self, obs: jax.Array, action: jax.Array, *edges: jax.Array) -> jax.Array:
        return outer(map(wrapped_triangle_masses, edges, _aim(obs, action), [STRIDE] * 2))


def _height(s: jax.Array) -> jax.Array:
    """h − 1."""
    return SPAN / 4 * cos_turn(wrap(s - GOAL)).sum()


def _heights_ahead(s: jax.Array) -> jax.Array:
    return jnp.stack([_height(_aim(s, jnp.int32(a))) for a in range(4)])


def _aim(s: jax.Array, action: jax.Array) -> jax.Array:
    current = cos_turn(wrap(s[::-1] - np.array([0.25, 0.75], np.float32)))
    stroke = STRIDE * (1 - 2 * (action & 1)).astype(jnp.float32)
    axis = (action >> 1 == jnp.arange(2, dtype=jnp.int32)).astype(jnp.float32)
    return s + CURRENT * current + stroke * axis
