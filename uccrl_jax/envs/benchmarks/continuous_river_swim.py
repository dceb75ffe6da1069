"""The continuous RiverSwim of Kar and Singh.

    s' = clip(s − D) with probability 0.4(1 − a);  s with 0.2;  clip(s + D) with 0.4(1 + a)
    r = 0.005·[((s − 6)/6)⁴ + ((a − 1)/2)⁴] + 0.5·[(s/6)⁴ + ((a + 1)/2)⁴]

D = ½(1 + w/2), where w is normal with variance ½.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri

from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.random import uniforms
from uccrl_jax.core.types import SameArray
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.benchmarks.shapes import clipped_normal_weights
from uccrl_jax.envs.inheritance import nan_if_changed
from uccrl_jax.envs.spec import Spec, make_spec

LENGTH = 6.0
STROKE, SPREAD = 0.5, math.sqrt(0.5) / 4  # the mean and the deviation of D

_INTERVALS = 600


class ContinuousRiverSwim(Env):
    """Kar and Singh's RiverSwim, with continuous states and a continuous action.

    Runs start at the mouth of a river of length 6, and the action is an effort in [0, 1]. Full
    effort is both myopic and optimal in every state, so the problem needs no deep exploration. It
    has no settings.
    """

    @property
    def spec(self) -> Spec:
        spec = make_spec(low=0, high=LENGTH, action_low=0, action_high=1)
        return spec._replace(span=jnp.float32(np.ptp(_solution()[1])))

    @property
    @nan_if_changed
    def optimal_gain(self) -> float:
        return _solution()[0]

    @property
    def gain_error(self) -> float:
        return 1e-7  # twice as many nodes move the gain by 2e-9

    @property
    def is_error_estimated(self) -> bool:
        return True

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.zeros(1, jnp.float32)

    def noise(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        coin, size = uniforms(key, 2)
        return coin, STROKE + SPREAD * ndtri(size)

    def step(
        self, noise: tuple[jax.Array, jax.Array], state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        (coin, stroke), down = noise, 0.4 * (1 - action[0])
        move = jnp.where(coin < down, -stroke, jnp.where(coin < 0.8, stroke, 0))
        return jnp.clip(state + move, 0, LENGTH), self.mean_reward(state, action)

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        return _reward(state[0], action[0])

    def action_gap(self, obs: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        s, a, table = obs[0], action[0], jnp.asarray(_solution()[2], jnp.float32)
        place = s * (_INTERVALS / LENGTH)
        node = jnp.clip(place.astype(jnp.int32), 0, _INTERVALS - 1)
        upstream = table[node] + (place - node.astype(jnp.float32)) * jnp.diff(table)[node]
        return jnp.maximum(_reward(s, jnp.float32(1)) - _reward(s, a) + 0.4 * (1 - a) * upstream, 0)

    def masses(self, obs: jax.Array, action: jax.Array, *edges: jax.Array) -> jax.Array:
        ahead, a = edges[0][1:-1] - obs[0], action[0]
        down, up = (ndtr((ahead - mean) / SPREAD) for mean in (-STROKE, STROKE))
        below = 0.4 * (1 - a) * down + jnp.where(ahead >= 0, 0.2, 0) + 0.4 * (1 + a) * up
        return jnp.diff(jnp.pad(below, 1, constant_values=(0, 1)))


def _reward(s: SameArray, a: SameArray) -> SameArray:
    resting = (s / LENGTH - 1) ** 4 + ((a - 1) / 2) ** 4
    return 0.005 * resting + 0.5 * ((s / LENGTH) ** 4 + ((a + 1) / 2) ** 4)


@functools.cache
def _solution() -> tuple[float, np.ndarray, np.ndarray]:
    """The gain of full effort, and at evenly spaced nodes its bias h and E h(s + D) − E h(s − D).

    It takes h to be linear between the nodes, and integrates that exactly.
    """
    nodes = np.linspace(0, LENGTH, _INTERVALS + 1)
    up = clipped_normal_weights(nodes[:, None] + STROKE, SPREAD, nodes)
    moves = 0.2 * np.eye(len(nodes)) + 0.8 * up
    bias = np.linalg.solve(np.eye(len(nodes)) - moves + 1 / len(nodes), _reward(nodes, np.ones(1)))
    return float(bias.mean()), bias, (up - up[::-1, ::-1]) @ bias
