"""The accelerator's schedule: all seeds side by side, each on its own clock.

Episodes end at different steps in different seeds, and planning whenever one does would leave
the rest idle. So a seed whose episode has ended waits, and all that wait plan together, once
their waiting has cost about as much as a plan. The code is written for one seed:
`count_in_batch` keeps the loops common to all of them under `vmap`.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.compiler.batching import count_in_batch, in_groups
from uccrl_jax.core.compiler.in_place import masked
from uccrl_jax.engine.rollout import Carry, Draws, Outcome, Progress, Rollout
from uccrl_jax.engine.schedules import walk_ahead
from uccrl_jax.engine.state import State

BLOCK = 128
CPU_LANES = 8
PATIENCE = 2.0
"""How many blocks the average lane waits, between one round of plans and the next."""

MOST_WAITING = 0.75
"""With this share of the lanes waiting, they plan at once."""


class Stride(NamedTuple):
    """How far to walk ahead."""

    block: int
    unroll: int  # the most steps in one kernel


ON_ACCELERATOR = Stride(block=512, unroll=32)
ON_CPU = Stride(block=BLOCK, unroll=1)
"""With longer blocks XLA rounds sums otherwise than under "blocks". Unrolling gains nothing."""


def roll_out(rollout: Rollout, progress: Progress, stride: Stride = ON_ACCELERATOR) -> Progress:
    walk, size = _step_by_step, BLOCK
    if walk_ahead.suits(rollout, progress.state):
        walk, size = functools.partial(walk_ahead.block, unroll=stride.unroll), stride.block

    def running(progress: Progress) -> jax.Array:
        return count_in_batch(rollout.running(progress.state))

    def block(progress: Progress) -> Progress:
        # It ends at a recorded step, so that no loop of unknown length has to look for more.
        state, records, kept = progress
        room = jnp.clip(rollout.recorder.next_step(records) - state.t, 0, size)
        start, draws = rollout.start_block(state, room), rollout.draws(state, size)
        draws = draws._replace(noise=rollout.noise(state, len(draws.t)))
        carry, outcomes = walk(rollout, start, draws)
        state, counted = rollout.end_block(state, carry, outcomes)
        kept = rollout.keep(kept, outcomes.step, counted.t, state)
        return Progress(state, rollout.recorder.record(records, counted, state), kept)

    def is_waiting(state: State) -> jax.Array:
        return rollout.running(state) & rollout.due(state)

    def block_and_wait(loop: tuple[Progress, jax.Array]) -> tuple[Progress, jax.Array]:
        progress = block(loop[0])
        waiting, lanes = count_in_batch(is_waiting(progress.state)), running(progress)
        share = waiting.astype(jnp.float32) / lanes.astype(jnp.float32)
        return progress, jnp.where(share < MOST_WAITING, loop[1] + share, PATIENCE)  # also at 0/0

    def round_(progress: Progress) -> Progress:
        state = rollout.plan_where(is_waiting(progress.state), progress.state)
        first = progress._replace(state=state), jnp.float32(0)
        return lax.while_loop(lambda loop: loop[1] < PATIENCE, block_and_wait, first)[0]

    return lax.while_loop(
        lambda p: running(p) > 0, round_ if rollout.learner.plans else block, progress
    )


def roll_out_on_cpu(rollout: Rollout, progress: Progress) -> Progress:
    """The same program on a fixed number of lanes, so that no rounding depends on the batch."""
    return in_groups(functools.partial(roll_out, rollout, stride=ON_CPU), progress, CPU_LANES)


def _step_by_step(rollout: Rollout, start: Carry, draws: Draws) -> tuple[Carry, Outcome]:
    def step(carry: Carry, now: Draws) -> tuple[Carry, Outcome]:
        outcome = rollout.step(now, carry)
        moved = masked(carry.may_step, lambda carry: rollout.arrive(now, carry, outcome), carry)
        return moved, outcome._replace(env_state=None)

    return lax.scan(step, start, draws)
