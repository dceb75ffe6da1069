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
from uccrl_jax.core.compiler.batching import in_groups, least_in_batch, update_where
from uccrl_jax.core.pytree import select
from uccrl_jax.engine.learning import Step
from uccrl_jax.engine.rollout import Draws, Play, Progress, Walker

BLOCK = 128
CPU_LANES = 8
ROUNDS_PER_DOUBLING = 128


def play_out(play: Play, progress: Progress) -> Progress:
    def slowest(progress: Progress) -> jax.Array:
        """The clock of the seed that is furthest behind, or MAX_STEPS if all are done."""
        return least_in_batch(jnp.where(play.running(progress.state), progress.state.t, MAX_STEPS))

    def block(_: jax.Array, progress: Progress) -> Progress:
        def step(walker: Walker, now: Draws) -> tuple[Walker, Step]:
            moved, step = play.arrive(
                now, walker, *play.outcome(now, walker, play.act(now, walker))
            )
            return select(walker.may_step, moved, walker), step

        # It ends at a recorded step, so that no loop of unknown length has to look for more.
        state, page = progress
        walker = play.start_block(state, jnp.clip(play.ledger.next_mark(page) - state.t, 0, BLOCK))
        draws = play.draws(state, BLOCK)
        draws = draws._replace(noise=play.noise(state, len(draws.t)))
        state, paid = play.end_block(state, *lax.scan(step, walker, draws))
        return Progress(state, play.ledger.record(page, paid, state))

    def round_(progress: Progress) -> Progress:
        state = progress.state
        state = update_where(play.running(state) & play.due(state), play.plan, state)
        blocks = 1 + slowest(progress) // (BLOCK * ROUNDS_PER_DOUBLING)
        if play.spec.horizon is not None:
            blocks = jnp.int32(math.ceil(play.spec.horizon / BLOCK))
        return lax.fori_loop(0, blocks, block, progress._replace(state=state))

    return lax.while_loop(lambda p: slowest(p) < MAX_STEPS, round_, progress)


def play_out_on_cpu(play: Play, progress: Progress) -> Progress:
    """The same program on a fixed number of lanes, so that no rounding depends on the batch."""
    return in_groups(functools.partial(play_out, play), progress, CPU_LANES)
