"""The moves that both schedules are made of: plan, take a step, count a block of steps."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from uccrl_jax.agents.protocol import Learner
from uccrl_jax.core.pytree import select
from uccrl_jax.core.random import key_at
from uccrl_jax.engine.diagnostics import Auditor
from uccrl_jax.engine.learning import Step, absorb, faults, perceive, replan, scaled
from uccrl_jax.engine.ledger import Block, Ledger, Page
from uccrl_jax.engine.state import State
from uccrl_jax.envs.protocol import Env
from uccrl_jax.envs.spec import Spec


class Walker(NamedTuple):
    """The part of the state that changes at every step."""

    taken: jax.Array  # [] uint32, steps in this block
    env_state: Any
    seen: jax.Array  # what the learner perceives of `env_state`
    live: Any
    halted: jax.Array  # [] bool, whether a plan is due or the state has left its box

    def may_step(self, room: jax.Array) -> jax.Array:
        return (self.taken < room) & ~self.halted


class Draws(NamedTuple):
    """The time and the randomness of one step."""

    t: jax.Array
    noise: Any  # a list of arrays
    key: jax.Array  # the learner's
    start: Any  # where the next episode begins, should this step end one


class Progress(NamedTuple):
    state: State
    page: Page


@dataclasses.dataclass(frozen=True)
class Play:
    """A learner in an environment, up to step `stop`."""

    learner: Learner
    env: Env
    draw: Callable[[Any], list[Any]]  # what `env.step` does with its noise alone
    move: Callable[..., tuple[Any, jax.Array]]  # and the rest of it
    spec: Spec
    stop: jax.Array
    ledger: Ledger
    auditor: Auditor | None

    def running(self, state: State) -> jax.Array:
        return state.ok & (state.t < self.stop)

    def due(self, state: State) -> jax.Array:
        return self.learner.due(state.live, self._perceive(state.env_state), state.t)

    def plan(self, state: State) -> State:
        state, episode = replan(self.learner, state)
        if self.auditor is None or state.diagnostics is None:
            return state
        found = self.auditor.after_plan(state.diagnostics, state.stats, state.t, episode)
        return state._replace(diagnostics=found)

    def block_size(self, most: int) -> int:
        """With a horizon, a block lies within one episode."""
        return min(most, self.spec.horizon or most)

    def start_block(self, state: State, most: Any) -> tuple[Walker, jax.Array]:
        """A walker, and how many steps it may take."""
        if (horizon := self.spec.horizon) is not None:
            most = jnp.minimum(most, horizon - state.t % horizon)
        room = jnp.where(state.ok, jnp.clip(self.stop - state.t, 0, most), 0).astype(jnp.uint32)
        seen = self._perceive(state.env_state)
        return Walker(jnp.uint32(0), state.env_state, seen, state.live, self.due(state)), room

    def draws(self, state: State, size: int) -> Draws:
        """Those of the next `size` steps."""

        def draws_at(t: jax.Array) -> Draws:
            streams, is_episodic = state.streams, self.spec.horizon is not None
            noise = self.draw(self.env.noise(key_at(streams.noise, t)))
            start = self.env.reset(key_at(streams.start, t + 1)) if is_episodic else None
            return Draws(t, noise, key_at(streams.act, t), start)

        return jax.vmap(draws_at)(state.t + jnp.arange(size, dtype=jnp.int32))

    def step(self, draws: Draws, walker: Walker) -> tuple[Walker, Step, Any]:
        """Also returns the environment's state on arrival, before any reset."""
        t, learner = draws.t, self.learner
        action = learner.act(walker.live, walker.seen, t, draws.key)
        step, arrived = self.outcome(draws, walker.env_state, action)
        step, env_state = step._replace(seen=walker.seen), arrived
        if self.spec.horizon is not None:
            env_state = select((t + 1) % self.spec.horizon == 0, draws.start, arrived)
        transition = scaled(learner, self.spec, step)
        live, seen = learner.track(walker.live, transition), self._perceive(env_state)
        halted = learner.due(live, seen, t + 1) | ~self.spec.states.contains(step.next_obs)
        return Walker(walker.taken + 1, env_state, seen, live, halted), step, arrived

    def outcome(self, draws: Draws, env_state: Any, action: jax.Array) -> tuple[Step, Any]:
        arrived, reward = self.move(draws.noise, env_state, action, draws.t)
        mean = self.env.mean_reward(env_state, action, draws.t)
        obs, next_obs = self.env.observe(env_state), self.env.arrival(arrived)
        return Step(obs, action, reward, next_obs, mean), arrived

    def end_block(self, state: State, walker: Walker, steps: Step) -> tuple[State, Block]:
        """Count the first of `steps`: those that the walker took, up to any fault."""
        index = jnp.arange(len(steps.action), dtype=jnp.int32)
        flags = jax.vmap(lambda step: faults(self.spec, step))(steps)
        end = walker.taken.astype(jnp.int32) << 8
        first = jnp.minimum(jnp.where(flags != 0, index << 8 | flags, end).min(), end)
        count, flags = first >> 8, first & 255  # one minimum finds both

        block = Block(state.t, state.totals, count, steps.reward, steps.mean)
        transitions = jax.vmap(lambda step: scaled(self.learner, self.spec, step))(steps)
        state = absorb(self.learner, state, walker.live, transitions, index < count)
        state = state._replace(
            t=state.t + count + (flags != 0).astype(jnp.int32),
            env_state=walker.env_state,
            totals=self.ledger.totals_after(block, count),
        )
        return state.fail(flags), block

    def _perceive(self, env_state: Any) -> jax.Array:
        return perceive(self.learner, self.spec, self.env.observe(env_state))
