"""`check_env`: find an environment's faults before a long run does."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.traced import trace
from uccrl_jax.core.pytree import select
from uccrl_jax.core.random import fixed_key
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.box import Box
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.planning import tables

_RUNS = 32
_DEVIATIONS = 6.0
"""A right model fails a comparison with its own samples less than once in 10^6."""


class _Samples(NamedTuple):
    """Each with axes [runs, steps] first."""

    obs: Any
    action: Any
    reward: Any
    arrival: Any
    mean: Any
    masses: Any


@modes.without_debugging()
def check_env(env: Env, steps: int = 1000) -> None:
    """Raise an error that names the first fault found.

    It checks that the functions trace the same way each time, with steady shapes and types. Then
    it plays 32 runs, half at random and half with one action held, and checks that states and
    rewards stay in range, and that `mean_reward` and `masses` agree with what `step` does.
    """
    checks.instance("env", env, Env, "make_env(...)")
    env = env.solved()
    steps, spec = checks.integer("steps", steps, high=10**5), env.spec
    _check_types(env, spec)
    grid = spec.grid(max(2, int(16 ** (1 / spec.dim))))
    seen = jax.tree.map(np.asarray, jax.jit(lambda env: _play(env, spec, grid, steps))(env))

    _check_range("the state from reset", seen.obs[:, :: spec.horizon or steps], spec.states, None)
    _check_range("the next state", seen.arrival, spec.states, seen)
    _check_range("the reward", seen.reward, spec.rewards, seen)
    if seen.mean is not None:
        _check_range("mean_reward", seen.mean, spec.rewards, seen)
    source = np.asarray(jax.vmap(jax.vmap(lambda x: grid.cell(spec.states.rescale(x))))(seen.obs))
    pair = (source * spec.num_actions + seen.action).ravel()
    if seen.mean is not None:
        errors = (seen.reward - seen.mean).reshape(-1, 1) / (spec.rewards.high - spec.rewards.low)
        _check_mean("mean_reward", errors, pair, seen)
    if seen.masses is not None:
        if not (valid := tables.is_distribution(seen.masses, slack=1e-6)).all():
            index = tuple(np.argwhere(~valid)[0])
            raise ValueError(
                f"masses must be non-negative and sum to 1, but sum to "
                f"{seen.masses[index].sum():g} {_place(seen, index)}"
            )
        landed = jax.vmap(jax.vmap(lambda x: grid.cell(spec.states.rescale(x))))(seen.arrival)
        errors = (np.asarray(landed)[..., None] == np.arange(grid.size)) - seen.masses
        _check_mean("masses", errors.reshape(-1, grid.size), pair, seen)


def _check_types(env: Env, spec: Spec) -> None:
    def outline(tree: Any) -> Any:
        return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree)

    key, zero = fixed_key(), jnp.int32(0)
    state = trace("reset", env.reset, key).shapes
    noise = trace("noise", env.noise, key).shapes
    following, reward = trace("step", env.step, noise, state, zero, zero).shapes
    if outline(following) != outline(state):
        raise ValueError(
            f"step returns a state of {outline(following)}, but reset of {outline(state)}"
        )
    mean = trace("mean_reward", env.mean_reward, state, zero, zero).shapes
    returned = {
        "observe": (trace("observe", env.observe, state).shapes, f"float32[{spec.dim}]"),
        "step's reward": (reward, "float32[]"),
        "mean_reward": (reward if mean is None else mean, "float32[]"),
    }
    for name, (value, wanted) in returned.items():
        if outline(value) != wanted:
            raise ValueError(f"{name} must be {wanted}, but is {outline(value)}")


def _play(env: Env, spec: Spec, grid: Grid, steps: int) -> _Samples:
    def one_run(index: jax.Array) -> _Samples:
        start, rest = jax.random.split(fixed_key(index))

        def step(state: Any, t: jax.Array) -> tuple[Any, _Samples]:
            choose, draw = jax.random.split(jax.random.fold_in(rest, t))
            random = jax.random.randint(choose, (), 0, spec.num_actions, jnp.int32)
            action = jnp.where(index % 2 == 0, random, index // 2 % spec.num_actions)
            following, reward = env.step(env.noise(draw), state, action, t)
            obs, mean = env.observe(state), env.mean_reward(state, action, t)
            masses = exact_model.masses_at(env, spec, grid, obs, action)
            seen = _Samples(obs, action, reward, env.arrival(following), mean, masses)
            if spec.horizon is not None:
                fresh = env.reset(jax.random.fold_in(start, t))
                following = select((t + 1) % spec.horizon == 0, fresh, following)
            return following, seen

        return lax.scan(step, env.reset(start), jnp.arange(steps, dtype=jnp.int32))[1]

    return jax.vmap(one_run)(jnp.arange(_RUNS, dtype=jnp.int32))


def _check_range(name: str, values: np.ndarray, box: Box, seen: _Samples | None) -> None:
    inside = np.asarray(jax.vmap(jax.vmap(box.contains))(jnp.asarray(values)))
    if not inside.all():
        step, run = np.argwhere(~inside.T)[0]
        place = "" if seen is None else f" {_place(seen, (run, step))}"
        raise ValueError(
            f"{name} is {values[run, step]!s}{place}, which is not within {box.low} to {box.high}"
        )


def _check_mean(name: str, errors: np.ndarray, pair: np.ndarray, seen: _Samples) -> None:
    """Errors [N, k] of range 1 must average 0 in each pair, by Azuma and Hoeffding's bound."""
    for one in np.unique(pair):
        own = errors[pair == one].astype(np.float64)
        if (worst := abs(own.mean(axis=0)).max()) > _DEVIATIONS / np.sqrt(2 * len(own)):
            index = np.unravel_index(np.argmax(pair == one), seen.action.shape)
            raise ValueError(
                f"{name} is off what step does by {worst:.0%} of its range, over {len(own):,} "
                f"steps like the one {_place(seen, index)}"
            )


def _place(seen: _Samples, index: Any) -> str:
    return f"at state {seen.obs[index]} under action {seen.action[index]}"
