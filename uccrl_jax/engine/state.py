"""The state of a learner, the state of a run, and a run's result."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.base import Agent
from uccrl_jax.core import reprs
from uccrl_jax.core.pytree import Pytree, static
from uccrl_jax.core.random import key_at
from uccrl_jax.core.status import FATAL, Status
from uccrl_jax.core.sums import Sum
from uccrl_jax.engine.diagnostics import Diagnostics
from uccrl_jax.engine.gap_regret import GapTotal
from uccrl_jax.engine.returns import Returns, ReturnTally
from uccrl_jax.engine.steps import Steps
from uccrl_jax.envs.spec import Spec


class Streams(NamedTuple):
    """Independent keys, each as two uint32 words. Step t uses `key_at(stream, t)`.

    So no draw depends on the batch, the schedule or where a run was split, and two learners
    with the same seed meet the same noise.
    """

    noise: jax.Array
    act: jax.Array
    plan: jax.Array
    start: jax.Array


class Logged(NamedTuple):
    """What a warm start leaves in a state, beside what was learned."""

    steps: jax.Array  # [] int32
    awaits_plan: jax.Array  # [] bool, true until a plan has been made after them


class LearnerState(Pytree):
    """A learner's settings and memory: a pytree of plain arrays."""

    agent: Agent  # with every setting resolved
    spec: Spec
    streams: Streams
    t: jax.Array  # [] int32, the steps taken
    live: Any  # the learner's memory, under the name that checkpoints give it
    stats: Any  # the statistics of a learner that plans, or else None
    episodes: jax.Array  # [] int32
    unconverged: jax.Array  # [] int32
    status: jax.Array  # [] int32
    failed_at: jax.Array  # [] int32
    _: dataclasses.KW_ONLY
    logged: Logged | None = None  # None without a warm start

    @property
    def clock(self) -> jax.Array:
        """The t that the learner is given: the steps taken, and any logged ones before them."""
        return self.t if self.logged is None else self.t + self.logged.steps

    @property
    def memory(self) -> Any:
        """The tree from the learner's `init`, as its updates and plans have left it."""
        return self.live

    @property
    def ok(self) -> jax.Array:
        return self.status & FATAL == 0

    @property
    def reset_key(self) -> jax.Array:
        """The key that `run` gives the environment's `reset`, for a start at this step."""
        return jax.jit(key_at)(self.streams.start, self.t)

    @property
    def noise_key(self) -> jax.Array:
        """The key from which `run` draws the noise of the next step."""
        return jax.jit(key_at)(self.streams.noise, self.t)

    def fail(self, flags: jax.Array) -> Self:
        """Stop at the present step, if any flag is set."""
        failed_at = jnp.where(self.ok & (flags != 0), self.t, self.failed_at)
        return self._replace(status=self.status | flags, failed_at=failed_at)

    def _summary(self) -> str:
        return reprs.call(type(self).__name__, **_overview(self), spec=self.spec)


class State(LearnerState):
    """Everything needed to go on with a run."""

    env_type: type = static()
    env_state: chex.ArrayTree | None
    totals: Sum  # [3]: reward, regret and pseudo-regret
    diagnostics: Diagnostics | None
    gap_total: GapTotal | None = None  # None unless `gap_regret` was asked for
    returns: ReturnTally | None = None  # None if the problem has no episodes


class Curves(NamedTuple):
    """Values at one step or, with a first axis, at the recorded steps."""

    totals: jax.Array  # [3]
    episodes: jax.Array  # [] int32
    diagnostics: Diagnostics | None
    gap_regret: jax.Array | None  # []
    returns: Returns | None

    @classmethod
    def blank(cls, state: State, count: int) -> "Curves":
        def unfilled(x: jax.Array) -> jax.Array:
            return jnp.full((count, *x.shape), -1 if x.dtype == jnp.int32 else math.nan, x.dtype)

        gap_regret = None if state.gap_total is None else jnp.float32(0)
        returns = state.returns and Returns.unknown()
        now = cls(state.totals.value(), state.episodes, state.diagnostics, gap_regret, returns)
        return jax.tree.map(unfilled, now)


class Result(Pytree):
    """The result of `run`. Sums are in the environment's units, and NaN once a run has failed."""

    step: jax.Array  # [R] int32, the recorded steps; the last is the end
    reward: jax.Array  # [R], Σr
    regret: jax.Array  # [R], tρ* − Σr; NaN if ρ* is unknown
    pseudo_regret: jax.Array  # [R], Σ(ρ* − r(s,a)), eq. (21); NaN if either is unknown
    regret_error: jax.Array  # [R], t times the bound on the error of ρ*, with rounding
    episodes: jax.Array  # [R] int32, how many have begun; -1 once a run has failed
    diagnostics: Diagnostics | None  # each field with a first axis [R]
    state: LearnerState
    window: Steps | None = None  # the steps that were asked for
    is_error_estimated: bool = static(default=False)  # whether `regret_error` is no proved bound
    gap_regret: jax.Array | None = None  # [R], Σ(max Q*(s,·) − Q*(s,a)), if asked for; or NaN
    # The rest are None unless the task ends or has a horizon. They leave out `terminal_reward`.
    finished_episodes: jax.Array | None = None  # [R] int32; -1 once a run has failed
    recent_return: jax.Array | None = None  # [R], the mean of the last 20, or of all if fewer
    best_return: jax.Array | None = None  # [R], the highest mean of 20 in a row so far, or NaN
    total_return: jax.Array | None = None  # [R], the sum over the finished episodes
    recent_length: jax.Array | None = None  # [R], the mean steps of those in `recent_return`
    total_length: jax.Array | None = None  # [R] int32, the steps of the finished episodes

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

    def _summary(self) -> str:
        sums: dict[str, Any]
        sums = {"reward": self.reward, "regret": self.regret, "pseudo_regret": self.pseudo_regret}
        if self.gap_regret is not None:
            sums["gap_regret"] = self.gap_regret
        if self.recent_return is not None:
            sums["recent_return"] = self.recent_return
        if all(reprs.is_known(x) and x.ndim for x in sums.values()):
            last = {name: np.asarray(x)[..., -1] for name, x in sums.items()}
            known = {name: x for name, x in last.items() if not np.isnan(x).all()}
            sums = {f"final_{name}": reprs.typical(x) for name, x in known.items()}
            sums["recorded"] = self.reward.shape[-1]
        return reprs.call("Result", **_overview(self.state), **sums)


def _overview(state: LearnerState) -> dict[str, object]:
    """Who ran, for how long, and how it went."""
    found = {"agent": state.agent, **reprs.batch(state.t), "steps": reprs.typical(state.t)}
    if isinstance(state.logged, Logged):
        found["logged"] = reprs.typical(state.logged.steps)
    found["episodes"] = reprs.typical(state.episodes)
    if not reprs.is_known(state.status) or state.status.dtype != np.int32:
        return found
    status = np.asarray(state.status)
    is_ok = status & FATAL == 0
    found["ok"] = reprs.Text(f"{is_ok.sum()} of {is_ok.size}" if is_ok.ndim else is_ok)
    if not is_ok.ndim and not is_ok:
        found["failed_at"] = state.failed_at
    if flags := Status(int(np.bitwise_or.reduce(status, axis=None))):
        found["status"] = reprs.Text(flags.name)
    return found
