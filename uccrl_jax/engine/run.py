"""`run` and `resume`: one entry point for every learner."""

import functools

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
from uccrl_jax.engine import blocks, lanes, recording
from uccrl_jax.engine.play import Play, Progress
from uccrl_jax.engine.recording import Record
from uccrl_jax.engine.state import Curves, Result, State, Streams
from uccrl_jax.envs.protocol import Env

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
        schedule: "auto" takes "blocks" on a CPU and "lanes" on an accelerator.
    """
    steps = checks.integer("steps", steps)
    total = steps if total_steps is None else checks.integer("total_steps", total_steps, steps)
    marks = recording.marks(record, 0, steps)
    checks.choice("schedule", schedule, SCHEDULES)
    check_pair(agent, env)
    return advance(start(agent, env, _typed(key), total), env, marks, np.int32(steps), schedule)


def resume(
    state: State, env: Env, steps: int, *, record: Record = 200, schedule: str = "auto"
) -> Result:
    """Take `steps` more from `result.state`. Steps and sums count from the very start.

    Steps listed in `record` count from the very start too. Under `jit` or `vmap` the end is not
    known in advance, so it is appended even if it is listed.
    """
    checks.instance("state", state, State, "result.state")
    check_pair(state.agent, env)
    steps = checks.integer("steps", steps)
    checks.choice("schedule", schedule, SCHEDULES)
    if jnp.ndim(state.t):
        raise ValueError(f"state holds a batch of shape {state.t.shape}: use jax.vmap to resume it")
    if not checks.is_traced(state.t):
        now = int(state.t)
        end = checks.integer(f"steps, with the {now:,} already taken,", now + steps)
        return advance(state, env, recording.marks(record, now, end), np.int32(end), schedule)

    state = state.fail(flag(Status.TOO_LONG, state.t > checks.MAX_STEPS - steps))
    stop = state.t + jnp.minimum(steps, checks.MAX_STEPS - state.t)
    if recording.is_count(record):
        marks = state.t + jnp.minimum(recording.spaced(record, steps), stop - state.t)
    else:
        marks = jnp.append(recording.listed(record), stop)
    return advance(state, env, marks, stop, schedule)


def check_pair(agent: Agent, env: Env) -> None:
    checks.instance("agent", agent, Agent, "UCCRLKD()")
    checks.instance("env", env, Env, "envs.CosineTilt() or make_env(...)")


@functools.partial(jax.jit, static_argnames="total_steps")
def start(agent: Agent, env: Env, key: jax.Array, total_steps: int) -> State:
    """The state before the first step."""
    agent, env = opaque((agent, env))
    spec = one_by_one(lambda env: env.spec, env)
    resolved = agent.resolve(spec, total_steps)
    words = jax.random.bits(key, (5, 2), jnp.uint32)
    reset_key, init_key = (jax.random.wrap_key_data(w, impl="threefry2x32") for w in words[3:])
    env_state = env.reset(reset_key)
    live, stats = resolved.learner(spec).init(init_key)
    zero = jnp.int32(0)
    state = State(
        agent=resolved,
        spec=spec,
        streams=Streams(*words[:3]),
        t=zero,
        env_state=env_state,
        live=live,
        stats=stats,
        totals=Sum.zeros((3,)),
        episodes=zero,
        unconverged=zero,
        status=zero,
        failed_at=jnp.int32(-1),
    )
    is_nan = [jnp.isnan(leaf).any() for leaf in jax.tree.leaves((agent, env))]
    outside = ~spec.states.contains(env.observe(env_state))
    return state.fail(
        flag(Status.BAD_SETTING, jnp.array(is_nan, bool).any()) | flag(Status.BAD_STATE, outside)
    )


@functools.partial(jax.jit, static_argnames="schedule")
def advance(state: State, env: Env, marks: jax.Array, stop: Scalar, schedule: str) -> Result:
    """Play on to step `stop`, and record those of `marks` that are passed on the way."""
    _check_same_problem(state, env)
    agent, spec, env = opaque((state.agent, state.spec, env))
    gain = one_by_one(lambda env: jnp.asarray(env.optimal_gain, jnp.float32), env)
    play = Play(agent.learner(spec), env, spec, gain, marks, stop)
    passed = (marks <= state.t).sum(dtype=jnp.int32)
    progress = Progress(state, Curves.blank(len(marks)), passed)

    on_cpu, elsewhere = (functools.partial(loop, play) for loop in SCHEDULES[schedule])
    if schedule == "blocks":
        progress = on_cpu(progress)
    else:
        progress = lax.platform_dependent(progress, cpu=on_cpu, default=elsewhere)

    # The last two marks are the same if a traced `resume` lists its end.
    first = jnp.where(marks[-1] == marks[max(len(marks) - 2, 0)], max(len(marks) - 2, 0), -1)
    totals, episodes = (curve.at[-1].set(curve[first]) for curve in progress.curves)
    reward, regret, pseudo_regret = totals.T
    return Result(marks, reward, regret, pseudo_regret, episodes, progress.state._replace(t=stop))


def _check_same_problem(state: State, env: Env) -> None:
    def outline(spec: object) -> object:
        return jax.tree.structure(spec)

    if outline(jax.eval_shape(lambda env: env.spec, env)) != outline(state.spec):
        raise ValueError(
            "env has other bounds, actions or smoothness than the one this run began in"
        )


def _typed(key: jax.Array) -> jax.Array:
    """One typed key, from either of JAX's two kinds."""
    dtype = getattr(key, "dtype", None)
    if dtype == jnp.uint32 and key.shape[-1:] == (2,):
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
    elif dtype is None or not jnp.issubdtype(dtype, jax.dtypes.prng_key):
        raise TypeError(f"key must be a JAX key such as jax.random.key(0), got {key!r}")
    if key.shape:
        raise ValueError(f"key must be one key, got shape {key.shape}: use jax.vmap for several")
    return key
