"""Finite-horizon benchmarks: walks in rooms, towards goals."""

import collections
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from uccrl_jax.core import checks, fields
from uccrl_jax.core.pytree import Scalar, namespace
from uccrl_jax.core.random import uniforms
from uccrl_jax.core.types import Array, SameArray
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.benchmarks.shapes import clipped_normal_weights
from uccrl_jax.envs.box import Box
from uccrl_jax.envs.gaps import Gaps, interpolated, shortfall
from uccrl_jax.envs.inheritance import gain_holds, nan_if_changed
from uccrl_jax.envs.spec import Spec

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)
_FINENESS = 8


class _Room(NamedTuple):
    """[left, right] × [0, 1]."""

    left: float
    right: float
    start: tuple[float, float]


class _Goal(NamedTuple):
    """A cone of reward."""

    x: float
    y: float
    radius: float
    height: float = 1.0


class _Walk(NamedTuple):
    stride: float
    deviation: float
    horizon: int


class _RoomGaps(Gaps):
    """All actions pay the same, so their gaps are those of the values at which they aim."""

    ahead: Array  # [layouts, H, X, Y]: `_values_ahead` of each

    def at(self, env: Env, obs: jax.Array, action: jax.Array, t: jax.Array) -> jax.Array:
        assert isinstance(env, _Rooms)
        (stride, deviation, horizon), room = env.walk, env._room(obs)
        corner = jnp.array([[one.left, 0] for one in env.rooms], jnp.float32)[room] - stride
        exact = env._goals_at(t) * len(env.rooms) + room, t % horizon

        def value(move: np.ndarray) -> jax.Array:
            place = (obs + stride * move - corner) * (_FINENESS / (2 * deviation))
            return interpolated(self.ahead, exact, list(place))

        return shortfall(jnp.stack(list(map(value, _MOVES))), action)


