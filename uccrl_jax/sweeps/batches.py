"""One batch of seeds on one device, advanced a chunk of steps at a time."""

import functools
import math
import operator
import threading
import time
import weakref
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.base import Agent
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.status import Status, flag
from uccrl_jax.engine import probes
from uccrl_jax.engine.advance import advance, ready, schedule_for, start
from uccrl_jax.engine.debugging import advance_in_mode
from uccrl_jax.engine.state import Curves, Result, State
from uccrl_jax.envs.base import Env
from uccrl_jax.sweeps.points import Point
from uccrl_jax.sweeps.store.states import restored, stored
from uccrl_jax.sweeps.store.table import Part

CURVES = ("reward", "regret", "pseudo_regret", "episodes")
DIAGNOSTICS = ("gain", "span", "sweeps", "uncovered", "pessimistic")
OUTCOMES = ("ok", "status", "failed_at", "unconverged")

CPU_BATCH_BYTES = 2**23
CPU_BATCH_STEPS = 2**19
CHUNK_SECONDS = {"blocks": 0.5, "lanes": 10.0}
"""A chunk cannot be interrupted. Lanes wait for one another at its end, so theirs are longer."""

OVERHEADS_A_CHUNK = 8
"""A chunk also lasts this many times what it costs to start one, as by copying a large state."""

LEAST_CHUNK = 2**10
MOST_RECORDS = 2**16
"""That a chunk is given, so that its cost does not grow with a long record."""

_compiling: weakref.WeakValueDictionary[Hashable, threading.Lock] = weakref.WeakValueDictionary()


class Pace(NamedTuple):
    """How long a point's chunks are to be."""

    seconds: float
    steps: int = 0  # that fit in them, at the speed last measured


class Recipe(NamedTuple):
    """How the seeds of one point are run."""

    key: str
    point: Point
    diagnostics: bool
    outline: State  # the shapes of one seed's state
    size: int = 0  # of a batch, once it is chosen
    kinds: tuple[jax.tree_util.PyTreeDef, ...] = ()  # of the state at each point with this key

    @property
    def program(self) -> Hashable:
        """Equal for points that can share their compiled code."""
        trees = self.outline, self.point.env
        return jax.tree.structure(trees), *map(np.shape, jax.tree.leaves(trees))


def recipe(key: str, point: Point, diagnostics: bool, outlines: list[State]) -> Recipe:
    """Points that run alike may still differ, as two learners can in their `greedy`."""
    point, kinds = (
        point._replace(env=ready(point.env, diagnostics)),
        map(jax.tree.structure, outlines),
    )
    return Recipe(key, point, diagnostics, outlines[-1], kinds=tuple(kinds))


def outline(point: Point, diagnostics: bool) -> State:
    """The shapes of a seed's state. It raises the errors that `run` would, and compiles nothing."""
    agent, env, steps = point.agent, ready(point.env, diagnostics), int(point.record_steps[-1])
    return jax.eval_shape(lambda: start(agent, env, jax.random.key(0), steps, diagnostics))


