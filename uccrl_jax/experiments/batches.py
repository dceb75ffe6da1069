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
from uccrl_jax.engine.state import State
from uccrl_jax.envs.protocol import Env

CURVES = ("reward", "regret", "pseudo_regret", "episodes")
OUTCOMES = ("ok", "status", "failed_at", "unconverged")


class _Budget(NamedTuple):
    schedule: str
    state_bytes: int  # of a batch
    work: int  # seed-steps in one call, which cannot be interrupted


_CPU = _Budget("blocks", 2**25, 2**24)
_ACCELERATOR = _Budget("lanes", 2**31, 2**32)


class Runs(NamedTuple):
    """One learner's results. Arrays have the seeds along their first axis."""

    values: dict[str, np.ndarray]  # CURVES and OUTCOMES
    agent: Agent  # resolved
    states: list[State]  # empty unless they were kept
    seconds: float  # without compilation


def state_bytes(agent: Agent, env: Env, steps: int) -> int:
    """The size of one seed's state. It raises what `run` would, and compiles nothing."""
    state = jax.eval_shape(lambda: start(agent, env, jax.random.key(0), steps))
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(state))


def run_seeds(
    agent: Agent,
    env: Env,
    seeds: np.ndarray,
    marks: np.ndarray,
    keep_state: bool,
    report: Callable[[int], None],
) -> Runs:
    """Run to the last of `marks`. `report` is told of each chunk's seed-steps."""
    steps = int(marks[-1])
    budget = _CPU if jax.default_backend() == "cpu" else _ACCELERATOR
    fits = budget.state_bytes // (state_bytes(agent, env, steps) + 16 * len(marks))
    if budget is _CPU:
        # Padding is free here, so one size serves any number of seeds.
        size = max(1, min(fits, budget.work // steps))
    else:
        size = math.ceil(len(seeds) / math.ceil(len(seeds) / max(1, fits)))
    chunk = max(1, budget.work // size)

    def begin(batch: np.ndarray) -> State:
        return _start(agent, env, np.resize(batch, size), np.int32(len(batch)), steps)

    def go(state: State, stop: int) -> Any:
        return _advance(state, env, marks, np.int32(stop), budget.schedule)

    first = jax.block_until_ready(go(begin(seeds[:1]), 0)).state  # compiles
    began = time.perf_counter()
    parts, states = [], []
    for offset in range(0, len(seeds), size):
        batch = seeds[offset : offset + size]
        state, curves = begin(batch), dict.fromkeys(CURVES, np.zeros((), np.int8))
        for t in range(0, steps, chunk):
            stop = min(t + chunk, steps)
            result = go(state, stop)
            state = result.state
            curves = {
                name: np.where(marks > t, np.asarray(getattr(result, name)), earlier)
                for name, earlier in curves.items()
            }
            report(len(batch) * (stop - t))
        values = curves | {name: np.asarray(getattr(result, name)) for name in OUTCOMES}
        parts.append({name: value[: len(batch)] for name, value in values.items()})
        if keep_state:
            states += [_member(state, i) for i in range(len(batch))]
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Runs(joined, _member(first.agent, 0), states, time.perf_counter() - began)


@functools.partial(jax.jit, static_argnames="steps")
def _start(agent: Agent, env: Env, seeds: jax.Array, count: jax.Array, steps: int) -> State:
    """States for a batch. Those past `count` are padding, and are marked as stopped."""

    def one(seed: jax.Array, index: jax.Array) -> State:
        state = start(agent, env, jax.random.key(seed), steps)
        return state.fail(flag(Status.BAD_SETTING, index >= count))

    return jax.vmap(one)(seeds, jnp.arange(len(seeds), dtype=jnp.int32))


@functools.partial(jax.jit, static_argnames="schedule")
def _advance(state: State, env: Env, marks: jax.Array, stop: jax.Array, schedule: str) -> Any:
    # These are the same in every seed. Unbatched, what depends on them is worked out once.
    shared = jax.tree.map(lambda x: x[0], {"agent": state.agent, "spec": state.spec})
    return jax.vmap(lambda s: advance(s._replace(**shared), env, marks, stop, schedule))(state)


def _member(batch: Any, index: int) -> Any:
    return jax.tree.map(lambda x: np.array(np.asarray(x)[index]), batch)
