"""The narrow peak, which has clipped edges and a reward that is easy to miss.

s' = clip(s + (a − 1 + Z)/10, 0, 1),    Z triangular on [−1, 1]
r(s) = (1 − |s − 0.85|/0.05)₊ + ¼·(1 − s/0.2)₊
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core.pytree import Scalar, namespace
from uccrl_jax.core.random import uniforms
from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.core.types import SameArray
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.benchmarks.shapes import triangle_cdf
from uccrl_jax.envs.box import Box
from uccrl_jax.envs.gaps import interpolated, shortfall
from uccrl_jax.envs.inheritance import nan_if_changed
from uccrl_jax.envs.spec import Spec

STRIDE = 0.1
PEAK, PEAK_WIDTH = 0.85, 0.05
DECOY, DECOY_WIDTH = 0.25, 0.2

_NODES = 20_000  # the stride and every corner of the reward fall on a node


class NarrowPeak(Env):
    """A continuing walk on [0, 1], with a narrow reward that is easy to miss.

    The three actions step left, stay and step right. Runs start at 0, on a smaller reward that is a
    decoy. Rewards are Bernoulli. It has no settings.
    """

    @property
    def spec(self) -> Spec:
        return Spec(
            states=Box((0.0,), (1.0,)),
            actions=FiniteActions(3),
            span=jnp.float32(_solve().span),
            smoothness=Smoothness(1.0, 0, 1 / PEAK_WIDTH, 2 / STRIDE, 1 / STRIDE**2),
        )

    @property
    @nan_if_changed
    def optimal_gain(self) -> float:
        return _solve().gain

    @property
    def gain_error(self) -> float:
        return _solve().error

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.zeros(1, jnp.float32)

    def noise(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        coin, up, down = uniforms(key, 3)
        return coin, STRIDE * (up - down)

    def step(
        self, noise: tuple[jax.Array, jax.Array], state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        coin, shock = noise
        reward = (coin < self.mean_reward(state, action)).astype(jnp.float32)
        return jnp.clip(_aim(state, action) + shock, 0, 1), reward

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        return _reward(state[0])

    def masses(self, obs: jax.Array, action: jax.Array, *edges: jax.Array) -> jax.Array:
        below = triangle_cdf((edges[0][1:-1] - _aim(obs[0], action)) / STRIDE)
        return jnp.diff(below, prepend=0.0, append=1.0)

    def action_gap(self, obs: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        return shortfall(interpolated(_solve().advantages, [], [obs[0] * _NODES]), action)


def _aim(s: jax.Array, action: jax.Array) -> jax.Array:
    return s + STRIDE * (action - 1).astype(jnp.float32)


def _reward(s: SameArray) -> SameArray:
    maximum = namespace(s).maximum
    return maximum(1 - abs(s - PEAK) / PEAK_WIDTH, 0) + DECOY * maximum(1 - s / DECOY_WIDTH, 0)


class _Solution(NamedTuple):
    gain: float
    error: float
    span: float
    advantages: np.ndarray  # [nodes, A] float32, Q* − max Q*


@functools.cache
def _solve() -> _Solution:
    """Value iteration in float64, on functions v that are linear between nodes Δ apart.

    ρ* lies between the least and the greatest Tv − v. That is exact at the nodes. Between them r
    and v are linear, and Tv − r leaves its chord by at most Δ/2 times the slope of E v(s').
    """
    reach = round(STRIDE * _NODES)
    rewards = _reward(np.linspace(0, 1, _NODES + 1))
    density = (1 - abs(np.linspace(-1, 1, 2 * reach + 1))) / reach
    weights = np.convolve(density, [1 / 6, 4 / 6, 1 / 6])  # of each node's hat function
    size = 2**15
    spectrum = np.fft.rfft(weights, size)

    values, change = np.zeros(_NODES + 1), rewards
    while np.ptp(change) > 1e-8:
        values += change - change[0]
        clipped = np.pad(values, 2 * reach + 1, mode="edge")
        expected = np.fft.irfft(np.fft.rfft(clipped, size) * spectrum)
        expected = expected[len(weights) - 1 : len(clipped)]  # aiming from −0.1 to 1.1
        ahead = np.array([expected[a * reach :][: _NODES + 1] for a in range(3)])
        best = ahead.max(axis=0)
        change = rewards + best - values

    curvature = 2 * np.ptp(values) / reach**2
    error = np.ptp(change) / 2 + (abs(np.diff(expected)).max() + curvature) / 2
    advantages = np.ascontiguousarray((ahead - best).T, np.float32)
    return _Solution(float(change.mean()), float(error), float(np.ptp(values)), advantages)