def batch_size(point: Point, state: State, device: jax.Device, seeds_each: int) -> int:
    if modes.is_debugging():
        return 1
    curves = jax.eval_shape(lambda state: Curves.blank(state, len(point.record_steps)), state)
    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves((state, curves)))
    if schedule_for(device) == "blocks":
        # Padding is free here, so one size, and one compilation, serves any number of seeds.
        return max(1, min(CPU_BATCH_BYTES // size, CPU_BATCH_STEPS // int(point.record_steps[-1])))
    # Planning, a block's draws and the two ends of a chunk each take a state's worth or so.
    most = max(1, (device.memory_stats() or {}).get("bytes_limit", 2**32) // (10 * size))
    return math.ceil(seeds_each / math.ceil(seeds_each / most))


class Batch:
    def __init__(
        self, recipe: Recipe, seeds: np.ndarray, device: jax.Device, saved: Part | None
    ) -> None:
        self.recipe, self.seeds, self.schedule = recipe, seeds, schedule_for(device)
        (agent, env, record_steps, _), count = recipe.point, np.int32(len(seeds))
        self.end, self._width = int(record_steps[-1]), min(len(record_steps), MOST_RECORDS)
        self.t: int = 0 if saved is None else saved.about["t"]
        self.seconds: float = 0.0 if saved is None else saved.about["seconds"]
        self.values = {} if saved is None else saved.values
        # Workers wait for one another only if they may need the same program.
        with _compiling.setdefault(recipe.program, threading.Lock()):
            if saved is None:
                padded = jax.device_put(np.resize(seeds, recipe.size), device)
                keys = jax.vmap(jax.random.key)(padded)  # `jit` would keep an older default kind
                self.state = _start(agent, env, keys, count, self.end, recipe.diagnostics)
            else:
                self.state = jax.device_put(restored(recipe.outline, saved.state), device)
            if modes.is_debugging():
                self._advance = functools.partial(_advance_each, schedule=self.schedule)
            else:
                args = self.state, env, record_steps[: self._width], count, self.schedule
                self._advance = _advance.jitted(*args, device=device).trace(*args).lower().compile()

    def chunks(self, paces: dict[str, Pace]) -> Iterator[int]:
        """Run to the end, and yield the seed-steps of each chunk.

        `paces` is shared by the batches of each point. No result depends on where chunks end.
        """
        key = self.recipe.key
        if key not in paces:
            overhead = self._run(0)
            paces[key] = Pace(max(CHUNK_SECONDS[self.schedule], OVERHEADS_A_CHUNK * overhead))
        while self.t < self.end:
            pace, began = paces[key], self.t
            length = max(LEAST_CHUNK, pace.steps)
            length += -length % (self.recipe.outline.spec.horizon or 1)
            elapsed = self._run(length if self._is_alive() else self.end)
            self.seconds += elapsed
            is_typical = len(self.seeds) == self.recipe.size or not pace.steps or self.t < self.end
            # Failed seeds take no time. At their pace the next batch would be one long chunk.
            if is_typical and self._is_alive():
                paces[key] = pace._replace(steps=int((self.t - began) * pace.seconds / elapsed))
            yield len(self.seeds) * (self.t - began)

    def _run(self, steps: int) -> float:
        """Take up to so many steps, and return the seconds that took."""
        began, (_, env, record_steps, _) = time.perf_counter(), self.recipe.point
        first = int(record_steps.searchsorted(np.int32(self.t), "right"))
        offset = min(first, len(record_steps) - self._width)
        window = record_steps[offset : offset + self._width]
        stop = np.int32(min(self.t + steps, int(window[-1])))
        self.state, fresh = self._advance(self.state, env, window, stop)
        last = int(record_steps.searchsorted(stop, "right"))
        for name, value in jax.device_get(fresh).items():
            new = value[: len(self.seeds)]
            if name in OUTCOMES:
                self.values[name] = new
                continue
            if name not in self.values:
                self.values[name] = np.zeros((len(new), len(record_steps)), new.dtype)
            self.values[name][:, first:last] = new[:, first - offset : last - offset]
        self.t = int(stop)
        return time.perf_counter() - began

    def _is_alive(self) -> bool:
        return bool(np.any(self.values.get("ok", True)))

    def part(self, keep_state: bool, about: Mapping[str, object]) -> Part:
        """A finished batch drops its padding. One that is to go on keeps it."""
        rows = slice(len(self.seeds) if self.t == self.end else None)
        state = (
            {name: np.array(x[rows]) for name, x in stored(self.state).items()}
            if keep_state
            else {}
        )
        about = {
            **about,
            "t": self.t,
            "seconds": self.seconds,
            "batch": self.recipe.size,
            "schedule": self.schedule,
        }
        return Part(self.recipe.key, self.seeds, dict(self.values), state, about)


@compiled("steps", "diagnostics")
def _start(
    agent: Agent, env: Env, keys: jax.Array, count: Scalar, steps: int, diagnostics: bool
) -> State:
    """States for a batch. Those past `count` are padding, and are marked as stopped."""

    def one(key: jax.Array, index: jax.Array) -> State:
        state = start(agent, env, key, steps, diagnostics)
        return state.fail(flag(Status.BAD_SETTING, index >= count))

    return jax.vmap(one)(keys, jnp.arange(len(keys), dtype=jnp.int32))


def _probe(state: State, env: Env, *_: object) -> list[jax.Array]:
    return probes.whole_run(jax.tree.map(lambda x: x[0], state), env)


@compiled("schedule", probe=_probe)
def _advance(
    state: State, env: Env, record_steps: jax.Array, stop: jax.Array, schedule: str
) -> tuple[State, dict[str, jax.Array]]:
    # These are the same in every seed. Unbatched, what depends on them is worked out once.
    shared = jax.tree.map(lambda x: x[0], {"agent": state.agent, "spec": state.spec})
    result = jax.vmap(lambda s: advance(s._replace(**shared), env, record_steps, stop, schedule))(
        state
    )
    return _state_and_values(result)


def _advance_each(
    state: State, env: Env, record_steps: np.ndarray, stop: np.int32, schedule: str
) -> tuple[State, dict[str, jax.Array]]:
    """`_advance` for a debugger, with the seeds one after another."""
    state = jax.device_get(state)
    seeds = (jax.tree.map(operator.itemgetter(i), state) for i in range(len(state.t)))
    found = [
        _state_and_values(advance_in_mode(one, env, record_steps, stop, schedule)) for one in seeds
    ]
    with modes.without_debugging():
        return jax.tree.map(lambda *xs: jnp.stack(xs), *found)


def _state_and_values(result: Result) -> tuple[State, dict[str, jax.Array]]:
    values = {name: getattr(result, name) for name in CURVES + OUTCOMES}
    if result.diagnostics is not None:
        values |= {name: getattr(result.diagnostics, name) for name in DIAGNOSTICS}
    assert isinstance(result.state, State)
    return result.state, values
