"""`check_env`: find an environment's faults before a long run does."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.traced import trace
from uccrl_jax.core.pytree import Tree, select
from uccrl_jax.core.random import fixed_key
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.actions import ActionSpace, FiniteActions
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.box import Interval
from uccrl_jax.envs.spec import Spec, extreme_states
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.planning import tables

_RUNS = 32
_DEVIATIONS = 6.0
"""A right model fails a comparison with its own samples less than once in 10^6."""

_POOLS = 61
"""Cells are pooled by their index modulo this prime, which keeps neighbours apart."""


class _Samples(NamedTuple):
    """The steps of the runs. Each field has the axes [runs, steps] first."""

    obs: jax.Array
    action: jax.Array  # as the environment's own functions see it
    reward: jax.Array
    arrival: jax.Array
    pair: jax.Array  # [2] int32: the state's cell, and the action's group
    mean: jax.Array | None
    is_distribution: jax.Array | None = None  # of the masses
    total: jax.Array | None = None  # of the masses
    surprise: jax.Array | None = None  # [pools]: where the step landed, less the masses

    def place(self, index: tuple[int, ...]) -> str:
        return f"at state {self.obs[index]} under action {self.action[index]!s}"


@modes.without_debugging()
def check_env(env: Env, steps: int = 1000) -> None:
    """Check an environment for faults, before a long run meets them.

    First it checks that the functions trace in the same way each time, with steady shapes and
    types. Then it plays 32 runs, half at random and half with one action held. In those it checks
    that states and rewards stay in range, that states are whole along discrete axes, and that
    `mean_reward` and `masses` agree with what `step` does.

    Args:
        env: the environment.
        steps: the length of each run, up to 100,000.

    Raises:
        ValueError: naming the first fault found.
        TypeError: if JAX cannot trace one of the functions.
    """
    checks.instance("env", env, Env, "make_env(...)")
    env = env.solved()
    steps, spec = checks.integer("steps", steps, high=10**5), env.spec
    checks.instance("spec", spec, Spec, "make_spec(...)")
    _check_types(env, spec)
    seen = jax.jit(lambda env: _play(env, spec, steps))(env)

    firsts = seen.obs[:, :: spec.horizon or steps]
    _check_states("the state from reset", firsts, spec, None)
    _check_states("the next state", seen.arrival, spec, seen)
    _check_rewards("the reward", seen.reward, spec.rewards, seen)
    if seen.mean is not None:
        _check_rewards("mean_reward", seen.mean, spec.rewards, seen)
        errors = (seen.reward - seen.mean) / (spec.rewards.high - spec.rewards.low)
        _check_mean("mean_reward", errors, seen)
    if seen.total is not None and seen.surprise is not None:
        totals = seen.total
        checks.require(
            seen.is_distribution,
            lambda *index: (
                f"masses must be non-negative and sum to 1, but sum to {totals[index]:g} "
                + seen.place(index)
            ),
        )
        _check_mean("masses", seen.surprise, seen)


def _check_types(env: Env, spec: Spec) -> None:
    key, action, t = fixed_key(), spec.actions.blank(), jnp.int32(0)
    state = trace("reset", env.reset, key).shapes
    noise = trace("noise", env.noise, key).shapes
    outcome = trace("step", env.step, noise, state, action, t).shapes
    if not isinstance(outcome, tuple | list) or len(outcome) != 2:
        raise ValueError("step must return a pair (next_state, reward)")

    number = jax.ShapeDtypeStruct((), jnp.float32)
    point, flag = jax.ShapeDtypeStruct((spec.dim,), jnp.float32), jax.ShapeDtypeStruct((), bool)
    _check_like("step must return a state like reset's,", outcome[0], state)
    _check_like("step must return a reward of", outcome[1], number)
    _check_like("observe must return", trace("observe", env.observe, state).shapes, point)
    _check_like("arrival must return", trace("arrival", env.arrival, state).shapes, point)
    _check_like("ended must return", trace("ended", env.ended, state).shapes, (flag, flag))
    if (mean := trace("mean_reward", env.mean_reward, state, action, t).shapes) is not None:
        _check_like("mean_reward must return", mean, number)
    for name, args in {"action_gap": (point, action, t), "gain_at": (t,)}.items():
        if (returned := trace(name, getattr(env, name), *args).shapes) is not None:
            with checks.returned(f"{name} must return one number", returned):
                chex.assert_shape(returned, ())


def _check_like(rule: str, returned: object, wanted: object) -> None:
    with checks.returned(f"{rule} {checks.outline(wanted)}", returned):
        chex.assert_trees_all_equal_structs(returned, wanted)
        for got, like in zip(jax.tree.leaves(returned), jax.tree.leaves(wanted), strict=True):
            chex.assert_shape(got, like.shape)
            chex.assert_equal(got.dtype, like.dtype)


def _play(env: Env[Tree, object], spec: Spec, steps: int) -> _Samples:
    grid = spec.grid(max(2, int(16 ** (1 / max(1, spec.dim - sum(spec.discrete))))))

    def one_run(index: jax.Array) -> _Samples:
        start, rest = jax.random.split(fixed_key(index))
        held = _held_action(spec.actions, index // 2)

        def step(state: Tree, t: jax.Array) -> tuple[Tree, _Samples]:
            choose, draw = jax.random.split(jax.random.fold_in(rest, t))
            action = jnp.where(index % 2 == 0, spec.actions.sample(choose), held)
            following, reward = env.step(env.noise(draw), state, action, t)
            obs, mean = env.observe(state), env.mean_reward(state, action, t)
            pair = jnp.stack([grid.cell(spec.states.rescale(obs)), _group(spec.actions, action)])
            value = spec.actions.value(action)
            seen = _Samples(obs, value, reward, env.arrival(following), pair, mean)
            if (masses := exact_model.masses_at(env, spec, grid, obs, action)) is not None:
                seen = _with_masses(seen, masses, grid.cell(spec.states.rescale(seen.arrival)))
            if spec.horizon is not None:
                fresh = env.reset(jax.random.fold_in(start, t))
                following = select((t + 1) % spec.horizon == 0, fresh, following)
            return following, seen

        return lax.scan(step, env.reset(start), jnp.arange(steps, dtype=jnp.int32))[1]

    return jax.vmap(one_run)(jnp.arange(_RUNS, dtype=jnp.int32))


def _held_action(actions: ActionSpace, number: jax.Array) -> jax.Array:
    """Each finite action in turn, or corners of a box, where ranges are likeliest to break."""
    if isinstance(actions, FiniteActions):
        return number % actions.count
    bits = number >> jnp.arange(len(actions.box.low), dtype=jnp.int32) % 4 & 1
    return jnp.where(bits == 1, jnp.float32(actions.box.high), jnp.float32(actions.box.low))


def _group(actions: ActionSpace, action: jax.Array) -> jax.Array:
    """A finite action itself, or which of up to 16 parts of a box it lies in."""
    if isinstance(actions, FiniteActions):
        return action
    halves = tuple(2 if axis < 4 else 1 for axis in range(len(action)))
    return Grid(halves, halves).cell(actions.box.to_unit(action))


def _with_masses(seen: _Samples, masses: jax.Array, landed: jax.Array) -> _Samples:
    pools = min(len(masses), _POOLS)
    pooled = jnp.pad(masses, (0, -len(masses) % pools)).reshape(-1, pools).sum(axis=0)
    return seen._replace(
        is_distribution=jnp.asarray(tables.is_distribution(masses, slack=1e-6)),
        total=masses.sum(),
        surprise=jax.nn.one_hot(landed % pools, pools, dtype=pooled.dtype) - pooled,
    )


def _check_states(name: str, obs: jax.Array, spec: Spec, seen: _Samples | None) -> None:
    low, high = extreme_states(spec)

    def fault(state: jax.Array) -> str:
        if spec.states.contains(state):
            return "not whole along a discrete axis"
        return f"not within {tuple(low.tolist())} to {tuple(high.tolist())}"

    _check_each(name, obs, spec.contains, fault, seen)


def _check_rewards(name: str, rewards: jax.Array, bounds: Interval, seen: _Samples) -> None:
    fault = f"not within {bounds.low} to {bounds.high}"
    _check_each(name, rewards, bounds.contains, lambda _: fault, seen)


def _check_each(
    name: str,
    values: jax.Array,
    holds: Callable[[jax.Array], jax.Array],
    fault: Callable[[jax.Array], str],
    seen: _Samples | None,
) -> None:
    """Name the earliest of values [runs, steps, ...] that fails."""

    def message(step: int, run: int) -> str:
        value, place = values[run, step], "" if seen is None else f" {seen.place((run, step))}"
        return f"{name} is {value!s}{place}, which is {fault(value)}"

    checks.require(jax.vmap(jax.vmap(holds))(values).T, message)


def _check_mean(name: str, errors: jax.Array, seen: _Samples) -> None:
    """Errors [runs, steps, ...] of range 1 must average 0 in each pair, by Azuma's bound."""
    _, firsts, pair, counts = np.unique(
        np.reshape(seen.pair, (-1, 2)),
        axis=0,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    columns = np.asarray(errors).reshape(len(pair), -1).T
    worst = np.max([abs(np.bincount(pair, column)) for column in columns], axis=0) / counts

    def message(one: int) -> str:
        place = seen.place(divmod(int(firsts[one]), seen.reward.shape[1]))
        return (
            f"{name} is off what step does by {worst[one]:.0%} of its range, over "
            f"{counts[one]:,} steps like the one {place}"
        )

    checks.require(worst <= _DEVIATIONS / np.sqrt(2 * counts), message)
