"""`run` and `resume`: one entry point for every learner."""

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.base import Agent
from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import reread_user_code
from uccrl_jax.core.random import typed_key
from uccrl_jax.core.status import Status, flag
from uccrl_jax.engine import learning, recording
from uccrl_jax.engine.advance import SCHEDULES, ready, schedule_for, start
from uccrl_jax.engine.debugging import advance_in_mode
from uccrl_jax.engine.recording import Record
from uccrl_jax.engine.replay import warm_start
from uccrl_jax.engine.state import LearnerState, Result, State
from uccrl_jax.engine.steps import Data, checked_data, with_logged
from uccrl_jax.engine.window import Wanted, Window
from uccrl_jax.envs.adapters.gymnax import advice_on
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.envs.gains.gap_methods import gaps_of
from uccrl_jax.envs.gaps import Gaps


def run(
    agent: Agent,
    env: Env,
    key: jax.Array,
    steps: int,
    *,
    total_steps: int | None = None,
    data: Data | None = None,
    record: Record = 200,
    window: Wanted = None,
    diagnostics: bool = False,
    gap_regret: bool = False,
    schedule: str = "auto",
) -> Result:
    """Run a learner in an environment, and record its rewards and its regret.

    This is a pure function, so it works under `jax.jit`, and under `jax.vmap` over keys or traced
    settings. A state, reward or action that is out of range stops the run and clears `result.ok`.

    Args:
        agent: a learner, such as `UCCRLKD()`.
        env: an environment, such as one from `envs`, `make_env` or `from_gymnax`.
        key: one random key, such as `jax.random.key(0)`.
        steps: how many steps to take, as a Python integer of up to 2^31 − 1. With a horizon, this
            and the steps in `record` and `window` must be multiples of it.
        total_steps: the whole length T of a run that you will `resume`; by default `steps`. The
            learner chooses its defaults, such as its cells, for T plus the steps in `data`.
        data: logged steps to learn from first, as `(obs, actions, rewards, next_obs)`, to which
            `terminated` and then `truncated` may be added. A run's `window` has this form. Each is
            a list, an array or a pandas column, in the environment's units. States with one axis
            may have the shape `[N]`, and finite actions are indices. With a horizon the log must
            be whole episodes. Logged steps count for neither the steps nor the regret of the run.
        record: how many steps to record, spaced to suit both linear and logarithmic axes; or the
            steps themselves, in ascending order. The last step is always recorded.
        window: which steps to keep in `result.window`. A number N keeps the last N, or all if
            there are fewer; if the run fails, the last row is then the step that failed. A pair
            `(start, stop)` keeps those whose t is in `range(start, stop)`, where the first step
            has t = 0, and must lie within the run. A window changes no other result.
        diagnostics: whether to record what each plan found, in `result.diagnostics`. The learner
            must plan on cells in a continuing problem, or define `confidence_set`.
        gap_regret: whether to add up the gaps max Q*(s, ·) − Q*(s, a) of the actions played, in
            `result.gap_regret`. That measures regret without the noise of rewards and moves.
        schedule: the order in which a batch of seeds takes its steps. `"blocks"` runs one seed at
            a time, and `"lanes"` all side by side. `"auto"` is `"blocks"` on a CPU and `"lanes"` on
            an accelerator.

    Returns:
        The sums at each recorded step, and the state from which `resume` continues.
    """
    steps = checks.integer("steps", steps)
    total = steps if total_steps is None else checks.integer("total_steps", total_steps, steps)
    checks.choice("schedule", schedule, SCHEDULES)
    check_pair(agent, env)
    spec = spec_outline(env)
    record_steps = recording.record_steps(record, 0, steps, spec.horizon)
    kept = Window.of(window, spec, steps, 0)
    log = None if data is None else checked_data(data, spec)
    key, diagnostics = typed_key(key), checks.flag("diagnostics", diagnostics)
    gap_regret = checks.flag("gap_regret", gap_regret)
    reread_user_code()
    gaps, env = gaps_of(env) if gap_regret else None, ready(env, diagnostics)
    state = start(agent, env, key, with_logged(total, log), diagnostics, gap_regret)
    if log is not None:
        state = warm_start(state, log)
    return _advanced(state, env, record, record_steps, schedule, kept, gaps)


