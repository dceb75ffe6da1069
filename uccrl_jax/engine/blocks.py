"""The CPU's schedule: one seed at a time, in blocks of steps.

A block's noise is drawn at once, and its rewards and counts are worked out at once, all in vector
code. In between, a small scalar loop moves the state and watches for the episode's end.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core import sums
from uccrl_jax.core.batching import computed_once, one_by_one
from uccrl_jax.core.pytree import select
from uccrl_jax.core.rows import Rows
from uccrl_jax.engine.learning import Step
from uccrl_jax.engine.play import Draws, Play, Progress, Walker
from uccrl_jax.engine.state import State

BLOCK = sums.MAX_TERMS


def play_out(play: Play, progress: Progress) -> Progress:
    size = play.block_size(BLOCK)

    def block(progress: Progress) -> Progress:
        state = _plan_if_due(play, progress.state)
        start, room = play.start_block(state, size)
        draws = play.draws(state, size)._replace(noise=None)
        noise = computed_once(room > 0, lambda: Rows.of(play.draws(state, size).noise))
        walker, actions, states = _walk(play, start, room, draws, noise)
        steps = _replay(play, walker.taken, draws._replace(noise=noise), actions, states)
        ended, paid = play.end_block(state, walker, steps)
        page = lax.while_loop(
            lambda page: play.ledger.is_due(page, paid),
            lambda page: play.ledger.record(page, paid, ended),
            progress.page,
        )
        return Progress(ended, page)

    return one_by_one(lambda p: lax.while_loop(lambda p: play.running(p.state), block, p), progress)


def _plan_if_due(play: Play, state: State) -> State:
    if play.spec.horizon is None:
        return lax.cond(play.due(state), play.plan, lambda state: state, state)
    # A loop that runs at most once updates a large model in place. But XLA moves part of its body
    # out, to run in every block, so it suits only learners that plan in every block.
    return lax.while_loop(play.due, play.plan, state)


def _walk(
    play: Play, start: Walker, room: jax.Array, draws: Draws, noise: Rows
) -> tuple[Walker, jax.Array, Any]:
    """Returns the walker, its actions [B], and the environment's states [B + 1] around them."""

    def step(carry: tuple[Walker, Any]) -> tuple[Walker, Any]:
        walker, log = carry
        now = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, walker.taken, 0, False), draws)
        walker, taken, arrived = play.step(now._replace(noise=noise.at(walker.taken)), walker)
        put = functools.partial(lax.dynamic_update_index_in_dim, index=walker.taken, axis=0)
        return walker, jax.tree.map(put, log, (taken.action, arrived))

    first = jnp.int32(0), start.env_state
    blank = jax.tree.map(lambda x: lax.broadcast(x, (len(draws.t) + 1,)), first)
    walker, log = lax.while_loop(lambda carry: carry[0].may_step(room), step, (start, blank))
    return walker, log[0][1:], log[1]


def _replay(play: Play, taken: jax.Array, draws: Draws, actions: jax.Array, states: Any) -> Step:
    """The steps of a walk, with their rewards."""
    first, sources, arrivals = (
        jax.tree.map(lambda x, part=part: x[part], states)
        for part in (0, slice(-1), slice(1, None))
    )

    def pay(i: jax.Array, now: Draws, source: Any, action: jax.Array) -> Any:
        # The last state may be out of bounds, and `step` need not be safe there.
        step, _ = play.outcome(now, select(i < taken, source, first), action)
        return step.reward, step.mean

    def pay_all() -> Any:
        index = jnp.arange(len(actions), dtype=jnp.uint32)
        return jax.vmap(pay)(index, draws._replace(noise=draws.noise.all()), sources, actions)

    rewards, means = computed_once(taken > 0, pay_all)
    obs, next_obs = jax.vmap(play.env.observe)(sources), jax.vmap(play.env.arrival)(arrivals)
    return Step(obs, actions, rewards, next_obs, means)
