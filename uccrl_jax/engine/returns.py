"""The returns of a run's episodes.

A run keeps the exact sum of its rewards as it stood at each of the last few ends of an episode.
Any return is a difference of two such sums, so it does not depend on where blocks end.
"""

import collections
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.base import Transition
from uccrl_jax.core import sums
from uccrl_jax.core.checks import MAX_STEPS
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.spec import Spec

RECENT = 20
"""How many episodes the learning curve averages."""


class Returns(NamedTuple):
    """What is recorded of the finished episodes. `Result` describes each field."""

    finished_episodes: jax.Array
    recent_return: jax.Array
    best_return: jax.Array
    total_return: jax.Array
    recent_length: jax.Array
    total_length: jax.Array

    @classmethod
    def unknown(cls) -> "Returns":
        count, number = jnp.int32(-1), jnp.float32(math.nan)
        return cls(count, number, number, number, number, count)


class ReturnTally(NamedTuple):
    """What a run's state keeps of its episodes.

    A *snapshot* is four int32: the digits of the `Sum` of the task's own rewards, in units of
    `reward_unit`, and the steps taken. In one array they take a quarter of the kernels.
    """

    now: jax.Array  # [4], the present snapshot
    ends: jax.Array  # [RECENT + 1, 4], those at the last ends, oldest first; 0 before the first
    finished: jax.Array  # [] int32
    best: jax.Array  # [], the highest sum of RECENT returns in a row
    known_until: jax.Array  # [] int32, the last step up to which the snapshots are right

    @classmethod
    def zero(cls, known_until: int = MAX_STEPS) -> "ReturnTally":
        now, ends = jnp.zeros(4, jnp.int32), jnp.zeros((RECENT + 1, 4), jnp.int32)
        return cls(now, ends, jnp.int32(0), jnp.float32(-math.inf), jnp.int32(known_until))

    def value(self, spec: Spec) -> Returns:
        """The returns so far, in the environment's units."""
        recent, total = self.ends[-1] - self.ends[0], self.ends[-1]
        unit, count = reward_unit(spec), jnp.minimum(self.finished, RECENT).astype(jnp.float32)
        divisor = jnp.where(count > 0, count, math.nan)
        found = Returns(
            finished_episodes=self.finished,
            recent_return=_rewards(recent) / divisor * unit,
            best_return=jnp.where(count == RECENT, self.best / divisor * unit, math.nan),
            total_return=_rewards(total) * unit,
            recent_length=recent[3].astype(jnp.float32) / divisor,
            total_length=total[3],
        )
        is_known = total[3] <= self.known_until
        return jax.tree.map(lambda x, y: jnp.where(is_known, x, y), found, Returns.unknown())


class BlockTally(NamedTuple):
    """A tally, and the ends in the next block: at most K."""

    tally: ReturnTally  # its `now` and `known_until` are those after the block
    ends: jax.Array  # [RECENT + 1 + K, 4], the tally's and then the block's
    ended: jax.Array  # [] int32, how many of the K there were

    def at(self, t: jax.Array) -> ReturnTally:
        """The tally with only the episodes that had finished after t steps."""
        old, new = self.tally, self.ends[RECENT + 1 :]
        index = jnp.arange(len(new), dtype=jnp.int32)
        is_over = (index < self.ended) & (new[:, 3] <= t)
        count = is_over.sum(dtype=jnp.int32)
        is_full = is_over & (old.finished >= RECENT - 1 - index)
        recent = jnp.where(is_full, _rewards(new - self.ends[1:-RECENT]), -math.inf)
        # XLA fails to compile some fusions of a dynamic slice here.
        ends = self.ends.at[count + jnp.arange(RECENT + 1, dtype=jnp.int32)].get(mode="clip")
        best = jnp.maximum(old.best, recent.max())
        return old._replace(ends=ends, finished=old.finished + count, best=best)


def _rewards(snapshots: jax.Array) -> jax.Array:
    """The rewards in snapshots [..., 4], or in their differences, rounded to float32."""
    return sums.Sum(snapshots[..., 0], snapshots[..., 1], snapshots[..., 2]).add(0).value()


def has_episodes(env: Env, spec: Spec) -> bool:
    return env.has_endings or spec.horizon is not None


