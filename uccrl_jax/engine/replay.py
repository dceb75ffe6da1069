"""Learning from many given steps at once: a batch in `update`, or a log before a run."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.agents.average_reward.base import CellAgent
from uccrl_jax.agents.base import Transition
from uccrl_jax.core import sums
from uccrl_jax.core.checks import MAX_STEPS
from uccrl_jax.core.compiler.arrays import at
from uccrl_jax.core.compiler.batching import as_one_kernel, count_in_batch, one_by_one, opaque
from uccrl_jax.core.compiler.in_place import masked
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.core.status import Status, flag
from uccrl_jax.engine import faults, learning
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.learning import AnyState
from uccrl_jax.engine.state import LearnerState, Logged
from uccrl_jax.engine.steps import Steps


@compiled()
def warm_start(state: AnyState, data: Steps) -> AnyState:
    """A first state whose learner has learned from `data`, which `checked_data` returned.

    The run stays at step 0, and begins with a plan. A bad row fails it, as a bad start does.
    """
    if not (count := len(data.obs)):
        return state
    # The run does not go on from where the log ends.
    is_last = jnp.arange(count, dtype=jnp.int32) == count - 1
    data = data._replace(truncated=data.truncated | (is_last & ~data.terminated))
    # Without its own status, a seed of a batch shares with the others all that no key decides.
    fresh = learning.alone(state)._replace(status=jnp.int32(0), failed_at=jnp.int32(-1))
    learned = _replay(fresh, data, jnp.int32(count), is_log=True)
    warnings = learned.status & int(Status.OUT_OF_ROOM)
    failures = learned.status & ~int(Status.OUT_OF_ROOM | Status.NOT_CONVERGED)
    return state.fail(failures)._replace(
        live=learned.live,
        stats=learned.stats,
        status=state.status | warnings | failures,
        logged=Logged(jnp.int32(count), awaits_plan=jnp.array(True)),
    )


@compiled()
def update_many(state: LearnerState, steps: Steps, count: jax.Array) -> LearnerState:
    """Learn from the first `count` of the steps, as that many calls of `update` would."""
    return _replay(state, steps, count, is_log=False)


class _Loop(NamedTuple):
    row: jax.Array  # [] int32, the next one, which is the same in all members of a batch
    state: LearnerState  # without its learner, spec and keys


def _replay(state: LearnerState, steps: Steps, count: jax.Array, is_log: bool) -> LearnerState:
    """Learn from the steps before the first bad one, a block at a time.

    If the learner `pauses`, a block ends where it is due, and the next begins with a plan or a
    flush. Otherwise its plans wait for the end of the steps.
    """
    agent, spec, steps = opaque((state.agent, state.spec, steps))
    learner, clock = Learner.of(agent, spec), state.clock
    fixed = {"agent": state.agent, "spec": state.spec, "streams": state.streams}
    flushes = is_log and learner.flushes
    # A plan may empty a buffer, so a log waits for each. Counts on cells never fill up.
    may_fill = flushes or (is_log and not isinstance(agent, CellAgent))
    pauses = learner.plans and (may_fill or spec.horizon is not None)
    size = sums.MAX_TERMS
    if pauses and spec.horizon is not None:
        size = min(size, spec.horizon * (learner.most_episodes_per_plan or 1))

    def transitions(rows: jax.Array) -> Transition:
        """In the environment's units. `seen` is the state itself, until it is perceived."""
        obs, action, reward, next_obs, *ends = (x.at[rows].get(mode="clip") for x in steps)
        return Transition._make((obs, action, reward, next_obs, clock + rows, *ends, obs))

    rows, room = jnp.arange(len(steps.obs), dtype=jnp.int32), MAX_STEPS - clock
    flags = jax.vmap(lambda x: faults.bad_step(spec, x) | faults.bad_state(spec, x.obs))(
        transitions(rows)
    )
    flags = jnp.where(rows < count, flags | flag(Status.TOO_LONG, rows >= room), 0)
    good = jnp.where(flags != 0, rows, count).min()  # how many come before the first bad one

    def pause(obs: jax.Array, now: LearnerState) -> LearnerState:
        if flushes:
            return now._replace(live=learner.flush(now.memory))
        planned = learning.replan(learner, now._replace(**fixed))[0]
        return learning.check_planned(learner, planned, obs)._replace(**dict.fromkeys(fixed))

    def block(loop: _Loop) -> _Loop:
        row, now = loop
        index = jnp.arange(size, dtype=jnp.int32)
        given = transitions(row + index)
        if pauses:
            is_due = now.ok & (row < good) & learning.is_due(learner, now, given.obs[0])
            now = as_one_kernel(is_due, functools.partial(pause, given.obs[0]), now)
        most = jnp.where(now.ok, good - row, 0)
        batch = jax.vmap(functools.partial(learning.scaled, spec))(given)
        memory, seen, length = _update(learner, now.memory, batch, most, pauses)
        now = now._replace(t=now.t + jnp.clip(most, 0, length), live=memory)
        valid = index < jnp.minimum(most, length)
        return _Loop(row + length, learning.absorb(learner, now, batch._replace(seen=seen), valid))

    @jax.jit
    def learn() -> LearnerState:
        first = _Loop(jnp.int32(0), state._replace(**dict.fromkeys(fixed)))
        return lax.while_loop(lambda x: _any(x.state.ok & (x.row < good)), block, first).state

    learned = lax.platform_dependent(cpu=lambda: one_by_one(learn), default=learn)._replace(**fixed)
    # As in single calls of `update`, the bad step is the one that fails, and t counts them all.
    fault = jnp.where(learned.ok, flags.at[good].get(mode="fill", fill_value=0), 0)
    failed = learned._replace(t=state.t + jnp.minimum(good + 1, room)).fail(fault)
    return failed._replace(t=state.t + jnp.minimum(count, room))


def _update(
    learner: Learner, memory: Any, batch: Transition, most: jax.Array, pauses: bool
) -> tuple[Any, Any, jax.Array]:
    """`update` with up to `most` of a block's steps, whose `seen` is still the state as given.

    Returns the memory, what the learner perceived [B], and how many rows were passed. If it
    `pauses`, those end before a step at which it is due, in any member of a batch.
    """
    agent, size = learner.agent, len(batch.t)
    seen = jax.vmap(functools.partial(learner.perceive, memory))(batch.seen)
    if isinstance(agent, CellAgent) and agent.plays_by_budgets and not pauses:
        valid = jnp.arange(size, dtype=jnp.int32) < most
        return memory.spend_all(seen, valid), seen, jnp.int32(size)

    def step(loop: tuple[Any, Any, jax.Array, jax.Array]) -> tuple[Any, Any, jax.Array, jax.Array]:
        memory, seen, i, _ = loop
        given = jax.tree.map(lambda x: at(x, i), batch)
        given = given._replace(seen=learner.perceive(memory, given.seen))
        memory = masked(i < most, lambda memory: learner.update(memory, given), memory)
        put = functools.partial(lax.dynamic_update_index_in_dim, index=i, axis=0)
        has_more = i + 1 < most
        goes_on = (i + 1 < size) & _any(has_more)
        if pauses:
            following = learner.perceive(memory, at(batch.seen, i + 1))
            goes_on &= ~_any(has_more & learner.due(memory, following, given.t + 1))
        return memory, jax.tree.map(put, seen, given.seen), i + 1, goes_on

    return lax.while_loop(lambda x: x[3], step, (memory, seen, jnp.int32(0), jnp.array(True)))[:3]


def _any(holds: jax.Array) -> jax.Array:
    return count_in_batch(holds) > 0
