"""Gymnasium environments, through a loop on the host."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.base import Agent
from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.engine import recording, stepwise
from uccrl_jax.engine.recording import Record
from uccrl_jax.engine.replay import warm_start
from uccrl_jax.engine.returns import HostTally
from uccrl_jax.engine.run import check_learnable
from uccrl_jax.engine.state import Result
from uccrl_jax.engine.steps import Data, checked_data, with_logged
from uccrl_jax.envs.adapters.gymnasium import Host
from uccrl_jax.envs.adapters.interface import interface
from uccrl_jax.envs.box import Bound
from uccrl_jax.envs.gain import rounding_error


def run_gymnasium(
    agent: Agent,
    env: Any,
    seed: int,
    steps: int,
    *,
    reward_range: tuple[float, float] | None = None,
    terminal_reward: float | None = None,
    low: Bound | None = None,
    high: Bound | None = None,
    actions: Sequence[object] | str | None = None,
    action_low: Bound | None = None,
    action_high: Bound | None = None,
    observe: Callable[[Any], object] | None = None,
    time_limit: int | None = None,
    optimal_gain: float | None = None,
    span: float | None = None,
    data: Data | None = None,
    record: Record = 200,
) -> Result:
    """Run a learner in a Gymnasium environment, through a loop in Python.

    It needs the extra `gymnasium`. The run cannot be jitted, vmapped, swept or resumed, and has no
    diagnostics, pseudo-regret or gap regret. Spaces, terminations, time limits and the five classic
    tasks are treated as in `from_gymnax`.

    Args:
        agent: a learner, such as `LocalUCRL()`.
        env: what `gymnasium.make` returns, or the name of a task. A vector environment is rejected.
        seed: an integer from 0 to 2^32 − 1, which seeds the environment and the learner.
        steps: how many steps to take, over as many episodes as fit.
        reward_range: as in `from_gymnax`.
        terminal_reward: as in `from_gymnax`.
        low: as in `from_gymnax`.
        high: as in `from_gymnax`.
        actions: as in `from_gymnax`.
        action_low: as in `from_gymnax`.
        action_high: as in `from_gymnax`.
        observe: as in `from_gymnax`, but it may be any Python function.
        time_limit: the most steps of an episode. It replaces the limit of a task given by name, but
            can only shorten that of an environment that you have made.
        optimal_gain: as in `from_gymnax`.
        span: as in `from_gymnax`.
        data: as in `run`.
        record: as in `run`.

    Returns:
        The sums and returns at each recorded step. Its `state` holds only the learner, which is
            enough for `policy`, `learned`, `act` and `update`.
    """
    is_named, env = isinstance(env, str), Host(env, observe, time_limit)
    seed, steps = checks.integer("seed", seed, 0, checks.MAX_SEED), checks.integer("steps", steps)
    record_steps = recording.record_steps(record, 0, steps)
    adapter = interface(
        *env.spaces,
        task=env.task,
        is_named=is_named,
        mapped=env.mapped(seed),
        time_limit=env.time_limit,
        reward_range=reward_range,
        terminal_reward=terminal_reward,
        low=low,
        high=high,
        actions=actions,
        action_low=action_low,
        action_high=action_high,
        optimal_gain=optimal_gain,
        span=span,
    )
    check_learnable(agent, adapter.advice)
    log = None if data is None else checked_data(data, adapter.spec)
    state = stepwise.init(agent, adapter.spec, jax.random.key(seed), with_logged(steps, log))
    if log is not None:
        state = warm_start(state, log)

    totals, episodes = (
        np.full(len(record_steps), math.nan),
        np.full(len(record_steps), -1, np.int32),
    )
    obs = adapter.observe(env.reset(seed=seed)[0])
    first, state = stepwise.act_unchecked(state, obs, True)
    total, slot, action, begun = 0.0, 0, np.asarray(first), int(state.episodes)
    leaves = jax.tree.leaves(state)
    outline = jax.tree.structure(state)
    learn_and_act, returns = None, HostTally(record_steps)
    for t in range(1, steps + 1 if state.ok else 0):
        chosen = jax.tree.map(_copied, adapter.foreign(action))
        raw, own_reward, terminated, truncated, _ = env.step(chosen)
        own_reward = np.asarray(own_reward, np.float64)
        final = adapter.observe(raw)
        following = adapter.observe(env.reset()[0]) if terminated or truncated else final
        reward, arrival = adapter.outcome(own_reward, terminated, final, following)
        numbers = np.array([reward, t < steps, terminated, truncated])
        message = np.concatenate(
            [obs, arrival, following, action.ravel(), numbers], dtype=np.float32
        )
        learn_and_act = learn_and_act or _learn_and_act.jitted(outline, leaves, message)
        with modes.without_debugging():
            leaves, reply = learn_and_act(outline, leaves, message)
        reply, obs, total = np.asarray(reply), following, total + reward
        action, begins = reply[:-1].view(action.dtype).reshape(action.shape), reply[-1]
        if begins < 0:
            break
        returns.add(t, own_reward.item(), terminated or truncated)
        if t == record_steps[slot]:
            totals[slot], episodes[slot], slot = total, begun, slot + 1
        begun = begins

    known = adapter.optimal_gain
    gain = math.nan if known is None else float(known.total)
    error = 0.0 if known is None else rounding_error(adapter.spec.rewards)
    curves = totals, record_steps * gain - totals, record_steps * math.nan, record_steps * error
    reward, regret, pseudo_regret, regret_error = jax.device_put([*np.array(curves, np.float32)])
    return Result(
        step=jnp.asarray(record_steps),
        reward=reward,
        regret=regret,
        pseudo_regret=pseudo_regret,
        regret_error=regret_error,
        episodes=jnp.asarray(episodes),
        diagnostics=None,
        state=jax.tree.unflatten(outline, leaves),
        **returns.curves()._asdict(),
    )


def _copied(action: np.ndarray) -> object:
    """A copy, since some environments clip their action in place."""
    return action.copy() if action.ndim else action.item()


@compiled("outline", donate_argnums=1)
def _learn_and_act(
    outline: jax.tree_util.PyTreeDef, leaves: list[jax.Array], message: jax.Array
) -> tuple[list[jax.Array], jax.Array]:
    """Returns the state's leaves, and the next action's bits with the episode (-1 on failure).

    The cost of a call is in its arguments, so there is one array each way, and no tree to rebuild.
    """
    state = outline.unflatten(leaves)
    dim, blank = state.spec.dim, state.spec.actions.blank()
    obs, arrival, following = jnp.split(message[: 3 * dim], 3)
    action, reward = message[3 * dim : -4].reshape(blank.shape), message[-4]
    goes_on, terminated, truncated = message[-3:] > 0
    state = stepwise.update_unchecked(state, obs, action, reward, arrival, terminated, truncated)
    action, state = stepwise.act_unchecked(state, following, goes_on)
    bits = jax.lax.bitcast_convert_type(action, jnp.int32).ravel()
    return jax.tree.leaves(state), jnp.append(bits, jnp.where(state.ok, state.episodes, -1))
