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
from uccrl_jax.engine.rollout import Draws, Play, Progress, Walker
from uccrl_jax.engine.state import State

BLOCK = sums.MAX_TERMS
LARGEST_LOGGED_STATE = 64
WIDEST_IN_ONE_KERNEL = 16
"""XLA compiles a loop whole only if it is small. Past this, the learner's half gets its own."""


def play_out(play: Play, progress: Progress) -> Progress:
    # Only arithmetic is safe to do again, and on the entries of a log that no step filled.
    numbers = sum(x.size for x in jax.tree.leaves(progress.state.env_state))
    may_replay = play.move.is_arithmetic and numbers <= LARGEST_LOGGED_STATE
    walk = _walk_then_pay if may_replay else _walk_and_pay

    def block(progress: Progress) -> Progress:
        state = _plan_if_due(play, progress.state)
        start, draws = play.start_block(state, BLOCK), play.draws(state, BLOCK)
        noise = computed_once(start.room > 0, lambda: Rows.of(play.noise(state, len(draws.t))))
        walker, steps = walk(play, start, draws._replace(noise=noise))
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
    return lax.while_loop(lambda state: state.ok & play.due(state), play.plan, state)


def _walk(
    play: Play, start: Walker, draws: Draws, keep: Callable[..., Any], first: Any
) -> tuple[Walker, Any]:
    """Returns the walker, and a log [B + 1] of `first` and then each `keep(step, arrived)`."""

    def advance(carry: tuple[Walker, Any]) -> tuple[Walker, Any]:
        walker = carry[0]
        now = _row(draws, walker.taken)
        outcome = functools.partial(play.outcome, now, walker, play.act(now, walker))
        # An episodic learner uses it in many kernels, whose copies of it might round differently.
        step, arrived = computed_once(walker.may_step, outcome) if play.spec.horizon else outcome()

        def arrive(carry: tuple[Walker, Any]) -> tuple[Walker, Any]:
            walker, taken = play.arrive(now, carry[0], step, arrived)
            put = functools.partial(lax.dynamic_update_index_in_dim, index=walker.taken, axis=0)
            return walker, jax.tree.map(put, carry[1], keep(taken, arrived))

        if play.move.widest <= WIDEST_IN_ONE_KERNEL:
            return arrive(carry)
        return as_one_kernel(walker.may_step, arrive, carry)

    blank = jax.tree.map(lambda x: lax.broadcast(x, (len(draws.t) + 1,)), first)
    return lax.while_loop(lambda carry: carry[0].may_step, advance, (start, blank))


def _walk_and_pay(play: Play, start: Walker, draws: Draws) -> tuple[Walker, Step]:
    shapes, _ = jax.eval_shape(lambda: play.outcome(_row(draws, start.taken), start, jnp.int32(0)))
    blank = jax.tree.map(jnp.zeros_like, shapes._replace(seen=start.seen))
    walker, log = _walk(play, start, draws, lambda step, _: step, blank)
    return walker, _part(log, slice(1, None))


def _walk_then_pay(play: Play, start: Walker, draws: Draws) -> tuple[Walker, Step]:
    """The loop keeps only states and actions. Vector code takes the steps again, for rewards."""
    first = start.seen, jnp.int32(0), start.env_state
    walker, log = _walk(play, start, draws, lambda s, state: (s.seen, s.action, state), first)
    (seen, actions, arrivals), sources = _part(log, slice(1, None)), _part(log[2], slice(-1))

    def pay() -> tuple[jax.Array, jax.Array | None]:
        steps, _ = jax.vmap(play.move.finish)(draws.noise.all(), sources, actions, draws.t)
        return steps.reward, steps.mean

    rewards, means = computed_once(walker.taken > 0, pay)
    obs, next_obs = jax.vmap(play.env.observe)(sources), jax.vmap(play.env.arrival)(arrivals)
    return walker, Step(obs, seen, actions, rewards, next_obs, means)


def _row(draws: Draws, i: jax.Array) -> Draws:
    row = jax.tree.map(lambda x: at(x, i), draws._replace(noise=None))
    return row._replace(noise=draws.noise.at(i))


def _part(log: Any, part: slice) -> Any:
    return jax.tree.map(lambda x: x[part], log)
