"""How the seeds of one point are run."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from uccrl_jax.core.compiler.signature import Signature, signature
from uccrl_jax.core.random import fixed_key
from uccrl_jax.engine.advance import ready, start
from uccrl_jax.engine.recording import Record, room
from uccrl_jax.engine.replay import warm_start
from uccrl_jax.engine.state import State
from uccrl_jax.envs.gaps import Gaps
from uccrl_jax.sweeps.points import Point

MOST_RECORDS = 2**16
"""The most recorded steps in a chunk, so that its cost does not grow with a long record."""


@dataclasses.dataclass(frozen=True)
class Beginning:
    """How a point's runs start. Lengths that resolve to the same settings have equal ones."""

    signatures: tuple[Signature, ...]  # of the programs that make the first state
    kind: jax.tree_util.PyTreeDef  # of that state
    outline: State = dataclasses.field(compare=False)  # its shapes
    total_steps: int = dataclasses.field(compare=False)


class Recipe(NamedTuple):
    """All that a worker needs in order to compile and run a batch of one point's seeds."""

    key: str
    point: Point
    diagnostics: bool
    beginning: Beginning
    kinds: tuple[jax.tree_util.PyTreeDef, ...]  # of the state at each point with this key
    records: int  # how many recorded steps a chunk is given
    gaps: Gaps | None  # None unless they were asked for, and can be had
    size: int = 1  # of a batch, with its padding
    schedule: str = "blocks"

    @property
    def end(self) -> int:
        return int(self.point.record_steps[-1])

    @property
    def outline(self) -> State:
        """The shapes of one seed's state."""
        return self.beginning.outline

    @property
    def program(self) -> Hashable:
        """Equal for points that can share their compiled code."""
        trees = self.outline, self.point.env, self.gaps
        return jax.tree.structure(trees), self.records, *map(np.shape, jax.tree.leaves(trees))


def recipe(
    key: str,
    point: Point,
    diagnostics: bool,
    beginnings: list[Beginning],
    record: Record,
    gaps: Gaps | None,
) -> Recipe:
    """Make the recipe of the points that share a fingerprint, from the beginning of each.

    Each keeps its own kind of state, since learners that run alike may differ in their `greedy`.
    """
    point = point._replace(env=ready(point.env, diagnostics))
    kinds = tuple(x.kind for x in beginnings)
    records = min(room(record, len(point.record_steps)), MOST_RECORDS)
    return Recipe(key, point, diagnostics, beginnings[-1], kinds, records, gaps)


def beginning(point: Point, diagnostics: bool, gap_regret: bool) -> Beginning:
    """Trace the start of a run. That raises the errors that `run` would, and compiles nothing."""
    env, key = ready(point.env, diagnostics), jax.eval_shape(fixed_key)
    traces = [start.trace(point.agent, env, key, point.total_steps, diagnostics, gap_regret)]
    if point.log:
        traces.append(warm_start.trace(traces[0].out_info, point.log.steps))
    signatures, state = tuple(_signature(x.jaxpr) for x in traces), traces[-1].out_info
    return Beginning(signatures, jax.tree.structure(state), state, point.total_steps)


@functools.lru_cache(maxsize=8)  # points that differ only in leaves have the very same program
def _signature(program: ClosedJaxpr) -> Signature:
    return signature(program)
