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
    """A learner with all that it has learned, as `init`, `act` and `update` return it.

    A run's `result.state` has the same attributes, and also holds the environment's state and the
    sums, which `resume` needs. Both are pytrees of arrays, and `save` writes either to a file.

    Attributes:
        agent: the learner, with a value chosen for every setting that was left unset.
        spec: the description of the problem.
        t: int32, the steps taken so far, not counting the logged steps of a warm start.
        stats: the statistics of a learner that plans, such as its counts. Otherwise None.
        episodes: int32, how many episodes have begun, as in `Result`.
        unconverged: int32, as in `Result`.
        status: int32, the flags of `Status`.
        failed_at: int32, as in `Result`.
    """

    agent: Agent
    spec: Spec
    streams: Streams
    t: jax.Array
    live: Any  # `memory`, under the name that checkpoints give it
    stats: Any
    episodes: jax.Array
    unconverged: jax.Array
    status: jax.Array
    failed_at: jax.Array
    _: dataclasses.KW_ONLY
    logged: Logged | None = None  # None without a warm start

    @property
    def clock(self) -> jax.Array:
        """The t that the learner is given: the steps taken, and any logged ones before them."""
        return self.t if self.logged is None else self.t + self.logged.steps

    @property
    def memory(self) -> Any:
        """The learner's memory: what its `init` returned, as updates and plans have left it."""
        return self.live

    @property
    def ok(self) -> jax.Array:
        """False once a value out of range has stopped learning."""
        return self.status & FATAL == 0

    @property
    def reset_key(self) -> jax.Array:
        """The key that `run` would give the environment's `reset` for a start at this step."""
        return jax.jit(key_at)(self.streams.start, self.t)

    @property
    def noise_key(self) -> jax.Array:
        """The key from which `run` would draw the noise of the next step."""
        return jax.jit(key_at)(self.streams.noise, self.t)

    def fail(self, flags: jax.Array) -> Self:
        """Stop at the present step, if any flag is set."""
        failed_at = jnp.where(self.ok & (flags != 0), self.t, self.failed_at)
        return self._replace(status=self.status | flags, failed_at=failed_at)

    def _summary(self) -> str:
        return reprs.call(type(self).__name__, **_overview(self), spec=self.spec)


class State(LearnerState):
    """The state of a run: a `LearnerState`, with all else that `resume` needs."""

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
    """What `run`, `resume` and `run_gymnasium` return.

    R is the number of recorded steps, and ρ* the optimal gain. Sums are in the environment's
    units. Once a run has failed, its sums are NaN and its counts are −1.

    The last six fields describe the returns of finished episodes, and are None unless the task
    ends or has a horizon. An episode finishes at a termination, a time limit or the horizon. Its
    return is the undiscounted sum of its rewards, without any `terminal_reward`.

    Attributes:
        step: `[R]` int32, the recorded steps. The last is the end of the run.
        reward: `[R]`, the total reward Σr.
        regret: `[R]`, tρ* − Σr after t steps. It is NaN if ρ* is unknown.
        pseudo_regret: `[R]`, Σ(ρ* − r(s, a)), where r(s, a) is the mean reward. It is NaN if either
            is unknown.
        regret_error: `[R]`, how far regret may be off: t times the bound on the error of ρ*,
            including float32's rounding of ρ* and of the rewards.
        episodes: `[R]` int32, how many episodes have begun. With a horizon H, one begins every H
            steps. Without one, each plan begins an episode, so a learner that never plans has 0.
        diagnostics: what each plan found, or None unless the run had `diagnostics=True`.
        state: what `resume`, `policy`, `learned` and `save` take.
        window: the steps that `window=` asked for, or None.
        is_error_estimated: whether `regret_error` is only an estimate, and not a proved bound.
        gap_regret: `[R]`, Σ(max Q*(s, ·) − Q*(s, a)), or None unless the run had `gap_regret=True`.
            It is NaN if Q* is unknown.
        finished_episodes: `[R]` int32, how many episodes have finished.
        recent_return: `[R]`, the learning curve: the mean return of the last 20 episodes, or of all
            if there are fewer. It is NaN before the first has finished.
        best_return: `[R]`, the highest mean return of 20 episodes in a row so far, including
            between recorded steps. It is NaN before the 20th has finished.
        total_return: `[R]`, the sum of the returns. Divided by `finished_episodes` it gives their
            mean, and the differences of both give the mean between two recorded steps.
        recent_length: `[R]`, the mean number of steps of the episodes in `recent_return`.
        total_length: `[R]` int32, the steps of all the finished episodes.
    """

    step: jax.Array
    reward: jax.Array
    regret: jax.Array
    pseudo_regret: jax.Array
    regret_error: jax.Array
    episodes: jax.Array
    diagnostics: Diagnostics | None
    state: LearnerState
    window: Steps | None = None
    is_error_estimated: bool = static(default=False)
    gap_regret: jax.Array | None = None
    finished_episodes: jax.Array | None = None
    recent_return: jax.Array | None = None
    best_return: jax.Array | None = None
    total_return: jax.Array | None = None
    recent_length: jax.Array | None = None
    total_length: jax.Array | None = None

    @property
    def ok(self) -> jax.Array:
        """False if the run has failed, for a reason that `status` gives.

        The learner's counts stop at the failure. After a bad reward, the rest of `state` may be up
        to a block of steps further on.
        """
        return self.state.ok

    @property
    def status(self) -> jax.Array:
        """The flags of `Status`. `Status(int(result.status)).describe()` puts them in words."""
        return self.state.status

    @property
    def failed_at(self) -> jax.Array:
        """The step that failed, counted from 1, or −1 if none did.

        It is 0 for a bad first state, a bad traced setting or a bad row of traced `data`.
        """
        return self.state.failed_at

    @property
    def unconverged(self) -> jax.Array:
        """How many plans reached the planner's limit on iterations before they converged."""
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
