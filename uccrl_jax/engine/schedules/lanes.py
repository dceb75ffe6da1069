"""The accelerator's schedule: all seeds side by side, each on its own clock.

Episodes end at different steps in different seeds, and planning whenever one does would leave
the rest idle. So a seed whose episode has ended waits, and all that wait plan together between
rounds. Rounds grow with t, as episodes do. The code is written for one seed: `least_in_batch`
keeps the loops common to all of them under `vmap`.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.checks import MAX_STEPS
from uccrl_jax.core.compiler.batching import in_groups, least_in_batch
from uccrl_jax.core.pytree import select
from uccrl_jax.engine.rollout import Carry, Draws, Outcome, Progress, Rollout

BLOCK = 128
CPU_LANES = 8
ROUNDS_PER_DOUBLING = 128


def roll_out(rollout: Rollout, progress: Progress) -> Progress:
    def slowest(progress: Progress) -> jax.Array:
        """The clock of the seed that is furthest behind, or MAX_STEPS if all are done."""
        return least_in_batch(
            jnp.where(rollout.running(progress.state), progress.state.t, MAX_STEPS)
        )

    def block(_: jax.Array, progress: Progress) -> Progress:
        def step(carry: Carry, now: Draws) -> tuple[Carry, Outcome]:
            outcome = rollout.step(now, carry)
            moved = rollout.arrive(now, carry, outcome)
            return select(carry.may_step, moved, carry), outcome._replace(env_state=None)

        # It ends at a recorded step, so that no loop of unknown length has to look for more.
        state, records = progress
        carry = rollout.start_block(
            state, jnp.clip(rollout.recorder.next_step(records) - state.t, 0, BLOCK)
        )
        draws = rollout.draws(state, BLOCK)
        draws = draws._replace(noise=rollout.noise(state, len(draws.t)))
        state, paid = rollout.end_block(state, *lax.scan(step, carry, draws))
        return Progress(state, rollout.recorder.record(records, paid, state))

    def round_(progress: Progress) -> Progress:
        state = progress.state
        if rollout.learner.plans:
            state = rollout.plan_where(rollout.running(state) & rollout.due(state), state)
        blocks = 1 + slowest(progress) // (BLOCK * ROUNDS_PER_DOUBLING)
        if rollout.spec.horizon is not None:
            blocks = jnp.int32(math.ceil(rollout.spec.horizon / BLOCK))
        return lax.fori_loop(0, blocks, block, progress._replace(state=state))

    return lax.while_loop(lambda p: slowest(p) < MAX_STEPS, round_, progress)


def roll_out_on_cpu(rollout: Rollout, progress: Progress) -> Progress:
    """The same program on a fixed number of lanes, so that no rounding depends on the batch."""
    return in_groups(functools.partial(roll_out, rollout), progress, CPU_LANES)
