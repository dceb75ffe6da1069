"""Gymnasium environments, through a loop on the host."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.protocol import Agent
from uccrl_jax.core import checks
from uccrl_jax.engine import recording, stepwise
from uccrl_jax.engine.learning import Step
from uccrl_jax.engine.recording import Record
from uccrl_jax.engine.state import LearnerState, Result
from uccrl_jax.envs.spaces import interface


def run_gymnasium(
    agent: Agent, env: Any, seed: int, steps: int, *, record: Record = 200, **options: Any
) -> Result:
    """Like `run`, for what `gymnasium.make` returns. It cannot be jitted, vmapped or resumed.

    `options` are the keywords of `envs.from_gymnax`, of which `reward_range` is required.
    Termination and time limits are treated as they are there.
    """
    if not all(
        hasattr(getattr(env, name, None), "dtype") for name in ("observation_space", "action_space")
    ):
        raise TypeError(f"env must be a Gymnasium environment, got {env!r}")
    if hasattr(env, "num_envs"):
        raise TypeError("env is a vector environment: pass a single one")
    seed, steps = checks.integer("seed", seed, 0, 2**32 - 1), checks.integer("steps", steps)
    marks = recording.marks(record, 0, steps)
    sides = interface(env.observation_space, env.action_space, **options)
    state = stepwise.init(agent, sides.spec, jax.random.key(seed), steps)

    totals, episodes = np.full(len(marks), math.nan), np.full(len(marks), -1, np.int32)
    obs = sides.observe(env.reset(seed=seed)[0])
    action, state = stepwise.act_unchecked(state, obs)
    total, slot, index = 0.0, 0, int(action)
    for t in range(1, steps + 1 if state.ok else 0):
        chosen = sides.actions[index]
        raw, paid, terminated, truncated, _ = env.step(chosen if chosen.ndim else chosen.item())
        reward = np.float32(float(paid) + (sides.terminal_reward if terminated else 0))
        arrival = following = sides.observe(raw)
        if terminated or truncated:
            following = sides.observe(env.reset()[0])
            arrival = following if terminated else arrival
        begun = int(state.episodes) if t == marks[slot] else 0
        step = Step(obs, np.int32(index), reward, arrival)  # type: ignore[arg-type]
        choice, state = _learn_and_act(state, step, following, t < steps)
        index, obs, total = int(np.asarray(choice)), following, total + float(reward)
        if index < 0:
            break
        if t == marks[slot]:
            totals[slot], episodes[slot], slot = total, begun, slot + 1

    gain = math.nan if sides.optimal_gain is None else float(sides.optimal_gain)
    return Result(
        step=jnp.asarray(marks),
        reward=jnp.asarray(totals, jnp.float32),
        regret=jnp.asarray(marks * gain - totals, jnp.float32),
        pseudo_regret=jnp.full(len(marks), math.nan, jnp.float32),
        regret_error=jnp.zeros(len(marks), jnp.float32),
        episodes=jnp.asarray(episodes),
        diagnostics=None,
        state=state,
    )


@functools.partial(jax.jit, donate_argnames="state", static_argnames="goes_on")
def _learn_and_act(
    state: LearnerState, step: Step, obs: jax.Array, goes_on: bool
) -> tuple[jax.Array, LearnerState]:
    """One call a step, which updates the counts in place. A failed run's action is -1."""
    action, state = jnp.int32(0), stepwise.update_unchecked(state, step)
    if goes_on:
        action, state = stepwise.act_unchecked(state, obs)
    return jnp.where(state.ok, action, -1), state
