"""Finite-horizon benchmarks: walks in rooms, towards a goal."""

import functools
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.core.random import uniforms
from uccrl_jax.envs.protocol import Env
from uccrl_jax.envs.spec import Box, Spec

_MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)


class _Room(NamedTuple):
    """A room [left, right] × [0, 1]."""

    left: float
    right: float
    start: tuple[float, float]
    goal: tuple[float, float]


class _Walk(NamedTuple):
    stride: float
    deviation: float
    reach: float  # of the reward, around the goal
    horizon: int


class _Rooms(Env):
    """Moves in +x, −x, +y and −y, with normal noise, clipped to the room.

    The reward is max(0, 1 − distance to the goal/reach), on the state before the move.
    """

    rooms: ClassVar[tuple[_Room, ...]]
    walk: ClassVar[_Walk]

    @property
    def spec(self) -> Spec:
        box = Box((0.0, 0.0), (self.rooms[-1].right, 1.0))
        return Spec(states=box, num_actions=len(_MOVES), horizon=self.walk.horizon)

    @property
    def optimal_gain(self) -> float:
        """The optimal expected return of an episode, over its length."""
        return self._gain(8)

    @property
    def gain_error(self) -> float:
        """An estimate: what halving the grid's spacing last changed."""
        return abs(self._gain(8) - self._gain(4))

    def reset(self, key: jax.Array) -> jax.Array:
        room = (uniforms(key, 1)[0] * len(self.rooms)).astype(jnp.int32)
        return jnp.array([room.start for room in self.rooms], jnp.float32)[room]

    def noise(self, key: jax.Array) -> jax.Array:
        return self.walk.deviation * ndtri(jnp.stack(uniforms(key, 2)))

    def step(
        self, noise: jax.Array, state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        corners = jnp.array([[[r.left, 0], [r.right, 1]] for r in self.rooms], jnp.float32)[
            self._room(state)
        ]
        moved = state + self.walk.stride * jnp.asarray(_MOVES)[action] + noise
        return jnp.clip(moved, *corners), self.mean_reward(state, action, t)

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        distance = jnp.sqrt(((state - self._goal(state, t)) ** 2).sum())
        return jnp.maximum(0, 1 - distance / self.walk.reach)

    def _room(self, state: jax.Array) -> jax.Array:
        return jnp.minimum(state[0].astype(jnp.int32), len(self.rooms) - 1)

    def _goal(self, state: jax.Array, t: Scalar) -> jax.Array:
        return jnp.array([room.goal for room in self.rooms], jnp.float32)[self._room(state)]

    def _gain(self, fineness: int) -> float:
        returns = [_optimal_return(room, self.walk, fineness) for room in self.rooms]
        return float(np.mean(returns)) / self.walk.horizon


class TwinRooms(_Rooms):
    """Two sealed rooms that are nearly alike, with a narrow reward far from the start.

    This is the experiment of the Kernel-UCBVI paper. Episodes last 20 steps.

    >>> round(20 * TwinRooms().optimal_gain, 2)
    2.92
    """

    rooms = _Room(0.0, 0.95, (0.1, 0.1), (0.8, 0.8)), _Room(1.05, 2.0, (1.1, 0.1), (1.8, 0.8))
    walk = _Walk(stride=0.1, deviation=0.01, reach=0.1, horizon=20)

    @staticmethod
    def folded_metric(x: jax.Array, y: jax.Array) -> jax.Array:
        """The default metric, but with the two rooms laid on top of each other."""
        across = (x[0] - (x[0] > 1).astype(x.dtype)) - (y[0] - (y[0] > 1).astype(y.dtype))
        return jnp.hypot(across / 2, x[1] - y[1])


class MovingGoal(_Rooms, kw_only=True):
    """One room, whose goal jumps to the opposite corner every `period` episodes.

    Episodes last 10 steps and start in the centre, so the optimal return never changes.
    """

    rooms = (_Room(0.0, 1.0, (0.5, 0.5), (1.0, 1.0)),)
    walk = _Walk(stride=0.25, deviation=0.02, reach=0.3, horizon=10)

    period: int = static(default=5000)

    def __post_init__(self) -> None:
        self._set(
            period=checks.integer("period", self.period, high=checks.MAX_STEPS // self.walk.horizon)
        )

    def describe(self) -> str:
        return f"MovingGoal(period={self.period})"

    def _goal(self, state: jax.Array, t: Scalar) -> jax.Array:
        goal = super()._goal(state, t)
        return jnp.where(t // (self.period * self.walk.horizon) % 2 == 0, goal, 1 - goal)


@functools.cache
def _optimal_return(room: _Room, walk: _Walk, fineness: int) -> float:
    """Backward induction in float64, on a grid with `fineness` points to two deviations.

    Values are linear between points, and the noise is integrated exactly. That widens it by a
    sixth of the squared spacing, which is taken off its variance beforehand.
    """
    from scipy.sparse import csr_array
    from scipy.special import ndtr

    spacing = 2 * walk.deviation / fineness
    deviation = np.sqrt(walk.deviation**2 - spacing**2 / 6)
    x, y = (np.linspace(a, b, round((b - a) / spacing) + 1) for a, b in (room[:2], (0, 1)))

    def moves(points: np.ndarray, shift: float) -> csr_array:
        z = (points[:, None] + shift - points) / deviation
        excess = deviation * (
            z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        )  # E(X − point)⁺
        weights = -np.diff(-np.diff(excess) / np.diff(points), prepend=1, append=0)
        return csr_array(np.where(weights > 1e-11, weights, 0))

    along_x, along_y = (
        {s: moves(points, s * walk.stride) for s in (-1, 0, 1)} for points in (x, y)
    )
    reward = np.maximum(0, 1 - np.hypot(x[:, None] - room.goal[0], y - room.goal[1]) / walk.reach)
    values = np.zeros_like(reward)
    for _ in range(walk.horizon):
        values = reward + np.max(
            [along_x[i] @ values @ along_y[j].T for i, j in _MOVES.tolist()], axis=0
        )
    return float(values[np.argmin(abs(x - room.start[0])), np.argmin(abs(y - room.start[1]))])
