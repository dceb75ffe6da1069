"""The standard finite benchmarks, by the rules of the StatisticalRL project's environments."""

import dataclasses
from typing import Any

import jax
import numpy as np

from uccrl_jax.core import fields
from uccrl_jax.envs.tabular import Tabular

MAX_RIVER = 1000

_PLANS = {
    2: ["." * 9] * 3 + ["####.####"] + ["." * 9] * 3,
    4: [".....", "..#..", ".##.#", ".....", "..#.."],
}
_MOVES = (-1, 0), (1, 0), (0, -1), (0, 1)  # up, down, left, right


def _fixed(value: object) -> Any:
    return dataclasses.field(default=value, init=False, metadata={"static": True})


class _Standard(Tabular):
    """A `Tabular` whose tables follow from its settings."""

    transitions: np.ndarray | jax.Array = fields.derived()
    rewards: np.ndarray | jax.Array = fields.derived()
    start: int = _fixed(0)
    reward_range: tuple[float, float] = _fixed((0.0, 1.0))

    def describe(self) -> str:
        settings = (f"{one.name}={getattr(self, one.name)}" for one in self.settings())
        return f"{type(self).__name__}({', '.join(settings)})"


class RiverSwim(_Standard, kw_only=True):
    """A finite chain, with a small reward at its start and a large one upstream.

    Action 0 swims right, against the current, and action 1 drifts left. It is a `Tabular`, and
    starts in state 0.

    Attributes:
        states: the number of states, from 2 to 1,000; 6 by default. Static.
    """

    states: int = fields.integer(default=6, low=2, high=MAX_RIVER)

    def _given_tables(self) -> tuple[np.ndarray, np.ndarray]:
        s = np.arange(self.states)
        p, r = np.zeros((self.states, 2, self.states)), np.zeros((self.states, 2))
        for action, move, chance in [(0, 1, 0.4), (0, 0, 0.55), (0, -1, 0.05), (1, -1, 1)]:
            p[s, action, np.clip(s + move, 0, s[-1])] += chance
        r[0, 1], r[-1, 0] = 0.005, 1 if self.states <= 6 else 0.99
        return p, r


class GridRooms(_Standard, kw_only=True):
    """A finite, slippery grid of two or four rooms, whose far corner pays.

    The states are the free squares, row by row, and the actions go up, down, left and right. The
    far corner leads back to the start. It is a `Tabular`, and starts in state 0.

    Attributes:
        rooms: 2, for 55 states, or 4, for 20; 4 by default. Static.
    """

    rooms: int = fields.integer(default=4)

    def _given_tables(self) -> tuple[np.ndarray, np.ndarray]:
        if self.rooms not in _PLANS:
            raise ValueError(f"rooms must be 2 or 4, got {self.rooms}")
        free = np.argwhere(np.array(list(map(list, _PLANS[self.rooms]))) == ".").tolist()
        states = {tuple(square): s for s, square in enumerate(free)}
        p, r = np.zeros((len(free), 4, len(free))), np.zeros((len(free), 4))
        for (row, column), s in states.items():
            for a, (x, y) in enumerate(_MOVES):
                slips = dict.fromkeys([(y, x), (-y, -x), (0, 0)], 0.1)
                for (down, right), chance in {(x, y): 0.7, **slips}.items():
                    p[s, a, states.get((row + down, column + right), s)] += chance
        p[-1], r[-1] = np.eye(len(free))[0], 0.99
        return p, r
