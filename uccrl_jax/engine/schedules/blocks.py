"""The CPU's schedule: one seed at a time, in blocks of steps.

A block's noise is drawn at once, and its rewards and counts are worked out at once, all in vector
code. In between, a small scalar loop moves the state and watches for the next plan.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core import sums
from uccrl_jax.core.compiler.arrays import at
from uccrl_jax.core.compiler.batching import as_one_kernel, computed_once, one_by_one
from uccrl_jax.core.compiler.rows import Rows
from uccrl_jax.core.compiler.whole import compiled_whole
from uccrl_jax.core.pytree import Tree
from uccrl_jax.engine.rollout import Carry, Draws, Outcome, Progress, Rollout, transition
from uccrl_jax.engine.state import State

BLOCK = sums.MAX_TERMS
LARGEST_LOGGED_STATE = 64
WIDEST_IN_ONE_KERNEL = 16
"""XLA compiles a loop whole only if it is small. Past this, the learner's half gets its own."""


def roll_out(rollout: Rollout, progress: Progress) -> Progress:
    # Only arithmetic is safe to do again, and on the entries of a log that no step filled.
    may_replay = rollout.move.is_arithmetic and can_log(progress.state)
    walk = _walk_then_replay if may_replay else _walk_and_log

    def block(progress: Progress) -> Progress:
        state = _plan_if_due(rollout, progress.state)
        start, draws = rollout.start_block(state, BLOCK), rollout.draws(state, BLOCK)
        noise = computed_once(start.room > 0, lambda: Rows.of(rollout.noise(state, len(draws.t))))
        carry, outcomes = walk(rollout, start, draws, noise)
        ended, counted = rollout.end_block(state, carry, outcomes)
        records = lax.while_loop(
            lambda records: rollout.recorder.is_due(records, counted),
            lambda records: rollout.recorder.record(records, counted, ended),
            progress.records,
        )
        return Progress(
            ended, records, rollout.keep(progress.kept, outcomes.step, counted.t, ended)
        )

    return one_by_one(
        lambda p: lax.while_loop(lambda p: rollout.running(p.state), block, p), progress
    )


def can_log(state: State) -> bool:
    """Whether the environment's state is small enough to keep for every step of a block."""
    return sum(x.size for x in jax.tree.leaves(state.env_state)) <= LARGEST_LOGGED_STATE


def _plan_if_due(rollout: Rollout, state: State) -> State:
    if not rollout.learner.plans:
        return state
    if rollout.spec.horizon is None:
        return lax.cond(rollout.due(state), rollout.plan, lambda state: state, state)
    # A loop that runs at most once updates a large model in place. But XLA moves part of its body
    # out, to run in every block, so it suits only learners that plan in every block.
    return lax.while_loop(lambda state: state.ok & rollout.due(state), rollout.plan, state)


def _walk(
    rollout: Rollout,
    start: Carry,
    draws: Draws,
    noise: Rows,
    keep: Callable[[Outcome], Tree],
    first: Tree,
) -> tuple[Carry, Tree]:
    """The scalar loop. Returns its carry, and a log [B + 1] of `first` and each `keep(outcome)`."""

    def advance(loop: tuple[Carry, Tree]) -> tuple[Carry, Tree]:
        carry = loop[0]
        now = _row(draws, noise, carry.taken)
        action = rollout.act(now, carry)
        step = functools.partial(rollout.outcome, now, carry.env_state, carry.seen, action)
        # An episodic planner uses it in many kernels, whose copies of it might round differently.
        is_shared = rollout.spec.horizon and rollout.learner.plans
        outcome = computed_once(carry.may_step, step) if is_shared else step()

        def arrive(loop: tuple[Carry, Tree]) -> tuple[Carry, Tree]:
            # XLA would copy a value that is both carried and closed over, at every step.
            taken = outcome._replace(step=outcome.step._replace(seen=loop[0].seen))
            carry = rollout.arrive(now, loop[0], taken)
            put = functools.partial(lax.dynamic_update_index_in_dim, index=carry.taken, axis=0)
            return carry, jax.tree.map(put, loop[1], keep(taken))

        if rollout.move.widest <= WIDEST_IN_ONE_KERNEL:
            return arrive(loop)
        return as_one_kernel(carry.may_step, arrive, loop)

    blank = jax.tree.map(lambda x: lax.broadcast(x, (len(draws.t) + 1,)), first)
    walk = functools.partial(lax.while_loop, lambda loop: loop[0].may_step, advance, (start, blank))
    return compiled_whole(walk) if rollout.learner.agent.compiles_whole else walk()


def _walk_and_log(
    rollout: Rollout, start: Carry, draws: Draws, noise: Rows
) -> tuple[Carry, Outcome]:
    def keep(outcome: Outcome) -> Outcome:
        return outcome._replace(env_state=None)

    shapes = jax.eval_shape(lambda: keep(rollout.step(_row(draws, noise, start.taken), start)))
    carry, log = _walk(rollout, start, draws, noise, keep, jax.tree.map(jnp.zeros_like, shapes))
    return carry, _part(log, slice(1, None))


def _walk_then_replay(
    rollout: Rollout, start: Carry, draws: Draws, noise: Rows
) -> tuple[Carry, Outcome]:
    """The loop logs only states and actions. Vector code takes the steps again, for rewards."""
    first = start.seen, rollout.spec.actions.blank(), start.env_state
    carry, log = _walk(
        rollout, start, draws, noise, lambda x: (x.step.seen, x.step.action, x.env_state), first
    )
    (seen, actions, arrived), sources = _part(log, slice(1, None)), _part(log[2], slice(-1))
    if rollout.spec.horizon is not None and rollout.episodes_per_block > 1:
        later = _part(jax.vmap(rollout.after_reset)(draws, arrived), slice(-1))
        sources = jax.tree.map(lambda x, y: x.at[1:].set(y), sources, later)

    def replay() -> tuple[jax.Array, jax.Array | None]:
        now = draws._replace(noise=noise.all())
        outcomes = jax.vmap(rollout.outcome)(now, sources, seen, actions)
        return outcomes.step.reward, outcomes.mean_reward

    rewards, means = computed_once(carry.taken > 0, replay)
    steps = jax.vmap(functools.partial(transition, rollout.env))
    return carry, Outcome(steps(sources, seen, actions, rewards, arrived, draws.t), means, None)


def _row(draws: Draws, noise: Rows, i: jax.Array) -> Draws:
    return jax.tree.map(lambda x: at(x, i), draws)._replace(noise=noise.at(i))


def _part(log: Tree, part: slice) -> Tree:
    return jax.tree.map(lambda x: x[part], log)
