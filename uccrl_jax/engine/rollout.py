"""The moves that both schedules are made of: plan, take a step, and count a block of steps."""

import dataclasses
import functools
from typing import NamedTuple, cast

import chex
import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.agents.base import Seen, Transition
from uccrl_jax.core import checks, sums
from uccrl_jax.core.compiler.batching import count_in_batch
from uccrl_jax.core.compiler.in_place import masked
from uccrl_jax.core.compiler.staging import Staged, split_off_draws
from uccrl_jax.core.pytree import Tree, select
from uccrl_jax.core.random import key_at
from uccrl_jax.engine import faults, learning
from uccrl_jax.engine.diagnostics import Auditor
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.recorder import Block, Recorder, Records
from uccrl_jax.engine.returns import tally_block
from uccrl_jax.engine.state import State
from uccrl_jax.engine.steps import Steps
from uccrl_jax.engine.window import Window
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.spec import Spec


class Carry(NamedTuple):
    """The part of the state that changes at every step."""

    taken: jax.Array  # [] uint32, steps in this block
    room: jax.Array  # [] uint32, the most that it may take
    env_state: chex.ArrayTree | None
    seen: Seen  # what the learner perceives of `env_state`
    memory: chex.ArrayTree
    may_step: jax.Array  # [] bool: there is room, no plan is due, and the state is in its box


class Draws(NamedTuple):
    """The time and the randomness of one step or, with a first axis, of a block."""

    t: jax.Array
    start: chex.ArrayTree | None  # where the next episode begins, should this step end one
    noise: list[jax.Array]  # what `Env.step` draws, followed by what `Agent.act` does


class Outcome(NamedTuple):
    """The environment's answer to an action."""

    step: Transition  # in the environment's units
    mean_reward: jax.Array | None  # for pseudo-regret; no learner sees it
    env_state: chex.ArrayTree | None  # before any reset at the horizon


class Progress(NamedTuple):
    state: State
    records: Records
    kept: Steps | None = None  # the window's steps, if one was asked for


def move(
    env: Env, noise: object, env_state: object, seen: Seen, action: jax.Array, t: jax.Array
) -> Outcome:
    """The environment's part of a step."""
    arrived, reward = env.step(noise, env_state, action, t)
    step = transition(env, env_state, seen, action, checks.reward("step", reward), arrived, t)
    mean = env.mean_reward(env_state, action, t)
    return Outcome(step, None if mean is None else checks.reward("mean_reward", mean), arrived)


def transition(
    env: Env,
    source: object,
    seen: Seen,
    action: jax.Array,
    reward: jax.Array,
    arrived: object,
    t: jax.Array,
) -> Transition:
    """A step between two of the environment's states, in its own units."""
    obs, next_obs = (
        jnp.asarray(x, jnp.float32) for x in (env.observe(source), env.arrival(arrived))
    )
    terminated, truncated = (jnp.asarray(x, bool) for x in env.ended(arrived))
    with checks.returned("ended must return two bools", (terminated, truncated)):
        chex.assert_rank([terminated, truncated], 0)
    return Transition(obs, action, reward, next_obs, t, terminated, truncated, seen)


def stage(learner: Learner, env: Env, state: State) -> tuple[Staged[Outcome], Staged[jax.Array]]:
    """`move` and the learner's `act`, each traced once, with its draws split off."""
    key, action = jax.eval_shape(lambda: (state.noise_key, learner.spec.actions.blank()))
    seen = jax.eval_shape(lambda: learner.perceive(state.memory, env.observe(state.env_state)))
    noise = jax.eval_shape(env.noise, key)
    return (
        split_off_draws(
            functools.partial(move, env), noise, state.env_state, seen, action, state.t
        ),
        split_off_draws(
            lambda key, memory, seen, t: learner.act(memory, seen, t, key),
            key,
            state.memory,
            seen,
            state.t,
        ),
    )


