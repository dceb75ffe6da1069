"""A block of steps for a learner whose policy is fixed between plans: walk ahead, and roll back.

The walk does not look out for the next plan, so it needs little but arithmetic, and a GPU takes
many steps in one kernel. Afterwards the block is cut at the first step that was due a plan.
"""

import functools
from typing import Any, cast

import jax
import jax.numpy as jnp

from uccrl_jax.agents.average_reward.base import CellAgent
from uccrl_jax.agents.average_reward.budgets import CellMemory
from uccrl_jax.agents.base import Seen, Transition
from uccrl_jax.core.compiler.arrays import packed
from uccrl_jax.core.compiler.equations import leaves_changed, leaves_read
from uccrl_jax.core.compiler.fused_scan import fused_scan
from uccrl_jax.core.compiler.in_place import masked
from uccrl_jax.core.pytree import Tree
from uccrl_jax.engine.rollout import Carry, Draws, Outcome, Rollout, transition
from uccrl_jax.engine.schedules.blocks import can_log
from uccrl_jax.engine.state import State


def suits(rollout: Rollout, state: State) -> bool:
    """Steps that are rolled back must leave no trace, and must end even from a wild state."""
    learner, memory = rollout.learner, state.memory
    is_fixed = learner.plans and learner.planner.is_fixed_between_plans
    is_harmless = rollout.move.is_harmless and rollout.choose.is_harmless
    if not (is_fixed and is_harmless and can_log(state)):
        return False
    # The learner vouches only for its actions. What it perceives must not wait on `update` either.
    step = jax.eval_shape(learner.some_transition, memory)
    read = leaves_read(learner.perceive, memory, step.obs)
    return not read & leaves_changed(learner.update, memory, step)


def block(rollout: Rollout, start: Carry, draws: Draws, unroll: int) -> tuple[Carry, Outcome]:
    """The carry after the steps that stand, and the outcomes [B] of all that were walked."""
    budgets = _budgets(rollout, start)
    seen, actions, arrived = _walk(rollout, start, budgets, draws, unroll)

    # The walk left out the rewards. Vector code takes the steps again, for those.
    following = jax.vmap(rollout.after_reset)(draws, arrived)
    states = jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), start.env_state, following)
    sources = jax.tree.map(lambda x: x[:-1], states)
    replayed = jax.vmap(rollout.outcome)(draws, sources, seen, actions)
    steps = jax.vmap(functools.partial(transition, rollout.env))(
        sources, seen, actions, replayed.step.reward, arrived, draws.t
    )

    room, count = start.room.astype(jnp.int32), jnp.arange(1, len(draws.t) + 1, dtype=jnp.int32)
    is_inside = jax.vmap(rollout.spec.states.contains)(steps.next_obs)
    most = jnp.minimum(jnp.where(is_inside, room, count).min(), room)
    memory: Any
    if budgets is None:
        memory, taken = _update_until_due(rollout, start.memory, steps, most, unroll)
    else:
        memory, taken = budgets.spend_while_possible(seen, rollout.clock(draws.t[0]), most)
    env_state = jax.tree.map(lambda x: x[taken], states)
    end = start._replace(taken=taken.astype(jnp.uint32), env_state=env_state, memory=memory)
    return end, Outcome(steps, replayed.mean_reward, None)


def _budgets(rollout: Rollout, start: Carry) -> CellMemory | None:
    """The learner's memory, if its policy and budgets alone say what it does."""
    agent = rollout.learner.agent
    is_plain = isinstance(agent, CellAgent) and agent.plays_by_budgets
    return cast(CellMemory, start.memory) if is_plain else None


def _walk(
    rollout: Rollout, start: Carry, budgets: CellMemory | None, draws: Draws, unroll: int
) -> tuple[Seen, jax.Array, object]:
    """For each step [B]: what the learner saw, its action, and the state that this led to."""
    learner = rollout.learner
    look_up = None if budgets is None else packed(budgets.policy, learner.view.num_actions)

    def step(env_state: Any, now: Draws) -> tuple[Any, tuple[Seen, Any, object]]:
        seen = learner.perceive(start.memory, rollout.env.observe(env_state))
        carry = start._replace(seen=seen)
        action = learner.action(look_up(seen)) if look_up else rollout.act(now, carry)
        arrived = rollout.outcome(now, env_state, seen, action).env_state
        # Each array that is logged costs a kernel, and a policy can be read again.
        return rollout.after_reset(now, arrived), (seen, None if look_up else action, arrived)

    seen, actions, arrived = fused_scan(step, start.env_state, draws, unroll)[1]
    if budgets is not None:
        actions = jax.vmap(learner.action)(budgets.policy.at[seen].get(mode="clip"))
    return seen, actions, arrived


def _update_until_due(
    rollout: Rollout, memory: Tree, steps: Transition, most: jax.Array, unroll: int
) -> tuple[Tree, jax.Array]:
    """`update` with up to `most` of the steps, until a plan is due; and how many that was."""
    learner, first = rollout.learner, steps.t[0]

    def update(
        carry: tuple[Tree, jax.Array], step: Transition
    ) -> tuple[tuple[Tree, jax.Array], None]:
        (memory, taken), scaled = carry, rollout.scaled(step)
        goes_on = (
            (first + taken == step.t) & (taken < most) & ~learner.due(memory, step.seen, scaled.t)
        )
        return masked(goes_on, lambda c: (learner.update(c[0], scaled), c[1] + 1), carry), None

    return fused_scan(update, (memory, jnp.int32(0)), steps, unroll)[0]
