"""The puddle world, a control task that ends, with rlpy's constants.

s' = clip(s + 0.05·e_a + 0.01·Z, 0, 1),    Z standard normal
r = −1 − 400·(the greatest depth of s' in a puddle), or 0 if s'₁ + s'₂ > 1.9
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.random import uniforms
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.endings import EpisodeState
from uccrl_jax.envs.spec import Spec, make_spec

STRIDE, DEVIATION, TIME_LIMIT = 0.05, 0.01, 1000
CORNER = 0.1  # the goal is the triangle with these sides, at (1, 1)
RADIUS, COST_OF_DEPTH = 0.1, 400.0

_MOVES = STRIDE * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)
_PUDDLES = np.array([[[0.1, 0.75], [0.45, 0.75]], [[0.45, 0.4], [0.45, 0.8]]], np.float32)


class _Noise(NamedTuple):
    shock: jax.Array
    start: jax.Array  # of the next episode, should this step end one


class PuddleWorld(Env[EpisodeState, _Noise]):
    """A task that ends: walk to a corner of the unit square, around two puddles.

    The four actions go right, left, up and down. An episode starts anywhere outside the goal, and
    has at most 1,000 steps. The task declares no optimal gain, so its regret is NaN: compare
    returns instead. It has no settings.
    """

    @property
    def spec(self) -> Spec:
        return make_spec(
            low=[0, 0],
            high=[1, 1],
            num_actions=len(_MOVES),
            reward_range=(-1 - COST_OF_DEPTH * RADIUS, 0),
            time_limit=TIME_LIMIT,
        )

    def reset(self, key: jax.Array) -> EpisodeState:
        return EpisodeState.at(_start(*uniforms(key, 2)))

    def noise(self, key: jax.Array) -> _Noise:
        draws = uniforms(key, 4)
        return _Noise(DEVIATION * ndtri(jnp.stack(draws[:2])), _start(*draws[2:]))

    def step(
        self, noise: _Noise, state: EpisodeState, action: jax.Array, t: Scalar = 0
    ) -> tuple[EpisodeState, jax.Array]:
        moved = jnp.clip(state.now + jnp.asarray(_MOVES)[action] + noise.shock, 0, 1)
        terminated = moved.sum() > 2 - CORNER
        state = state.after(moved, noise.start, terminated, self.spec)
        return state, jnp.where(terminated, 0, -1 - COST_OF_DEPTH * _depth(moved))

    def observe(self, state: EpisodeState) -> jax.Array:
        return state.now

    def arrival(self, state: EpisodeState) -> jax.Array:
        return state.arrival

    def ended(self, state: EpisodeState) -> tuple[jax.Array, jax.Array]:
        return state.terminated, state.truncated


def _depth(s: jax.Array) -> jax.Array:
    """Each puddle's segment lies along an axis, so a clip finds its nearest point."""
    one, other = (jnp.linalg.norm(s - jnp.clip(s, first, last)) for first, last in _PUDDLES)
    return jnp.maximum(RADIUS - jnp.minimum(one, other), 0)


def _start(u: jax.Array, v: jax.Array) -> jax.Array:
    """Uniform outside the goal: x has the share u of that area to its left."""
    area = u * (1 - CORNER**2 / 2)
    height = jnp.sqrt(1 - 2 * jnp.maximum(area - (1 - CORNER), 0))  # of the region, above x
    return jnp.stack([jnp.minimum(jnp.minimum(area, 1 - CORNER) + (1 - height), 1), v * height])