@dataclasses.dataclass(frozen=True)
class Rollout:
    """A learner in an environment, up to step `stop`."""

    learner: Learner
    env: Env
    move: Staged[Outcome]
    choose: Staged[jax.Array]
    stop: jax.Array
    recorder: Recorder
    auditor: Auditor | None
    logged_steps: jax.Array | None  # of a warm start
    window: Window | None

    @property
    def spec(self) -> Spec:
        return self.learner.spec

    @property
    def episodes_per_block(self) -> int:
        """With a horizon, the most episodes in a block. At 1, a block ends with its episode."""
        if not self.learner.plans:
            return max(1, sums.MAX_TERMS // (self.spec.horizon or 1))
        return self.learner.most_episodes_per_plan or 1

    def clock(self, t: jax.Array) -> jax.Array:
        """The t that the learner is given, at the environment's t."""
        return t if self.logged_steps is None else t + self.logged_steps

    def scaled(self, step: Transition) -> Transition:
        """A step as the learner gets it."""
        return learning.scaled(self.spec, step)._replace(t=self.clock(step.t))

    def begin(self, state: State) -> Progress:
        kept = None if self.window is None else self.window.blank(self.spec)
        return Progress(state, self.recorder.blank(state), kept)

    def running(self, state: State) -> jax.Array:
        return state.ok & (state.t < self.stop)

    def due(self, state: State) -> jax.Array:
        return learning.is_due(self.learner, state, self.env.observe(state.env_state))

    def plan_where(self, needed: jax.Array, state: State) -> State:
        """`plan` for those members of a batch that need it."""
        if not self.learner.masks_plans:
            # Before any is due, a user's planner might fail or never end.
            plan = functools.partial(masked, needed, self.plan)
            return lax.cond(count_in_batch(needed) > 0, plan, lambda state: state, state)
        planned = self.plan(state, needed)
        return select(needed, planned, state._replace(live=planned.live, stats=planned.stats))

    def plan(self, state: State, needed: jax.Array | None = None) -> State:
        state, summary = learning.replan(self.learner, state, needed)
        state = learning.check_planned(self.learner, state, self.env.observe(state.env_state))
        if self.auditor is None or state.diagnostics is None:
            return state
        found = self.auditor.after_plan(state.diagnostics, state.stats, state.clock, summary)
        if state.logged is not None:
            found = found._replace(start=state.t + 1)
        return state._replace(diagnostics=found)

    def start_block(self, state: State, most: int | jax.Array) -> Carry:
        if (horizon := self.spec.horizon) is not None:
            most = jnp.minimum(most, horizon * self.episodes_per_block - state.t % horizon)
        room = jnp.where(state.ok, jnp.clip(self.stop - state.t, 0, most), 0).astype(jnp.uint32)
        seen = self.learner.perceive(state.memory, self.env.observe(state.env_state))
        may_step = (room > 0) & ~self.learner.due(state.memory, seen, state.clock)
        return Carry(jnp.uint32(0), room, state.env_state, seen, state.memory, may_step)

    def draws(self, state: State, most: int) -> Draws:
        """The draws of the next block, of at most so many steps, with `noise` left empty."""
        stream, horizon = state.streams.start, self.spec.horizon

        def draws_at(t: jax.Array) -> Draws:
            return Draws(t, None if horizon is None else self.env.reset(key_at(stream, t + 1)), [])

        if horizon is not None:
            most = min(most, horizon * self.episodes_per_block)
        return jax.vmap(draws_at)(state.t + jnp.arange(most, dtype=jnp.int32))

    def noise(self, state: State, size: int) -> list[jax.Array]:
        """`Draws.noise`. It counts the steps anew: in a `cond`, `draws.t` would cost a kernel."""

        def noise_at(t: jax.Array) -> list[jax.Array]:
            ours = self.move.draw(self.env.noise(key_at(state.streams.noise, t)))
            return ours + self.choose.draw(key_at(state.streams.act, t))

        return jax.vmap(noise_at)(state.t + jnp.arange(size, dtype=jnp.int32))

    def act(self, draws: Draws, carry: Carry) -> jax.Array:
        return self.choose.finish(
            draws.noise[self.move.num_drawn :], carry.memory, carry.seen, self.clock(draws.t)
        )

    def outcome(self, draws: Draws, env_state: object, seen: Seen, action: jax.Array) -> Outcome:
        return self.move.finish(
            draws.noise[: self.move.num_drawn], env_state, seen, action, draws.t
        )

    def step(self, draws: Draws, carry: Carry) -> Outcome:
        return self.outcome(draws, carry.env_state, carry.seen, self.act(draws, carry))

    def after_reset(self, draws: Draws, env_state: Tree) -> Tree:
        """The state that a step led to or, if that step ended an episode, the next one's start."""
        if self.spec.horizon is None:
            return env_state
        return select((draws.t + 1) % self.spec.horizon == 0, cast(Tree, draws.start), env_state)

    def arrive(self, draws: Draws, carry: Carry, outcome: Outcome) -> Carry:
        """The learner takes note of an outcome, and looks at the next state."""
        t, taken = draws.t + 1, carry.taken + 1
        env_state = self.after_reset(draws, outcome.env_state)
        memory = self.learner.update(carry.memory, self.scaled(outcome.step))
        seen = self.learner.perceive(memory, self.env.observe(env_state))
        is_inside = self.spec.states.contains(outcome.step.next_obs)
        may_step = is_inside & ~self.learner.due(memory, seen, self.clock(t)) & (taken < carry.room)
        return Carry(taken, carry.room, env_state, seen, memory, may_step)

    def end_block(self, state: State, carry: Carry, outcomes: Outcome) -> tuple[State, Block]:
        """Count the first of `outcomes` [B]: those that the loop took, up to any fault."""
        steps, means, _ = outcomes
        index = jnp.arange(len(steps.t), dtype=jnp.int32)
        gains = jax.vmap(self._gain_at)(steps.t)
        flags = jax.vmap(functools.partial(faults.bad_step, self.spec))(steps, means, gains)
        end = carry.taken.astype(jnp.int32) << 8
        first = jnp.minimum(jnp.where(flags != 0, index << 8 | flags, end).min(), end)
        count, flags = first >> 8, first & 255  # one minimum finds both

        gaps = self.recorder.meter.gaps(steps, count)
        returns = state.returns and tally_block(state.returns, self.env, self.spec, steps, count)
        block = Block(
            state.t, state.totals, count, steps.reward, means, gains, state.gap_total, gaps, returns
        )
        state = state._replace(
            t=state.t + count + (flags != 0).astype(jnp.int32),
            live=carry.memory,
            env_state=carry.env_state,
        )
        state = self.recorder.added_up(state, block, count)
        scaled = jax.vmap(self.scaled)(steps)
        return learning.absorb(self.learner, state, scaled, index < count).fail(flags), block

    def keep(
        self, kept: Steps | None, steps: Transition, t: jax.Array, ended: State
    ) -> Steps | None:
        """Add to the window the steps [B] of a block that began at t, with any that failed."""
        if self.window is None or kept is None:
            return None
        truncated = steps.truncated | learning.ends_episode(self.spec, steps.t)
        return self.window.write(kept, steps._replace(truncated=truncated), ended.t - t)

    def _gain_at(self, t: jax.Array) -> jax.Array | None:
        gain = self.env.gain_at(t)
        return None if gain is None else checks.reward("gain_at", gain)
