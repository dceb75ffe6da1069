"""Adding up rewards and regrets, and writing them down at the recorded steps."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from uccrl_jax.core import sums
from uccrl_jax.core.checks import MAX_STEPS
from uccrl_jax.engine.gap_regret import GapMeter, GapTotal
from uccrl_jax.engine.returns import BlockTally, reward_unit
from uccrl_jax.engine.state import Curves, State
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.gain import Gain
from uccrl_jax.envs.spec import Spec


class Block(NamedTuple):
    """The rewards of consecutive steps, with no plan among them."""

    t: jax.Array  # the steps before it
    totals: sums.Sum  # [3], before it
    length: jax.Array  # how many of the B entries are steps
    rewards: jax.Array  # [B]
    means: jax.Array | None  # [B]
    gains: jax.Array | None  # [B], ρ* at each step, if that changes with time
    gap_total: GapTotal | None  # before it
    gaps: jax.Array | None  # [B]
    returns: BlockTally | None


class Records(NamedTuple):
    curves: Curves
    slot: jax.Array  # [] int32, the next entry to fill


def knows_gain(env: Env, gain: Gain) -> jax.Array:
    """Whether there is a ρ* to measure regret against, for good or at each step."""
    return ~jnp.isnan(gain.rounded) | (jax.eval_shape(env.gain_at, jnp.int32(0)) is not None)


@dataclasses.dataclass(frozen=True)
class Recorder:
    env: Env
    spec: Spec
    gain: Gain
    error: jax.Array  # a bound on that of one step's regret
    record_steps: jax.Array  # [R] int32, the steps to record
    meter: GapMeter

    def blank(self, state: State) -> Records:
        passed = (self.record_steps <= state.t).sum(dtype=jnp.int32)
        return Records(Curves.blank(state, len(self.record_steps)), passed)

    def next_step(self, records: Records) -> jax.Array:
        return self.record_steps.at[records.slot].get(mode="fill", fill_value=MAX_STEPS)

    def totals_after(self, block: Block, count: jax.Array) -> sums.Sum:
        """Reward, regret and pseudo-regret, after the first `count` steps of the block."""
        valid = jnp.arange(len(block.rewards), dtype=jnp.int32) < count

        def totals(*columns: jax.Array | None) -> list[list[jax.Array]]:
            return sums.totals(
                [jnp.where(valid, x, 0) / self._unit for x in columns if x is not None]
            )

        reward, *means = totals(block.rewards, block.means)
        if block.gains is None:
            gain = jax.tree.leaves(jax.tree.map(jnp.nan_to_num, self.gain))
            parts = zip(*(sums.digits(jnp.asarray(x) / self._unit) for x in gain), strict=True)
            best = [count * functools.reduce(jnp.add, digits) for digits in parts]
        else:
            [best] = totals(block.gains)
        which = jnp.arange(3, dtype=jnp.int32)
        return block.totals.add(
            *(
                jnp.where(which == 0, r, b - jnp.where(which == 1, r, m))
                for r, b, m in zip(reward, best, means[0] if means else best, strict=True)
            )
        )

    def added_up(self, state: State, block: Block, count: jax.Array) -> State:
        """The state with all its sums as they were after the first `count` steps of the block."""
        return state._replace(
            totals=self.totals_after(block, count),
            gap_total=block.gap_total and self.meter.add(block.gap_total, block.gaps, count),
            returns=block.returns and block.returns.at(block.t + count),
        )

    def is_due(self, records: Records, block: Block) -> jax.Array:
        return (records.slot < len(self.record_steps)) & (
            self.next_step(records) <= block.t + block.length
        )

    def record(self, records: Records, block: Block, state: State) -> Records:
        """Fill the next slot, if its step lies in the block that `state` has just ended."""
        due, step = self.is_due(records, block), self.next_step(records)
        then = self.added_up(state, block, step - block.t)
        if self.spec.horizon is not None:  # the block may have begun more of them since
            then = then._replace(episodes=step // self.spec.horizon)
        curves = self._write(
            records.curves, jnp.where(due, records.slot, len(self.record_steps)), then
        )
        return Records(curves, records.slot + due.astype(jnp.int32))

    def close(self, records: Records, state: State) -> Curves:
        """Write the end in the last slot, since a traced `resume` may list steps beyond it."""
        return self._write(
            records.curves, len(self.record_steps) - state.ok.astype(jnp.int32), state
        )

    def _write(self, curves: Curves, slot: jax.Array, state: State) -> Curves:
        """Write the state's values in a slot, or nowhere if that is past the end."""
        mean = jax.eval_shape(
            self.env.mean_reward, state.env_state, self.spec.actions.blank(), state.t
        )
        which = jnp.arange(3, dtype=jnp.int32)
        known = (which == 0) | (knows_gain(self.env, self.gain) & (which < 2 + (mean is not None)))
        totals = jnp.where(known, state.totals.value() * self._unit, math.nan)
        gap_regret = None if state.gap_total is None else self.meter.value(state.gap_total)
        returns = state.returns and state.returns.value(self.spec)
        now = Curves(totals, state.episodes, state.diagnostics, gap_regret, returns)
        return jax.tree.map(lambda curve, x: curve.at[slot].set(x, mode="drop"), curves, now)

    @property
    def _unit(self) -> float:
        return reward_unit(self.spec)