class _Rooms(Env):
    """Moves in +x, −x, +y and −y, with normal noise, clipped to the room.

    The reward is not random, and is paid on the state before the move.
    """

    rooms: ClassVar[tuple[_Room, ...]]
    goals: ClassVar[tuple[_Goal, ...]]
    walk: ClassVar[_Walk]

    @property
    def spec(self) -> Spec:
        box = Box((0.0, 0.0), (self.rooms[-1].right, 1.0))
        return Spec(states=box, actions=FiniteActions(len(_MOVES)), horizon=self.walk.horizon)

    @property
    @nan_if_changed
    def optimal_gain(self) -> float:
        """The optimal expected return of an episode, divided by its length."""
        return self._gain(self.goals)

    @property
    def gain_error(self) -> float:
        """An estimate of the error: the change from a grid that is twice as coarse."""
        return self._error(self.goals)

    @property
    def is_error_estimated(self) -> bool:
        return True

    def reset(self, key: jax.Array) -> jax.Array:
        room = (uniforms(key, 1)[0] * len(self.rooms)).astype(jnp.int32)
        return jnp.array([room.start for room in self.rooms], jnp.float32)[room]

    def noise(self, key: jax.Array) -> jax.Array:
        return self.walk.deviation * ndtri(jnp.stack(uniforms(key, 2)))

    def step(
        self, noise: jax.Array, state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        corners = jnp.array([[[room.left, 0], [room.right, 1]] for room in self.rooms], jnp.float32)
        low, high = corners[self._room(state)]
        moved = state + self.walk.stride * jnp.asarray(_MOVES)[action] + noise
        return jnp.clip(moved, low, high), self.mean_reward(state, action, t)

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        return _reward(self.goals, *state)

    def solve_gaps(self) -> Gaps:
        return _gaps(self.rooms, self._all_goals, self.walk)

    @property
    def _all_goals(self) -> tuple[tuple[_Goal, ...], ...]:
        return (self.goals,)

    def _goals_at(self, t: jax.Array) -> jax.Array:
        """The index in `_all_goals`."""
        return jnp.int32(0)

    def _room(self, state: jax.Array) -> jax.Array:
        return jnp.minimum(state[0].astype(jnp.int32), len(self.rooms) - 1)

    def _gain(self, goals: tuple[_Goal, ...], fineness: int = _FINENESS) -> float:
        returns = [_optimal_return(room, goals, self.walk, fineness) for room in self.rooms]
        return float(np.mean(returns)) / self.walk.horizon

    def _error(self, goals: tuple[_Goal, ...]) -> float:
        return abs(self._gain(goals) - self._gain(goals, _FINENESS // 2))


class TwinRooms(_Rooms):
    """Episodes in two sealed rooms that are nearly alike, with a narrow reward.

    This is the experiment of the Kernel-UCBVI paper. Each episode starts in one of the rooms, far
    from its reward, and lasts 20 steps. The four actions move in +x, −x, +y and −y. It has no
    settings.
    """

    rooms = _Room(0.0, 0.95, (0.1, 0.1)), _Room(1.05, 2.0, (1.1, 0.1))
    goals = _Goal(0.8, 0.8, 0.1), _Goal(1.8, 0.8, 0.1)
    walk = _Walk(stride=0.1, deviation=0.01, horizon=20)

    @staticmethod
    def folded_metric(x: jax.Array, y: jax.Array) -> jax.Array:
        """A `metric` for `KernelUCBVI`: the default one, with the two rooms laid on each other."""
        across = (x[0] - (x[0] > 1).astype(x.dtype)) - (y[0] - (y[0] > 1).astype(y.dtype))
        return jnp.sqrt((across / 2) ** 2 + (x[1] - y[1]) ** 2)


class MovingGoal(_Rooms, kw_only=True):
    """Episodes in one room, where a large goal moves within reach during the run.

    Until it moves, the goal is too far to be worth the walk, and a small goal that stays put is
    better. Episodes last 8 steps, and the four actions move in +x, −x, +y and −y. Regret is against
    each episode's own optimal return, which `gain_at` gives per step. `optimal_gain` is that before
    the move.

    Attributes:
        moves_at: the number of episodes before the goal moves; 10,000 by default. Static.
    """

    rooms = (_Room(0.0, 1.0, (0.25, 0.25)),)
    goals = _Goal(0.0, 0.0, 0.25, 0.4), _Goal(1.0, 1.0, 0.25)
    moved: ClassVar[tuple[_Goal, ...]] = goals[0], _Goal(1.0, 0.0, 0.25)
    walk = _Walk(stride=0.25, deviation=0.01, horizon=8)

    moves_at: int = fields.integer(default=10_000, low=0, high=checks.MAX_STEPS // walk.horizon)

    @property
    def gain_error(self) -> float:
        return max(self._error(self.goals), self._error(self.moved))

    def gain_at(self, t: Scalar) -> jax.Array | None:
        if not gain_holds(self):
            return None
        return jnp.where(self._has_moved(t), self._gain(self.moved), self.optimal_gain)

    def describe(self) -> str:
        return f"MovingGoal(moves_at={self.moves_at})"

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        return jnp.where(
            self._has_moved(t), _reward(self.moved, *state), _reward(self.goals, *state)
        )

    @property
    def _all_goals(self) -> tuple[tuple[_Goal, ...], ...]:
        return self.goals, self.moved

    def _goals_at(self, t: jax.Array) -> jax.Array:
        return jnp.int32(self._has_moved(t))

    def _has_moved(self, t: Scalar) -> Array | np.bool_ | bool:
        return t >= self.moves_at * self.walk.horizon


def _reward(goals: tuple[_Goal, ...], x: SameArray, y: SameArray) -> SameArray:
    xp = namespace(x, y)
    cones = (g.height * (1 - xp.sqrt((x - g.x) ** 2 + (y - g.y) ** 2) / g.radius) for g in goals)
    return functools.reduce(xp.maximum, cones, 0)  # type: ignore[arg-type, return-value]


@functools.cache
def _optimal_return(room: _Room, goals: tuple[_Goal, ...], walk: _Walk, fineness: int) -> float:
    x, y = _points(room, walk, fineness)
    [values] = collections.deque(_backward(room, goals, walk, fineness), maxlen=1)
    return float(values[np.argmin(abs(x - room.start[0])), np.argmin(abs(y - room.start[1]))])


@functools.cache
def _gaps(rooms: tuple[_Room, ...], all_goals: tuple[tuple[_Goal, ...], ...], walk: _Walk) -> Gaps:
    ahead = [_values_ahead(room, goals, walk) for goals in all_goals for room in rooms]
    return _RoomGaps(np.stack(ahead))


def _values_ahead(room: _Room, goals: tuple[_Goal, ...], walk: _Walk) -> np.ndarray:
    """[H, X, Y]: E V*(s') for each stage and each aim, up to a stride beyond the walls."""
    points, aims = _points(room, walk, _FINENESS), _points(room, walk, _FINENESS, walk.stride)
    # The table is interpolated in its turn, which widens the noise a second time.
    deviation = _narrowed(walk, _FINENESS, times=2)
    along_x, along_y = (_weights(*pair, deviation) for pair in zip(aims, points, strict=True))
    *later, _ = (
        (along_x @ values @ along_y.T).astype(np.float32)
        for values in _backward(room, goals, walk, _FINENESS)
    )
    return np.stack([*later[::-1], np.zeros_like(later[0])])


def _backward(
    room: _Room, goals: tuple[_Goal, ...], walk: _Walk, fineness: int
) -> Iterator[np.ndarray]:
    """V* at the `_points` for each stage, from the last to the first, in float64.

    Values are linear between points, and the noise is integrated exactly.
    """
    (x, y), deviation = _points(room, walk, fineness), _narrowed(walk, fineness, times=1)
    along_x, along_y = (
        {s: _weights(points + s * walk.stride, points, deviation) for s in (-1, 0, 1)}
        for points in (x, y)
    )
    values = reward = _reward(goals, x[:, None], y)
    yield values
    for _ in range(walk.horizon - 1):
        ahead = [along_x[i] @ values @ along_y[j].T for i, j in _MOVES.tolist()]
        values = reward + functools.reduce(np.maximum, ahead)
        yield values


def _points(room: _Room, walk: _Walk, fineness: int, margin: float = 0.0) -> list[np.ndarray]:
    """Along each axis, `fineness` to two deviations."""
    spacing = 2 * walk.deviation / fineness
    ends = ((low - margin, high + margin) for low, high in (room[:2], (0, 1)))
    return [np.linspace(low, high, round((high - low) / spacing) + 1) for low, high in ends]


def _narrowed(walk: _Walk, fineness: int, times: int) -> float:
    """The noise's deviation, less what interpolating adds: a sixth of the squared spacing."""
    return np.sqrt(walk.deviation**2 - times * (2 * walk.deviation / fineness) ** 2 / 6)


def _weights(aims: np.ndarray, points: np.ndarray, deviation: float) -> "csr_array":
    """[aims, points]: the weight of each point's value in the mean after the noise and the clip."""
    from scipy.sparse import csr_array

    weights = clipped_normal_weights(aims[:, None], deviation, points)
    return csr_array(np.where(weights > 1e-11, weights, 0))
