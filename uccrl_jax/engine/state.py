"""The state of a run, and its result."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from uccrl_jax.agents.protocol import Agent
from uccrl_jax.core.pytree import Pytree, Scalar
from uccrl_jax.core.status import FATAL
from uccrl_jax.core.sums import Sum
from uccrl_jax.envs.protocol import Spec


class Streams(NamedTuple):
    """Independent keys, each as two uint32 words. Step t uses `fold_in(stream, t)`.

    So no draw depends on the batch, the schedule or where a run was split, and two learners
    with the same seed meet the same noise.
    """

    noise: jax.Array
    act: jax.Array
    plan: jax.Array


class State(Pytree):
    """Everything needed to go on with a run: a pytree of plain arrays."""

    agent: Agent  # with every setting resolved
    spec: Spec
    streams: Streams
    t: jax.Array  # [] int32, the steps taken
    env_state: Any
    live: Any
    stats: Any
    totals: Sum  # [3]: reward, regret and pseudo-regret
    episodes: jax.Array  # [] int32
    unconverged: jax.Array  # [] int32
    status: jax.Array  # [] int32
    failed_at: jax.Array  # [] int32

    @property
    def ok(self) -> jax.Array:
        return self.status & FATAL == 0

    def fail(self, flags: Scalar) -> "State":
        """Stop at the present step, if any flag is set."""
        failed_at = jnp.where(self.ok & (flags != 0), self.t, self.failed_at)
        return self._replace(status=self.status | flags, failed_at=failed_at)


class Curves(NamedTuple):
    """Values at the recorded steps."""

    totals: jax.Array  # [R, 3]
    episodes: jax.Array  # [R] int32

    @classmethod
    def blank(cls, count: int) -> "Curves":
        return cls(jnp.full((count, 3), math.nan, jnp.float32), jnp.full(count, -1, jnp.int32))


class Result(Pytree):
    """What `run` returns. Sums are in the environment's units, and NaN once a run has failed."""

    step: jax.Array  # [R] int32, the recorded steps; the last is the end
    reward: jax.Array  # [R], Σr
    regret: jax.Array  # [R], tρ* − Σr; NaN if ρ* is unknown
    pseudo_regret: jax.Array  # [R], Σ(ρ* − r(s,a)), eq. (21); NaN if either is unknown
    episodes: jax.Array  # [R] int32, how many have begun; -1 once a run has failed
    state: State

    @property
    def ok(self) -> jax.Array:
        """False if the run stopped at a bad state, reward or setting."""
        return self.state.ok

    @property
    def status(self) -> jax.Array:
        """The bit flags of `Status`."""
        return self.state.status

    @property
    def failed_at(self) -> jax.Array:
        """The step that failed, counted from 1. It is 0 for a bad start, and -1 if all is well."""
        return self.state.failed_at

    @property
    def unconverged(self) -> jax.Array:
        """In how many episodes the planner ran out of sweeps."""
        return self.state.unconverged
