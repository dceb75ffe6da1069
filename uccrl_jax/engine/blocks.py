"""The CPU's schedule: one seed at a time, in blocks of steps.

A block's noise is drawn at once and its steps are counted at once, both in vector code.
Between the two, a small scalar loop moves the state and watches for the episode's end.
"""

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core import sums
from uccrl_jax.core.batching import one_by_one
from uccrl_jax.engine.learning import Step
from uccrl_jax.engine.play import Draws, Play, Progress, Walker
from uccrl_jax.engine.state import State

BLOCK = sums.MAX_TERMS


def play_out(play: Play, progress: Progress) -> Progress:
    def block(progress: Progress) -> Progress:
        progress = progress._replace(state=_plan_if_due(play, progress.state))
        walker, halt, draws = play.start_block(progress, BLOCK)
        return play.end_block(progress, *_walk(play, walker, halt, draws))

    return one_by_one(lambda p: lax.while_loop(lambda p: play.running(p.state), block, p), progress)


def _plan_if_due(play: Play, state: State) -> State:
    if play.spec.horizon is None:
        return lax.cond(play.due(state), play.plan, lambda state: state, state)
    # A loop that runs at most once updates a large model in place. But XLA moves part of its body
    # out, to run in every block, so it suits only learners that plan in every block.
    return lax.while_loop(play.due, play.plan, state)


def _walk(play: Play, start: Walker, halt: jax.Array, draws: Draws) -> tuple[Walker, Step]:
    def step(carry: tuple[Walker, Step]) -> tuple[Walker, Step]:
        walker, steps = carry
        i = (walker.t - start.t).astype(jnp.uint32)
        now = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, i, keepdims=False), draws)
        walker, taken = play.step(walker, now)
        return walker, jax.tree.map(
            lambda log, x: lax.dynamic_update_index_in_dim(log, x, i, 0), steps, taken
        )

    _, shapes = jax.eval_shape(play.step, start, jax.tree.map(lambda x: x[0], draws))
    blank = jax.tree.map(lambda x: jnp.zeros((len(draws.key), *x.shape), x.dtype), shapes)
    return lax.while_loop(lambda carry: play.may_step(carry[0], halt), step, (start, blank))
