"""The two compiled functions of a run: one makes its first state, and one takes its steps."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.agents.base import Agent
from uccrl_jax.core import checks
from uccrl_jax.core.compiler.batching import one_by_one, opaque
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.sums import Sum
from uccrl_jax.engine import faults, learning, probes
from uccrl_jax.engine.diagnostics import Auditor, Diagnostics
from uccrl_jax.engine.gap_regret import GapMeter, GapTotal
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.recorder import Recorder, knows_gain
from uccrl_jax.engine.returns import ReturnTally, has_episodes
from uccrl_jax.engine.rollout import Progress, Rollout, stage
from uccrl_jax.engine.schedules import blocks, lanes
from uccrl_jax.engine.state import Result, State
from uccrl_jax.engine.window import Window
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.gain import rounding_error
from uccrl_jax.envs.gaps import Gaps

SCHEDULES = {
    "auto": (blocks.roll_out, lanes.roll_out),
    "blocks": (blocks.roll_out, blocks.roll_out),
    "lanes": (lanes.roll_out_on_cpu, lanes.roll_out),
}
"""The loop that each name stands for on a CPU, and elsewhere."""


def schedule_for(device: jax.Device) -> str:
    """The schedule that "auto" picks on a device."""
    return "blocks" if device.platform == "cpu" else "lanes"


def ready(env: Env, diagnostics: bool) -> Env:
    """The environment as a run takes it: solved once, and with no more code than the run calls."""
    return (env if diagnostics else env.without_masses()).solved()


@compiled("total_steps", "diagnostics", "gap_regret")
def start(
    agent: Agent, env: Env, key: jax.Array, total_steps: int, diagnostics: bool, gap_regret: bool
) -> State:
    """The state before the first step."""
    agent, env = opaque((agent, env))
    spec = one_by_one(lambda env: env.spec, env)
    learner = learning.begin(agent, spec, key, total_steps)
    env_state = env.reset(learner.reset_key)
    # A start written as 0 takes the type of what follows it.
    following, _ = jax.eval_shape(
        lambda: env.step(env.noise(learner.noise_key), env_state, spec.actions.blank(), learner.t)
    )
    with checks.returned(f"step must return a state like {checks.outline(env_state)}", following):
        chex.assert_trees_all_equal_structs(env_state, following)
        chex.assert_trees_all_equal_shapes(jax.tree.map(jnp.asarray, env_state), following)
    env_state = jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), env_state, following)
    blank = Diagnostics.blank(Learner.of(learner.agent, spec)) if diagnostics else None
    state = State(
        **vars(learner),
        env_type=type(env),
        env_state=env_state,
        totals=Sum.zeros((3,)),
        diagnostics=blank,
        gap_total=GapTotal.zero() if gap_regret else None,
        returns=ReturnTally.zero() if has_episodes(env, spec) else None,
    )
    obs = env.observe(env_state)
    with checks.returned(f"observe must return a state of shape [{spec.dim}]", obs):
        chex.assert_shape(obs, (spec.dim,))
    bad_setting = faults.bad_settings(env) | faults.bad_spec(spec)
    return state.fail(bad_setting | faults.bad_state(spec, obs))


@compiled("schedule", probe=lambda state, env, *_: probes.whole_run(state, env))
def advance(
    state: State,
    env: Env,
    record_steps: chex.Array,
    stop: Scalar,
    schedule: str,
    window: Window | None = None,
    gaps: Gaps | None = None,
) -> Result:
    """Run up to step `stop`, and record any of `record_steps` that are passed on the way."""
    rollout = set_up(state, env, record_steps, stop, window, gaps)
    progress = rollout.begin(state)
    on_cpu, elsewhere = (functools.partial(loop, rollout) for loop in SCHEDULES[schedule])
    if schedule == "blocks":
        return result_of(rollout, on_cpu(progress))
    return result_of(rollout, lax.platform_dependent(progress, cpu=on_cpu, default=elsewhere))


def set_up(
    state: State,
    env: Env,
    record_steps: chex.Array,
    stop: Scalar,
    window: Window | None,
    gaps: Gaps | None,
) -> Rollout:
    """Put together the rollout that takes `state` to step `stop`."""
    agent, spec, env = opaque((state.agent, state.spec, env))
    gain, error = one_by_one(
        lambda env: jax.tree.map(jnp.float32, (env.precise_gain, env.gain_error)), env
    )
    learner = Learner.of(agent, spec)
    least_gain = gain.scaled(spec.rewards) - error / (spec.rewards.high - spec.rewards.low)
    auditor = None if state.diagnostics is None else Auditor(learner, env, least_gain)
    error += jnp.where(knows_gain(env, gain), jnp.float32(rounding_error(spec.rewards)), 0)
    meter = GapMeter.of(gaps, env, spec)
    recorder = Recorder(env, spec, gain, error, jnp.asarray(record_steps), meter)
    logged = None if state.logged is None else state.logged.steps
    staged = stage(learner, env, state)
    return Rollout(learner, env, *staged, jnp.asarray(stop), recorder, auditor, logged, window)


def result_of(rollout: Rollout, progress: Progress) -> Result:
    recorder, kept = rollout.recorder, progress.kept
    if rollout.window is not None and kept is not None:
        kept = rollout.window.close(kept, progress.state.t)
    curves = recorder.close(progress.records, progress.state)
    reward, regret, pseudo_regret = curves.totals.T
    return Result(
        step=recorder.record_steps,
        reward=reward,
        regret=regret,
        pseudo_regret=pseudo_regret,
        regret_error=recorder.record_steps.astype(jnp.float32) * recorder.error,
        episodes=curves.episodes,
        diagnostics=curves.diagnostics,
        state=progress.state._replace(t=rollout.stop),
        window=kept,
        is_error_estimated=rollout.env.is_error_estimated,
        gap_regret=curves.gap_regret,
        **curves.returns._asdict() if curves.returns else {},
    )
