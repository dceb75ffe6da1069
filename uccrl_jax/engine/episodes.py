"""Evaluating a policy by the returns of whole episodes."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from uccrl_jax.core import checks, sums
from uccrl_jax.core.compiler.batching import one_by_one
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.core.pytree import Scalar, select
from uccrl_jax.core.random import key_at, typed_key
from uccrl_jax.core.status import Status, flag
from uccrl_jax.engine import faults, probes
from uccrl_jax.engine.advance import ready, start
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.policies import as_agent, check_played
from uccrl_jax.engine.recording import MAX_RECORD
from uccrl_jax.engine.returns import ends_here, has_episodes, own_reward, reward_unit
from uccrl_jax.engine.rollout import move
from uccrl_jax.engine.state import State
from uccrl_jax.envs.base import Env, spec_outline


def episode_returns(
    policy: Callable[..., ArrayLike],
    env: Env,
    key: chex.PRNGKey,
    episodes: int,
    *,
    max_steps: int = 100_000,
) -> jax.Array:
    """Play a policy for a number of whole episodes, and give the return of each.

    The number of episodes is fixed, and not that of steps, so short episodes are not favoured. They
    are the first episodes of the run that `evaluate` makes with the same key. No step is taken
    after the last of them, and on a CPU that holds for each member of a `vmap` too.

    A bad action, state or reward raises a `ValueError`. Under `jit` or `vmap` it gives NaN instead,
    for that episode and the later ones.

    Args:
        policy: what `policy(state)` returns, or any function that `evaluate` takes.
        env: a task that ends, or a problem with a horizon. Any other is rejected.
        key: one random key.
        episodes: how many to play, up to 2^24.
        max_steps: an episode that has not ended after so many steps is an error too. With a
            horizon there is no such limit.

    Returns:
        An array `[episodes]` of undiscounted sums of rewards, without any `terminal_reward`.
    """
    agent, spec = as_agent(policy, env), spec_outline(env)
    if not has_episodes(env, spec):
        raise ValueError(
            f"{env.describe()} never ends, so it has no returns: use evaluate for its average "
            "reward, or give it a time_limit or a horizon"
        )
    episodes = checks.integer("episodes", episodes, high=MAX_RECORD)
    max_steps, key = checks.integer("max_steps", max_steps), typed_key(key)
    reread_user_code()
    env = ready(env, diagnostics=False)
    first = start(agent, env, key, 1, False, False)
    played = _play(first, env, np.int32(spec.horizon or max_steps), episodes)
    check_played(played.status, played.t)
    if not checks.is_traced(played) and (finished := int(played.finished)) < episodes:
        raise ValueError(
            f"episode {finished + 1:,} has not ended after {max_steps:,} steps: give the task a "
            "time_limit, or raise max_steps"
        )
    return played.returns


class _Played(NamedTuple):
    t: jax.Array  # [] int32
    env_state: chex.ArrayTree | None
    status: jax.Array  # [] int32
    length: jax.Array  # [] int32, the steps of the episode under way
    total: sums.Sum  # its rewards
    finished: jax.Array  # [] int32
    returns: jax.Array  # [episodes], NaN until each has finished


@compiled("episodes", probe=lambda first, env, *_: probes.whole_run(first, env))
def _play(first: State, env: Env, max_steps: Scalar, episodes: int) -> _Played:
    spec, streams, unit = first.spec, first.streams, reward_unit(first.spec)
    learner, nothing = Learner.of(first.agent, spec), sums.Sum.zeros(())

    def goes_on(now: _Played) -> jax.Array:
        return (now.status == 0) & (now.finished < episodes) & (now.length < max_steps)

    def step(now: _Played) -> _Played:
        seen, t = learner.perceive(None, env.observe(now.env_state)), now.t
        action = learner.act(None, seen, t, key_at(streams.act, t))
        noise = env.noise(key_at(streams.noise, t))
        taken, _, env_state = move(env, noise, now.env_state, seen, action, t)
        if spec.horizon is not None:
            restart = env.reset(key_at(streams.start, t + 1))
            env_state = select((t + 1) % spec.horizon == 0, restart, env_state)
        reward = own_reward(env, taken) / unit
        status = faults.bad_step(spec, taken) | flag(Status.BAD_REWARD, jnp.abs(reward) > 1)
        status |= flag(Status.TOO_LONG, t + 1 == checks.MAX_STEPS)
        total, is_end = now.total.add(*sums.digits(reward)), ends_here(spec, taken) & (status == 0)
        return _Played(
            t=t + 1,
            env_state=env_state,
            status=status,
            length=jnp.where(is_end, 0, now.length + 1),
            total=select(is_end, nothing, total),
            finished=now.finished + is_end.astype(jnp.int32),
            returns=now.returns.at[now.finished].set(
                jnp.where(is_end, total.value() * unit, math.nan)
            ),
        )

    zero, unplayed = jnp.int32(0), jnp.full(episodes, math.nan, jnp.float32)
    played = _Played(zero, first.env_state, first.status, zero, nothing, zero, unplayed)
    loop = functools.partial(lax.while_loop, goes_on, step)
    # Side by side, every member of a batch would take as many steps as the slowest.
    return lax.platform_dependent(played, cpu=functools.partial(one_by_one, loop), default=loop)
