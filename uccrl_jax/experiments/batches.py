"""One batch of seeds on one device, advanced a chunk of steps at a time."""

import functools
import math
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.protocol import Agent
from uccrl_jax.core.status import Status, flag
from uccrl_jax.engine.run import advance, schedule_for, start
from uccrl_jax.engine.state import Curves, State
from uccrl_jax.envs.protocol import Env
from uccrl_jax.experiments.design import Point
from uccrl_jax.experiments.table import Part

CURVES = ("reward", "regret", "pseudo_regret", "episodes")
DIAGNOSTICS = ("gain", "span", "sweeps", "uncovered", "pessimistic")
OUTCOMES = ("ok", "status", "failed_at", "unconverged")

CPU_BATCH_BYTES = 2**23
CPU_BATCH_STEPS = 2**19
CHUNK_SECONDS = {"blocks": 0.5, "lanes": 10.0}
"""A chunk cannot be interrupted. Lanes wait for one another at its end, so theirs are longer."""

LEAST_CHUNK = 2**10
_compiling: dict[int, threading.Lock] = {}


class Recipe(NamedTuple):
    """How the seeds of one point are run."""

    key: str
    point: Point
    diagnostics: bool
    outline: State  # the shapes of one seed's state
    size: int  # of a batch; 0 until it is chosen


def outline(point: Point, diagnostics: bool) -> State:
    """It raises what `run` would for these settings, and compiles nothing."""
    agent, env, marks = point
    return jax.eval_shape(lambda: start(agent, env, jax.random.key(0), int(marks[-1]), diagnostics))


def batch_size(point: Point, state: State, device: Any, seeds_each: int) -> int:
    curves = jax.eval_shape(lambda state: Curves.blank(state, len(point.marks)), state)
    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves((state, curves)))
    if schedule_for(device) == "blocks":
        # Padding is free here, so one size, and one compilation, serves any number of seeds.
        return max(1, min(CPU_BATCH_BYTES // size, CPU_BATCH_STEPS // int(point.marks[-1])))
    # Planning, a block's draws and the two ends of a chunk each take a state's worth or so.
    most = max(1, (device.memory_stats() or {}).get("bytes_limit", 2**32) // (10 * size))
    return math.ceil(seeds_each / math.ceil(seeds_each / most))


def named_leaves(state: State) -> dict[str, Any]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def fits(outline: State, leaves: dict[str, Any]) -> bool:
    """Whether a saved batch has this layout. Another version's learner may keep other things."""
    wanted = {name: (x.shape, x.dtype) for name, x in named_leaves(outline).items()}
    return wanted == {name: (x.shape[1:], x.dtype) for name, x in leaves.items()}


def state_from(outline: State, leaves: dict[str, Any]) -> State:
    return jax.tree.unflatten(
        jax.tree.structure(outline), [leaves[n] for n in named_leaves(outline)]
    )


class Batch:
    def __init__(self, recipe: Recipe, seeds: np.ndarray, device: Any, saved: Part | None) -> None:
        self.recipe, self.seeds, self.schedule = recipe, seeds, schedule_for(device)
        (agent, env, marks), count = recipe.point, np.int32(len(seeds))
        self.end = int(marks[-1])
        self.t: int = 0 if saved is None else saved.about["t"]
        self.seconds: float = 0.0 if saved is None else saved.about["seconds"]
        self.values = {} if saved is None else saved.values
        # Workers wait for one another only if they may need the same program.
        program = hash(jax.tree.structure((recipe.outline, env)))
        with _compiling.setdefault(program, threading.Lock()):
            if saved is None:
                padded = jax.device_put(np.resize(seeds, recipe.size), device)
                self.state = _start(agent, env, padded, count, self.end, recipe.diagnostics)
            else:
                self.state = jax.device_put(state_from(recipe.outline, saved.state), device)
            traced = _advance.trace(self.state, env, marks, count, self.schedule)
            self._advance = traced.lower().compile()

    def chunks(self, pace: dict[str, float]) -> Iterator[int]:
        """Run to the end, and yield the seed-steps of each chunk.

        `pace` has each point's last measured steps a second. No result depends on where chunks end.
        """
        (_, env, marks), key = self.recipe.point, self.recipe.key
        while self.t < self.end:
            length = max(LEAST_CHUNK, int(pace.get(key, 0) * CHUNK_SECONDS[self.schedule]))
            length += -length % (self.recipe.outline.spec.horizon or 1)
            stop = min(self.end, self.t + length) if self._is_alive() else self.end
            began = time.perf_counter()
            self.state, fresh = self._advance(self.state, env, marks, np.int32(stop))
            for name, value in jax.device_get(fresh).items():
                new = value[: len(self.seeds)]
                self.values[name] = (
                    np.where(marks > self.t, new, self.values.get(name, 0))
                    if name not in OUTCOMES
                    else new
                )
            elapsed, taken, self.t = time.perf_counter() - began, stop - self.t, stop
            self.seconds += elapsed
            is_typical = len(self.seeds) == self.recipe.size or key not in pace or stop < self.end
            # Failed seeds take no time. At their pace the next batch would be one long chunk.
            if is_typical and self._is_alive():
                pace[key] = taken / elapsed
            yield len(self.seeds) * taken

    def _is_alive(self) -> bool:
        return bool(np.any(self.values.get("ok", True)))

    def part(self, keep_state: bool, about: dict[str, Any]) -> Part:
        """A finished batch drops its padding. One that is to go on keeps it."""
        rows = slice(len(self.seeds) if self.t == self.end else None)
        state = (
            {name: np.array(np.asarray(x)[rows]) for name, x in named_leaves(self.state).items()}
            if keep_state
            else {}
        )
        about = about | {
            "t": self.t,
            "seconds": self.seconds,
            "batch": self.recipe.size,
            "schedule": self.schedule,
        }
        return Part(self.recipe.key, self.seeds, dict(self.values), state, about)


@functools.partial(jax.jit, static_argnames=("steps", "diagnostics"))
def _start(
    agent: Agent, env: Env, seeds: jax.Array, count: jax.Array, steps: int, diagnostics: bool
) -> State:
    """States for a batch. Those past `count` are padding, and are marked as stopped."""

    def one(seed: jax.Array, index: jax.Array) -> State:
        state = start(agent, env, jax.random.key(seed), steps, diagnostics)
        return state.fail(flag(Status.BAD_SETTING, index >= count))

    return jax.vmap(one)(seeds, jnp.arange(len(seeds), dtype=jnp.int32))


@functools.partial(jax.jit, static_argnames="schedule")
def _advance(state: State, env: Env, marks: jax.Array, stop: jax.Array, schedule: str) -> Any:
    # These are the same in every seed. Unbatched, what depends on them is worked out once.
    shared = jax.tree.map(lambda x: x[0], {"agent": state.agent, "spec": state.spec})
    result = jax.vmap(lambda s: advance(s._replace(**shared), env, marks, stop, schedule))(state)
    values = {name: getattr(result, name) for name in CURVES + OUTCOMES}
    if result.diagnostics is not None:
        values |= {name: getattr(result.diagnostics, name) for name in DIAGNOSTICS}
    return result.state, values
