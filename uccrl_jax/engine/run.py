"""`run` and `resume`: one entry point for every learner."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.agents.protocol import Agent
from uccrl_jax.core import checks
from uccrl_jax.core.batching import one_by_one, opaque
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.status import Status, flag
from uccrl_jax.core.sums import Sum
from uccrl_jax.engine import blocks, lanes, learning, recording
from uccrl_jax.engine.diagnostics import Auditor, Diagnostics
from uccrl_jax.engine.ledger import Ledger
from uccrl_jax.engine.play import Play, Progress, stage
from uccrl_jax.engine.recording import Record
from uccrl_jax.engine.state import LearnerState, Result, State
from uccrl_jax.envs.protocol import Env, spec_outline

SCHEDULES = {
    "auto": (blocks.play_out, lanes.play_out),
    "blocks": (blocks.play_out, blocks.play_out),
    "lanes": (lanes.play_out_on_cpu, lanes.play_out),
}
"""What each name runs on a CPU, and elsewhere."""


def run(
    agent: Agent,
    env: Env,
    key: jax.Array,
    steps: int,
    *,
    total_steps: int | None = None,
    record: Record = 200,
    diagnostics: bool = False,
    schedule: str = "auto",
) -> Result:
    """Let a learner play an environment. The function is pure: `jit` and `vmap` it freely.

    Args:
        agent: settings such as `UCCRLKD()`.
        env: an environment from `envs` or `make_env`.
        key: one key, such as `jax.random.key(0)`.
        steps: how many to take, up to 2^31 − 1.
        total_steps: the horizon T from which defaults are chosen, if you will `resume`.
        record: how many steps to record, spaced for linear and log axes alike, or the steps
            themselves. The last step is always recorded.
        diagnostics: also record what each plan found, in `result.diagnostics`.
        schedule: "auto" takes "blocks" on a CPU and "lanes" on an accelerator.
    """
    steps = checks.integer("steps", steps)
    total = steps if total_steps is None else checks.integer("total_steps", total_steps, steps)
    checks.choice("schedule", schedule, SCHEDULES)
    check_pair(agent, env)
    marks = recording.marks(record, 0, steps, spec_outline(env).horizon)
    state = start(
        agent, env, learning.typed_key(key), total, checks.flag("diagnostics", diagnostics)
    )
    return advance(state, env, marks, np.int32(steps), _settled(schedule, state))


def resume(
    state: LearnerState, env: Env, steps: int, *, record: Record = 200, schedule: str = "auto"
) -> Result:
    """Take `steps` more from `result.state`. Steps and sums count from the very start.

    Steps listed in `record` count from the very start too. Under `jit` or `vmap` the end is not
    known in advance, so it is appended even if it is listed, and steps outside the run get NaN.
    """
    learning.check_state(state)
    if not isinstance(state, State):
        raise TypeError("state has no environment in it: go on with `act` and `update` instead")
    check_pair(state.agent, env)
    steps = checks.integer("steps", steps)
    checks.choice("schedule", schedule, SCHEDULES)
    horizon = state.spec.horizon
    recording.check_whole_episodes("steps", steps, horizon)
    if not checks.is_traced(state.t):
        now = int(state.t)
        end = checks.integer(f"steps, with the {now:,} already taken,", now + steps)
        marks: Any = recording.marks(record, now, end, horizon)
        return advance(state, env, marks, np.int32(end), _settled(schedule, state))

    state = state.fail(flag(Status.TOO_LONG, state.t > checks.MAX_STEPS - steps))
    stop = state.t + jnp.minimum(steps, checks.MAX_STEPS - state.t)
    if recording.is_count(record):
        marks = state.t + jnp.minimum(recording.marks(record, 0, steps, horizon), stop - state.t)
    else:
        recording.check_whole_episodes("record", recording.listed(record), horizon)
        marks = jnp.append(recording.listed(record), stop)
    return advance(state, env, marks, stop, schedule)


def schedule_for(device: jax.Device) -> str:
    """What "auto" runs there."""
    return "blocks" if device.platform == "cpu" else "lanes"


def _settled(schedule: str, state: State) -> str:
    """Outside `jit` the device is known, which on a CPU saves tracing the other schedule."""
    if schedule != "auto" or checks.is_traced(state) or not isinstance(state.t, jax.Array):
        return schedule
    return schedule_for(next(iter(state.t.devices())))


def check_pair(agent: Agent, env: Env) -> None:
    checks.instance("agent", agent, Agent, "UCCRLKD()")
    checks.instance("env", env, Env, "envs.CosineTilt() or make_env(...)")


@functools.partial(jax.jit, static_argnames=("total_steps", "diagnostics"))
def start(
    agent: Agent, env: Env, key: jax.Array, total_steps: int, diagnostics: bool = False
) -> State:
    """The state before the first step."""
    agent, env = opaque((agent, env))
    spec = one_by_one(lambda env: env.spec, env)
    learner = learning.begin(agent, spec, key, total_steps)
    env_state = env.reset(learner.reset_key)
    # A start written as 0 takes the type of what follows it.
    following, _ = jax.eval_shape(
        lambda: env.step(env.noise(learner.noise_key), env_state, jnp.int32(0), learner.t)
    )
    env_state = jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), env_state, following)
    blank = Diagnostics.blank(learner.agent.learner(spec)) if diagnostics else None
    state = State(
        **vars(learner),
        env_type=type(env),
        env_state=env_state,
        totals=Sum.zeros((3,)),
        diagnostics=blank,
    )
    return state.fail(learning.bad_settings(env) | learning.bad_state(spec, env.observe(env_state)))


@functools.partial(jax.jit, static_argnames="schedule")
def advance(state: State, env: Env, marks: jax.Array, stop: Scalar, schedule: str) -> Result:
    """Play on to step `stop`, and record those of `marks` that are passed on the way."""
    _check_same_problem(state, env)
    agent, spec, env = opaque((state.agent, state.spec, env))
    gain, error = one_by_one(lambda env: jnp.float32([env.optimal_gain, env.gain_error]), env)
    learner: Any = agent.learner(spec)
    auditor = None if state.diagnostics is None else Auditor(learner, env, gain - error)
    ledger = Ledger(env, spec.rewards, gain, marks)
    play = Play(learner, env, stage(env, state), spec, stop, ledger, auditor)
    progress = Progress(state, ledger.first_page(state))

    on_cpu, elsewhere = (functools.partial(loop, play) for loop in SCHEDULES[schedule])
    if schedule == "blocks":
        progress = on_cpu(progress)
    else:
        progress = lax.platform_dependent(progress, cpu=on_cpu, default=elsewhere)

    curves = ledger.close(progress.page, progress.state)
    reward, regret, pseudo_regret = curves.totals.T
    return Result(
        step=marks,
        reward=reward,
        regret=regret,
        pseudo_regret=pseudo_regret,
        regret_error=marks.astype(jnp.float32) * error,
        episodes=curves.episodes,
        diagnostics=curves.diagnostics,
        state=progress.state._replace(t=stop),
    )


def _check_same_problem(state: State, env: Env) -> None:
    """Parameters may change, but not the kind of environment, its bounds or its actions."""
    if type(env) is not state.env_type:
        raise ValueError(f"env is {env.describe()}, but this run began in another kind")
    spec = spec_outline(env)
    if any(
        getattr(spec, x) != getattr(state.spec, x)
        for x in ("states", "rewards", "num_actions", "horizon")
    ):
        raise ValueError("env has other bounds, actions or horizon than the one this run began in")