def resume(
    state: LearnerState,
    env: Env,
    steps: int,
    *,
    record: Record = 200,
    window: Wanted = None,
    schedule: str = "auto",
) -> Result:
    """Continue a run for some more steps.

    Steps and sums count from the very start of the run, and so do the steps that `record` and
    `window` name. Diagnostics and gap regret continue if the run began with them.

    Under `jit` or `vmap` the end is not known in advance. It is then appended to the steps listed
    in `record` even if it is among them, and steps outside the run get NaN.

    Args:
        state: `result.state`, or what `load_state` returns.
        env: an environment of the same class, bounds, actions and horizon as before. Its
            parameters may change, but the learner keeps the span and smoothness that it was told.
        steps: how many more to take. A run may have up to 2^31 − 1 in all.
        record: as in `run`.
        window: as in `run`. A number counts back from the end of this call.
        schedule: as in `run`.

    Returns:
        The sums at the steps that this call recorded, and the new state.
    """
    learning.check_state(state)
    if not isinstance(state, State):
        raise TypeError(
            "state has no environment in it: go on with `act` and `update` instead, or if it was "
            "loaded, give load_state the env"
        )
    check_pair(state.agent, env)
    _check_same_problem(state, env)
    _check_same_precision(state, env)
    steps = checks.integer("steps", steps)
    checks.choice("schedule", schedule, SCHEDULES)
    horizon = state.spec.horizon
    recording.check_whole_episodes("steps", steps, horizon)
    reread_user_code()
    gaps = None if state.gap_total is None else gaps_of(env)
    env = ready(env, state.diagnostics is not None)
    if not checks.is_traced(state.t, state.logged):
        now, known = int(state.t), int(state.t) + int(state.logged.steps if state.logged else 0)
        checks.integer(f"steps, with the {known:,} already taken,", known + steps)
        end, kept = now + steps, Window.of(window, state.spec, steps, now)
        wanted = recording.record_steps(record, now, end, horizon)
        return _advanced(state, env, record, wanted, schedule, kept, gaps)

    state = state.fail(flag(Status.TOO_LONG, state.clock > checks.MAX_STEPS - steps))
    stop = state.t + jnp.minimum(steps, checks.MAX_STEPS - state.clock)
    if recording.is_count(record):
        record_steps = state.t + jnp.minimum(
            recording.record_steps(record, 0, steps, horizon), stop - state.t
        )
    else:
        recording.check_whole_episodes("record", recording.listed(record), horizon)
        record_steps = jnp.append(recording.listed(record), stop)
    kept = Window.of(window, state.spec, steps, None)
    return advance_in_mode(state, env, record_steps, stop, schedule, kept, gaps)


def _advanced(
    state: State,
    env: Env,
    record: Record,
    wanted: np.ndarray,
    schedule: str,
    window: Window | None,
    gaps: Gaps | None,
) -> Result:
    """Run up to the last of the `wanted` steps, with as little compilation as possible."""
    stop = np.int32(wanted[-1])
    if checks.is_traced(state, env) or not isinstance(state.t, jax.Array):
        return advance_in_mode(state, env, wanted, stop, schedule, window, gaps)
    if schedule == "auto":  # outside `jit` the device is known
        schedule = schedule_for(next(iter(state.t.devices())))
    room = recording.room(record, len(wanted))
    padded = recording.padded(wanted, room)
    result = advance_in_mode(state, env, padded, stop, schedule, window, gaps)
    return _last_records(result, len(wanted)) if room > len(wanted) else result


def _last_records(result: Result, count: int) -> Result:
    def cut(x: jax.Array) -> jax.Array:
        if checks.is_traced(x):
            return x[-count:]
        # On the host, since JAX would compile each new slice.
        return jax.device_put(np.asarray(x)[-count:], x.sharding if x.committed else None)

    curves = jax.tree.map(cut, result._replace(state=None, window=None))
    return curves._replace(state=result.state, window=result.window)


def check_pair(agent: Agent, env: Env) -> None:
    checks.instance("agent", agent, Agent, "UCCRLKD()")
    checks.instance("env", env, Env, "envs.CosineTilt() or make_env(...)")
    check_learnable(agent, advice_on(env))


def check_learnable(agent: Agent, advice: str | None) -> None:
    """Refuse a learner that ignores endings, on a task whose adapter has `advice` for one."""
    if advice and isinstance(agent, Agent) and not (agent.understands_endings or agent.is_episodic):
        raise ValueError(f"{type(agent).__name__} takes no account of endings, and {advice}")


def _check_same_problem(state: State, env: Env) -> None:
    """Parameters may change, but not the kind of environment, its bounds or its actions."""
    if type(env) is not state.env_type:
        raise ValueError(
            f"env is {env.describe()}, but this run began in another kind, or before that class "
            "was defined again"
        )
    spec = spec_outline(env)
    if any(
        getattr(spec, x) != getattr(state.spec, x)
        for x in ("states", "rewards", "actions", "discrete", "horizon")
    ):
        raise ValueError("env has other bounds, actions or horizon than the one this run began in")


def _check_same_precision(state: State, env: Env) -> None:
    """A user's learner or environment may have other types once `jax_enable_x64` has changed."""
    if not jax.enable_x64.value:
        arrays = jax.tree.leaves((state.memory, state.stats, state.env_state))
        if any(str(getattr(x, "dtype", "")) in ("float64", "int64", "uint64") for x in arrays):
            raise ValueError("state holds 64-bit arrays: turn jax_enable_x64 on again to resume it")
        return
    action = state.spec.actions.blank()
    with modes.without_debugging():
        following, _ = jax.eval_shape(
            lambda: env.step(env.noise(state.noise_key), state.env_state, action, state.t)
        )
    if (now := checks.outline(following)) != (was := checks.outline(state.env_state)):
        raise ValueError(
            f"env's states are {now}, but this run's were {was}: make env and resume with "
            "jax_enable_x64 as it was when the run began"
        )
