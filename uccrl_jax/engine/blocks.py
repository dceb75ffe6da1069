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
from uccrl_jax.core.batching import computed_once, one_by_one
from uccrl_jax.core.rows import Rows
from uccrl_jax.core.staging import is_arithmetic
from uccrl_jax.engine.learning import Step
from uccrl_jax.engine.play import Draws, Play, Progress, Walker
from uccrl_jax.engine.state import State

BLOCK = sums.MAX_TERMS
LARGEST_LOGGED_STATE = 64


def play_out(play: Play, progress: Progress) -> Progress:
    size = play.block_size(BLOCK)

    def block(progress: Progress) -> Progress:
        state = _plan_if_due(play, progress.state)
        start, room = play.start_block(state, size)
        noise = computed_once(room > 0, lambda: Rows.of(play.draws(state, size).noise))
        draws = play.draws(state, size)._replace(noise=noise)
        walk = _walk_then_pay if _may_replay(play, start, draws) else _walk_and_pay
        walker, steps = walk(play, start, room, draws)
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
    play: Play, start: Walker, room: jax.Array, draws: Draws, keep: Callable[..., Any], first: Any
) -> tuple[Walker, Any]:
    """Returns the walker, and a log [B + 1] of `first` and then each `keep(step, arrived)`."""

    def step(carry: tuple[Walker, Any]) -> tuple[Walker, Any]:
        walker, log = carry
        walker, taken, arrived = play.step(_row(draws, walker.taken), walker)
        put = functools.partial(lax.dynamic_update_index_in_dim, index=walker.taken, axis=0)
        return walker, jax.tree.map(put, log, keep(taken, arrived))

    blank = jax.tree.map(lambda x: lax.broadcast(x, (len(draws.t) + 1,)), first)
    return lax.while_loop(lambda carry: carry[0].may_step(room), step, (start, blank))


def _walk_and_pay(play: Play, start: Walker, room: jax.Array, draws: Draws) -> tuple[Walker, Step]:
    shapes = jax.eval_shape(lambda: play.step(_row(draws, start.taken), start)[1])
    blank = jax.tree.map(jnp.zeros_like, shapes)
    walker, log = _walk(play, start, room, draws, lambda step, _: step, blank)
    return walker, _part(log, slice(1, None))


def _walk_then_pay(play: Play, start: Walker, room: jax.Array, draws: Draws) -> tuple[Walker, Step]:
    """The loop keeps only states and actions. Vector code takes the steps again, for rewards."""
    first = start.seen, jnp.int32(0), start.env_state
    walker, log = _walk(play, start, room, draws, lambda s, state: (s.seen, s.action, state), first)
    (seen, actions, arrivals), sources = _part(log, slice(1, None)), _part(log[2], slice(-1))

    def pay(now: Draws, source: Any, action: jax.Array) -> Any:
        step, _ = play.outcome(now, source, action)
        return step.reward, step.mean

    rewards, means = computed_once(
        walker.taken > 0,
        lambda: jax.vmap(pay)(draws._replace(noise=draws.noise.all()), sources, actions),
    )
    obs, next_obs = jax.vmap(play.env.observe)(sources), jax.vmap(play.env.arrival)(arrivals)
    return walker, Step(obs, actions, rewards, next_obs, means, seen)


def _may_replay(play: Play, start: Walker, draws: Draws) -> bool:
    """Whether the state is small, and a step only does arithmetic, which is safe on any state."""
    if sum(x.size for x in jax.tree.leaves(start.env_state)) > LARGEST_LOGGED_STATE:
        return False
    return is_arithmetic(
        lambda: play.outcome(_row(draws, start.taken), start.env_state, jnp.int32(0))
    )


def _row(draws: Draws, i: jax.Array) -> Draws:
    others = draws._replace(noise=None)
    row = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, i, keepdims=False), others)
    return row._replace(noise=draws.noise.at(i))


def _part(log: Any, part: slice) -> Any:
    return jax.tree.map(lambda x: x[part], log)
