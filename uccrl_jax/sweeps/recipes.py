"""How the seeds of one point are run."""

from collections.abc import Hashable
from typing import NamedTuple

import jax
import numpy as np

from uccrl_jax.engine.advance import ready, start
from uccrl_jax.engine.state import State
from uccrl_jax.sweeps.points import Point

MOST_RECORDS = 2**16
"""That a chunk is given, so that its cost does not grow with a long record."""


class Recipe(NamedTuple):
    key: str
    point: Point
    diagnostics: bool
    outline: State  # the shapes of one seed's state
    kinds: tuple[jax.tree_util.PyTreeDef, ...]  # of the state at each point with this key
    size: int = 1  # of a batch, with its padding
    schedule: str = "blocks"

    @property
    def end(self) -> int:
        return int(self.point.record_steps[-1])

    @property
    def window(self) -> int:
        """How many of the recorded steps a chunk is given."""
        return min(len(self.point.record_steps), MOST_RECORDS)

    @property
    def program(self) -> Hashable:
        """Equal for points that can share their compiled code."""
        trees = self.outline, self.point.env
        return jax.tree.structure(trees), self.window, *map(np.shape, jax.tree.leaves(trees))


def recipe(key: str, point: Point, diagnostics: bool, outlines: list[State]) -> Recipe:
    """Points that run alike may still differ, as two learners can in their `greedy`."""
    point = point._replace(env=ready(point.env, diagnostics))
    return Recipe(key, point, diagnostics, outlines[-1], tuple(map(jax.tree.structure, outlines)))


def outline(point: Point, diagnostics: bool) -> State:
    """The shapes of a seed's state. It raises the errors that `run` would, and compiles nothing."""
    agent, env, steps = point.agent, ready(point.env, diagnostics), int(point.record_steps[-1])
    return jax.eval_shape(lambda: start(agent, env, jax.random.key(0), steps, diagnostics))
