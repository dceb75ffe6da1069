"""The moves that both schedules are made of: plan, take a step, settle a block of steps."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from uccrl_jax.agents.protocol import Learner
from uccrl_jax.core import sums
from uccrl_jax.core.checks import MAX_STEPS
from uccrl_jax.core.pytree import select
from uccrl_jax.core.random import fold_in
from uccrl_jax.engine.diagnostics import Auditor
from uccrl_jax.engine.learning import Step, absorb, faults, replan, scaled
from uccrl_jax.engine.state import Curves, State
from uccrl_jax.envs.protocol import Env
from uccrl_jax.envs.spec import Spec


class Walker(NamedTuple):
    """The part of the state that changes at every step."""

    t: jax.Array
    env_state: Any
    live: Any
    faults: jax.Array  # [] int32, the flags of the last step


class Draws(NamedTuple):
    """The randomness of one step."""

    noise: Any
    key: jax.Array  # the learner's
    start: Any  # where the next episode begins, should this step end one


class Progress(NamedTuple):
    state: State
    curves: Curves
    slot: jax.Array  # [] int32, the next entry of `curves` to fill


@dataclasses.dataclass(frozen=True)
class Play:
    """A learner in an environment, up to step `stop`."""

    learner: Learner
    env: Env
    spec: Spec
    gain: jax.Array  # ρ*
    marks: jax.Array  # [R] int32, the steps to record
    stop: jax.Array
    auditor: Auditor | None

    def running(self, state: State) -> jax.Array:
        return state.ok & (state.t < self.stop)

    def due(self, now: State | Walker) -> jax.Array:
        obs = self.spec.states.rescale(self.env.observe(now.env_state))
        return self.learner.due(now.live, obs, now.t)

    def plan(self, state: State) -> State:
        state, episode = replan(self.learner, state)
        if self.auditor is None or state.diagnostics is None:
            return state
        found = self.auditor.after_plan(state.diagnostics, state.stats, state.t, episode)
        return state._replace(diagnostics=found)

    def start_block(self, progress: Progress, size: int) -> tuple[Walker, jax.Array, Draws]:
        """A walker, the step at which it must halt, and the draws of its next `size` steps."""
        state, size = progress.state, min(size, self.spec.horizon or size)
        room = jnp.minimum(self._next_mark(progress), self.stop) - state.t
        halt = state.t + jnp.where(state.ok, jnp.clip(room, 0, size), 0)
        times = state.t.astype(jnp.uint32) + jnp.arange(size, dtype=jnp.uint32)
        noise = jax.vmap(lambda t: self.env.noise(fold_in(state.streams.noise, t)))(times)
        keys = jax.vmap(lambda t: fold_in(state.streams.act, t))(times)
        starts = None
        if self.spec.horizon is not None:
            starts = jax.vmap(lambda t: self.env.reset(fold_in(state.streams.start, t + 1)))(times)
        walker = Walker(state.t, state.env_state, state.live, jnp.int32(0))
        return walker, halt, Draws(noise, keys, starts)

    def may_step(self, walker: Walker, halt: jax.Array) -> jax.Array:
        return (walker.t < halt) & (walker.faults == 0) & ~self.due(walker)

    def step(self, walker: Walker, draws: Draws) -> tuple[Walker, Step]:
        (noise, key, start), env, t = draws, self.env, walker.t
        obs = env.observe(walker.env_state)
        action = self.learner.act(walker.live, self.spec.states.rescale(obs), t, key)
        env_state, reward = env.step(noise, walker.env_state, action, t)
        mean = env.mean_reward(walker.env_state, action, t)
        step = Step(obs, action, reward, env.arrival(env_state), mean)
        if self.spec.horizon is not None:
            env_state = select((t + 1) % self.spec.horizon == 0, start, env_state)
        live = self.learner.track(walker.live, scaled(self.spec, step))
        return Walker(t + 1, env_state, live, faults(self.spec, step)), step

    def end_block(self, progress: Progress, walker: Walker, steps: Step) -> Progress:
        """Count the steps that the walker took, the first of `steps`, and record if it is time."""
        state = progress.state
        count = walker.t - state.t - (walker.faults != 0).astype(jnp.int32)
        valid = jnp.arange(len(steps.action), dtype=jnp.int32) < count
        transitions = jax.vmap(lambda step: scaled(self.spec, step))(steps)
        state = absorb(self.learner, state, walker.live, transitions, valid)
        totals = self._add(state, steps, valid, count)
        state = state._replace(t=walker.t, env_state=walker.env_state, totals=totals).fail(
            walker.faults
        )

        is_mark = state.ok & (state.t == self._next_mark(progress))
        slot = jnp.where(is_mark, progress.slot, len(self.marks))
        curves = self.record(progress.curves, slot, state)
        return Progress(state, curves, progress.slot + is_mark.astype(jnp.int32))

    def record(self, curves: Curves, slot: jax.Array, state: State) -> Curves:
        """Write the state's values into a slot, unless that is past the end."""
        has_mean = self.env.mean_reward(state.env_state, jnp.int32(0), state.t) is not None
        known = jnp.array([True, False, False]) | (
            ~jnp.isnan(self.gain) & jnp.array([True, True, has_mean])
        )
        totals = jnp.where(known, state.totals.value() * self._unit, math.nan)
        now = Curves(totals, state.episodes, state.diagnostics)
        return jax.tree.map(lambda curve, x: curve.at[slot].set(x, mode="drop"), curves, now)

    def _next_mark(self, progress: Progress) -> jax.Array:
        return self.marks.at[progress.slot].get(mode="fill", fill_value=MAX_STEPS)

    @property
    def _unit(self) -> float:
        """A power of two, so that dividing by it is exact, that brings rewards within ±½."""
        largest = max(abs(self.spec.rewards.low), abs(self.spec.rewards.high))
        return 2.0 ** (math.ceil(math.log2(largest)) + 2)

    def _add(self, state: State, steps: Step, valid: jax.Array, count: jax.Array) -> sums.Sum:
        def total(values: jax.Array) -> jax.Array:
            digits = sums.digits(jnp.where(valid, values, 0) / self._unit)
            return jnp.stack([digit.sum(dtype=jnp.int32) for digit in digits])

        now = self.env.gain_at(state.t)  # a block lies within one episode
        gain = jnp.nan_to_num(self.gain) if now is None else now.astype(jnp.float32)
        best = count * jnp.stack(sums.digits(gain / self._unit))
        reward = total(steps.reward)
        mean = best if steps.mean is None else total(steps.mean)
        return state.totals.add(*jnp.stack([reward, best - reward, best - mean], axis=1))
