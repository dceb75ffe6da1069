"""Run one learner over many seeds, in batches that fit and chunks that report progress."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.protocol import Agent
from uccrl_jax.core.status import Status, flag
from uccrl_jax.engine.run import advance, start
from uccrl_jax.engine.state import Curves, State
from uccrl_jax.envs.protocol import Env

CURVES = ("reward", "regret", "pseudo_regret", "episodes")
DIAGNOSTICS = ("gain", "span", "sweeps", "uncovered", "pessimistic")
OUTCOMES = ("ok", "status", "failed_at", "unconverged")


class _Budget(NamedTuple):
    schedule: str
    state_bytes: int  # of a batch
    work: int  # seed-steps in one call, which cannot be interrupted


_CPU = _Budget("blocks", 2**25, 2**24)
_ACCELERATOR = _Budget("lanes", 2**31, 2**32)


class Runs(NamedTuple):
    """One learner's results. Arrays have the seeds along their first axis."""

    values: dict[str, np.ndarray]  # CURVES, OUTCOMES and perhaps DIAGNOSTICS
    agent: Agent  # resolved
    states: list[State]  # empty unless they were kept
    seconds: float  # without compilation


def seed_bytes(agent: Agent, env: Env, marks: np.ndarray, diagnostics: bool) -> int:
    """The size of one seed's state and curves. It raises what `run` would, and compiles nothing."""

    def shapes() -> tuple[State, Curves]:
        state = start(agent, env, jax.random.key(0), int(marks[-1]), diagnostics)
        return state, Curves.blank(state, len(marks))

    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(jax.eval_shape(shapes)))


def run_seeds(
    agent: Agent,
    env: Env,
    seeds: np.ndarray,
    marks: np.ndarray,
    keep_state: bool,
    diagnostics: bool,
    report: Callable[[int], None],
) -> Runs:
    """Run to the last of `marks`. `report` is told of each chunk's seed-steps."""
    steps = int(marks[-1])
    budget = _CPU if jax.default_backend() == "cpu" else _ACCELERATOR
    fits = budget.state_bytes // seed_bytes(agent, env, marks, diagnostics)
    if budget is _CPU:
        # Padding is free here, so one size serves any number of seeds.
        size = max(1, min(fits, budget.work // steps))
    else:
        size = math.ceil(len(seeds) / math.ceil(len(seeds) / max(1, fits)))
    chunk = max(1, budget.work // size)

    def begin(batch: np.ndarray) -> State:
        return _start(agent, env, np.resize(batch, size), np.int32(len(batch)), steps, diagnostics)

    def go(state: State, stop: int) -> Any:
        return _advance(state, env, marks, np.int32(stop), budget.schedule)

    first = jax.block_until_ready(go(begin(seeds[:1]), 0))[0]  # compiles
    began = time.perf_counter()
    parts, states = [], []
    for offset in range(0, len(seeds), size):
        batch = seeds[offset : offset + size]
        state, curves = begin(batch), dict[str, np.ndarray]()
        for t in range(0, steps, chunk):
            stop = min(t + chunk, steps)
            state, outcomes, fresh = go(state, stop)
            curves = {
                name: np.where(marks > t, new, curves.get(name, 0)) for name, new in fresh.items()
            }
            report(len(batch) * (stop - t))
        values = curves | jax.device_get(outcomes)
        parts.append({name: value[: len(batch)] for name, value in values.items()})
        if keep_state:
            states += [_member(state, i) for i in range(len(batch))]
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Runs(joined, _member(first.agent, 0), states, time.perf_counter() - began)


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
    curves = {name: getattr(result, name) for name in CURVES}
    if result.diagnostics is not None:
        curves |= {name: getattr(result.diagnostics, name) for name in DIAGNOSTICS}
    return result.state, {name: getattr(result, name) for name in OUTCOMES}, curves


def _member(batch: Any, index: int) -> Any:
    return jax.tree.map(lambda x: np.array(np.asarray(x)[index]), batch)
