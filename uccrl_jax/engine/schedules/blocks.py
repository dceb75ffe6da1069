"""The CPU's schedule: one seed at a time, in blocks of steps.

A block's noise is drawn at once, and its rewards and counts are worked out at once, all in vector
code. In between, a small scalar loop moves the state and watches for the episode's end.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core import sums
from uccrl_jax.core.compiler.arrays import at
from uccrl_jax.core.compiler.batching import as_one_kernel, computed_once, one_by_one
from uccrl_jax.core.compiler.rows import Rows
from uccrl_jax.engine.learning import Step
from uccrl_jax.engine.rollout import Carry, Draws, Progress, Rollout
from uccrl_jax.engine.state import State

BLOCK = sums.MAX_TERMS
LARGEST_LOGGED_STATE = 64
WIDEST_IN_ONE_KERNEL = 16
"""XLA compiles a loop whole only if it is small. Past this, the learner's half gets its own."""


def roll_out(rollout: Rollout, progress: Progress) -> Progress:
    # Only arithmetic is safe to do again, and on the entries of a log that no step filled.
    numbers = sum(x.size for x in jax.tree.leaves(progress.state.env_state))
    may_replay = rollout.move.is_arithmetic and numbers <= LARGEST_LOGGED_STATE
    walk = _walk_then_pay if may_replay else _walk_and_pay

    def block(progress: Progress) -> Progress:
        state = _plan_if_due(rollout, progress.state)
        start, draws = rollout.start_block(state, BLOCK), rollout.draws(state, BLOCK)
        noise = computed_once(start.room > 0, lambda: Rows.of(rollout.noise(state, len(draws.t))))
        carry, steps = walk(rollout, start, draws._replace(noise=noise))
        ended, paid = rollout.end_block(state, carry, steps)
        records = lax.while_loop(
            lambda records: rollout.recorder.is_due(records, paid),
            lambda records: rollout.recorder.record(records, paid, ended),
            progress.records,
        )
        return Progress(ended, records)

    return one_by_one(
        lambda p: lax.while_loop(lambda p: rollout.running(p.state), block, p), progress
    )


def _plan_if_due(rollout: Rollout, state: State) -> State:
    if rollout.spec.horizon is None:
        return lax.cond(rollout.due(state), rollout.plan, lambda state: state, state)
    # A loop that runs at most once updates a large model in place. But XLA moves part of its body
    # out, to run in every block, so it suits only learners that plan in every block.
    return lax.while_loop(lambda state: state.ok & rollout.due(state), rollout.plan, state)


def _walk(
    rollout: Rollout, start: Carry, draws: Draws, keep: Callable[..., Any], first: Any
) -> tuple[Carry, Any]:
    """Returns the carry, and a log [B + 1] of `first` and then each `keep(step, arrived)`."""

    def advance(loop: tuple[Carry, Any]) -> tuple[Carry, Any]:
        carry = loop[0]
        now = _row(draws, carry.taken)
        outcome = functools.partial(rollout.outcome, now, carry, rollout.act(now, carry))
        # An episodic learner uses it in many kernels, whose copies of it might round differently.
        step, arrived = (
            computed_once(carry.may_step, outcome) if rollout.spec.horizon else outcome()
        )

        def arrive(loop: tuple[Carry, Any]) -> tuple[Carry, Any]:
            carry, taken = rollout.arrive(now, loop[0], step, arrived)
            put = functools.partial(lax.dynamic_update_index_in_dim, index=carry.taken, axis=0)
            return carry, jax.tree.map(put, loop[1], keep(taken, arrived))

        if rollout.move.widest <= WIDEST_IN_ONE_KERNEL:
            return arrive(loop)
        return as_one_kernel(carry.may_step, arrive, loop)

    blank = jax.tree.map(lambda x: lax.broadcast(x, (len(draws.t) + 1,)), first)
    return lax.while_loop(lambda loop: loop[0].may_step, advance, (start, blank))


def _walk_and_pay(rollout: Rollout, start: Carry, draws: Draws) -> tuple[Carry, Step]:
    shapes, _ = jax.eval_shape(
        lambda: rollout.outcome(_row(draws, start.taken), start, jnp.int32(0))
    )
    blank = jax.tree.map(jnp.zeros_like, shapes._replace(seen=start.seen))
    carry, log = _walk(rollout, start, draws, lambda step, _: step, blank)
    return carry, _part(log, slice(1, None))


def _walk_then_pay(rollout: Rollout, start: Carry, draws: Draws) -> tuple[Carry, Step]:
    """The loop keeps only states and actions. Vector code takes the steps again, for rewards."""
    first = start.seen, jnp.int32(0), start.env_state
    carry, log = _walk(rollout, start, draws, lambda s, state: (s.seen, s.action, state), first)
    (seen, actions, arrivals), sources = _part(log, slice(1, None)), _part(log[2], slice(-1))

    def pay() -> tuple[jax.Array, jax.Array | None]:
        steps, _ = jax.vmap(rollout.move.finish)(draws.noise.all(), sources, actions, draws.t)
        return steps.reward, steps.mean

    rewards, means = computed_once(carry.taken > 0, pay)
    obs, next_obs = jax.vmap(rollout.env.observe)(sources), jax.vmap(rollout.env.arrival)(arrivals)
    return carry, Step(obs, seen, actions, rewards, next_obs, means)


def _row(draws: Draws, i: jax.Array) -> Draws:
    row = jax.tree.map(lambda x: at(x, i), draws._replace(noise=None))
    return row._replace(noise=draws.noise.at(i))


def _part(log: Any, part: slice) -> Any:
    return jax.tree.map(lambda x: x[part], log)