def reward_unit(spec: Spec) -> float:
    """A power of two, so that dividing by it is exact, that brings rewards within ±¼."""
    largest = max(abs(spec.rewards.low), abs(spec.rewards.high))
    return 2.0 ** (math.ceil(math.log2(largest)) + 2)


def own_reward(env: Env, step: Transition) -> jax.Array:
    """The part of a step's reward that counts towards a return."""
    if (bonus := env.termination_bonus()) is None:
        return step.reward
    return step.reward - jnp.where(step.terminated, jnp.float32(bonus), 0)


def tally_block(
    tally: ReturnTally, env: Env, spec: Spec, steps: Transition, count: jax.Array
) -> BlockTally:
    """Find the ends among the first `count` of a block's steps [B]."""
    is_taken = jnp.arange(len(steps.t), dtype=jnp.int32) < count
    rewards = jnp.where(is_taken, own_reward(env, steps), 0) / reward_unit(spec)
    if env.termination_bonus() is not None:  # `reward_range` does not bound what is left without it
        first_bad = jnp.where(jnp.abs(rewards) <= 1, MAX_STEPS, steps.t).min()
        tally = tally._replace(known_until=jnp.minimum(tally.known_until, first_bad))
    places, ended = _ends(env, spec, steps, is_taken)
    places = jnp.append(places, count - 1)
    digits = jnp.stack(sums.digits(rewards)).cumsum(axis=1, dtype=jnp.int32)
    so_far = sums.Sum(*tally.now[:3]).add(*digits.at[:, places].get(mode="clip"))
    snapshots = jnp.stack([*so_far, tally.now[3] + places + 1], axis=1)
    ends = jnp.concatenate([tally.ends, snapshots[:-1]])
    return BlockTally(tally._replace(now=snapshots[-1]), ends, ended)


def _ends(
    env: Env, spec: Spec, steps: Transition, is_taken: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The places [K] in a block of the steps that ended an episode, and how many there were."""
    size, horizon = len(steps.t), spec.horizon
    if horizon is not None and not env.has_endings:
        places = jnp.arange(0, size, horizon, jnp.int32) + (horizon - 1 - steps.t[0] % horizon)
        return places, (places < is_taken.sum(dtype=jnp.int32)).sum(dtype=jnp.int32)
    is_end = is_taken & ends_here(spec, steps)
    ended = is_end.cumsum(dtype=jnp.int32)
    index = jnp.arange(size, dtype=jnp.int32)
    places = index.at[jnp.where(is_end, ended - 1, size)].set(index, mode="drop")
    return places, ended[-1]


def ends_here(spec: Spec, step: Transition) -> jax.Array:
    """Whether a step ends its episode, in any of the three ways."""
    is_last = spec.horizon is not None and (step.t + 1) % spec.horizon == 0
    return step.terminated | step.truncated | is_last


class HostTally:
    """The same records for a loop in Python, which adds in float64."""

    def __init__(self, record_steps: np.ndarray) -> None:
        self.record_steps = record_steps
        self._recent = collections.deque[tuple[float, int]](maxlen=RECENT)
        self._return, self._total, self._best, self._finished, self._end = 0.0, 0.0, math.nan, 0, 0
        self._now = 0, math.nan, math.nan, 0.0, math.nan, 0
        self._rows: list[tuple[float, ...]] = []

    def add(self, t: int, reward: float, is_end: bool) -> None:
        """Count the t-th step, from 1."""
        self._return += reward
        if is_end:
            self._recent.append((self._return, t - self._end))
            self._total, self._finished = self._total + self._return, self._finished + 1
            self._return, self._end = 0.0, t
            mean, length = np.mean(self._recent, axis=0)
            if self._finished >= RECENT:
                self._best = np.fmax(self._best, mean)
            self._now = self._finished, mean, self._best, self._total, length, t
        if t == self.record_steps[len(self._rows)]:
            self._rows.append(self._now)

    def curves(self) -> Returns:
        """Each field has the shape [R], and is unknown at the steps that were not reached."""
        blank = jax.device_get(Returns.unknown())
        rows = self._rows + [blank] * (len(self.record_steps) - len(self._rows))
        columns = zip(zip(*rows, strict=True), blank, strict=True)
        return Returns(*jax.device_put([np.array(x, like.dtype) for x, like in columns]))
