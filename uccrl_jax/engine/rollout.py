"""The moves that both schedules are made of: plan, take a step, count a block of steps."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from uccrl_jax.agents.base import Learner
from uccrl_jax.core.compiler.staging import Staged, split_off_draws
from uccrl_jax.core.pytree import select
from uccrl_jax.core.random import key_at
from uccrl_jax.engine.diagnostics import Auditor
from uccrl_jax.engine.learning import (
    Step,
    absorb,
    check_planned,
    choose,
    faults,
    perceive,
    replan,
    scaled,
)
from uccrl_jax.engine.recorder import Block, Recorder, Records
from uccrl_jax.engine.state import State
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.spec import Spec


class Carry(NamedTuple):
    """The part of the state that changes at every step."""

    taken: jax.Array  # [] uint32, steps in this block
    room: jax.Array  # [] uint32, the most that it may take
    env_state: Any
    seen: jax.Array  # what the learner perceives of `env_state`
    live: Any
    may_step: jax.Array  # [] bool: there is room, no plan is due, and the state is in its box


class Draws(NamedTuple):
    """The time and the randomness of one step."""

    t: jax.Array
    key: jax.Array  # the learner's
    start: Any  # where the next episode begins, should this step end one
    noise: Any = None  # the environment's: a list of arrays


class Progress(NamedTuple):
    state: State
    records: Records


def move(env: Env, noise: Any, env_state: Any, action: jax.Array, t: jax.Array) -> tuple[Step, Any]:
    """The environment's part of a step: the step but for `seen`, and its state before any reset."""
    arrived, reward = env.step(noise, env_state, action, t)
    obs, mean = env.observe(env_state), env.mean_reward(env_state, action, t)
    return Step(obs, None, action, reward, env.arrival(arrived), mean), arrived


def stage(env: Env, state: State) -> Staged:
    """`move`, traced once, with its draws split off."""
    noise = jax.eval_shape(env.noise, state.noise_key)
    return split_off_draws(
        functools.partial(move, env), noise, state.env_state, jnp.int32(0), state.t
    )


@dataclasses.dataclass(frozen=True)
class Rollout:
    """A learner in an environment, up to step `stop`."""

    learner: Learner
    env: Env
    move: Staged  # from `stage`
    spec: Spec
    stop: jax.Array
    recorder: Recorder
    auditor: Auditor | None

    def running(self, state: State) -> jax.Array:
        return state.ok & (state.t < self.stop)

    def due(self, state: State) -> jax.Array:
        return self.learner.due(state.live, self._perceive(state.env_state), state.t)

    def plan(self, state: State) -> State:
        state, summary = replan(self.learner, state)
        state = check_planned(self.learner, state, self._perceive(state.env_state))
        if self.auditor is None or state.diagnostics is None:
            return state
        found = self.auditor.after_plan(state.diagnostics, state.stats, state.t, summary)
        return state._replace(diagnostics=found)

    def start_block(self, state: State, most: Any) -> Carry:
        """With a horizon, a block ends with its episode."""
        if (horizon := self.spec.horizon) is not None:
            most = jnp.minimum(most, horizon - state.t % horizon)
        room = jnp.where(state.ok, jnp.clip(self.stop - state.t, 0, most), 0).astype(jnp.uint32)
        seen = self._perceive(state.env_state)
        may_step = (room > 0) & ~self.learner.due(state.live, seen, state.t)
        return Carry(jnp.uint32(0), room, state.env_state, seen, state.live, may_step)

    def draws(self, state: State, most: int) -> Draws:
        """Those of the next block, of at most so many steps, but for the `noise`."""
        streams, horizon = state.streams, self.spec.horizon

        def draws_at(t: jax.Array) -> Draws:
            start = None if horizon is None else self.env.reset(key_at(streams.start, t + 1))
            return Draws(t, key_at(streams.act, t), start)

        return jax.vmap(draws_at)(state.t + jnp.arange(min(most, horizon or most), dtype=jnp.int32))

    def noise(self, state: State, size: int) -> list[Any]:
        """It counts the steps anew: inside a `cond`, `draws.t` would cost a kernel of its own."""
        stream, times = state.streams.noise, state.t + jnp.arange(size, dtype=jnp.int32)
        return jax.vmap(lambda t: self.move.draw(self.env.noise(key_at(stream, t))))(times)

    def act(self, draws: Draws, carry: Carry) -> jax.Array:
        return choose(self.learner, carry.live, carry.seen, draws.t, draws.key)

    def outcome(self, draws: Draws, carry: Carry, action: jax.Array) -> tuple[Step, Any]:
        return self.move.finish(draws.noise, carry.env_state, action, draws.t)

    def arrive(self, draws: Draws, carry: Carry, step: Step, arrived: Any) -> tuple[Carry, Step]:
        """The learner takes note of an outcome."""
        step = step._replace(seen=carry.seen)
        t, taken, env_state = draws.t + 1, carry.taken + 1, arrived
        if self.spec.horizon is not None:
            env_state = select(t % self.spec.horizon == 0, draws.start, arrived)
        live = self.learner.track(carry.live, scaled(self.spec, step))
        seen = self._perceive(env_state)
        is_free = self.spec.states.contains(step.next_obs) & ~self.learner.due(live, seen, t)
        may_step = is_free & (taken < carry.room)
        return Carry(taken, carry.room, env_state, seen, live, may_step), step

    def end_block(self, state: State, carry: Carry, steps: Step) -> tuple[State, Block]:
        """Count the first of `steps`: those that the loop took, up to any fault."""
        index = jnp.arange(len(steps.action), dtype=jnp.int32)
        flags = jax.vmap(lambda step: faults(self.spec, step))(steps)
        end = carry.taken.astype(jnp.int32) << 8
        first = jnp.minimum(jnp.where(flags != 0, index << 8 | flags, end).min(), end)
        count, flags = first >> 8, first & 255  # one minimum finds both

        block = Block(state.t, state.totals, count, steps.reward, steps.mean)
        transitions = jax.vmap(lambda step: scaled(self.spec, step))(steps)
        state = absorb(self.learner, state, carry.live, transitions, index < count)
        state = state._replace(
            t=state.t + count + (flags != 0).astype(jnp.int32),
            env_state=carry.env_state,
            totals=self.recorder.totals_after(block, count),
        )
        return state.fail(flags), block

    def _perceive(self, env_state: Any) -> jax.Array:
        return perceive(self.learner, self.spec, self.env.observe(env_state))
