"""Tasks that end, from `make_env`. They restart by themselves, so a run never stops."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.from_functions import FromFunctions
from uccrl_jax.envs.spec import Spec

_RESET = 0x9E3779B9
"""Folded into a step's key for `reset`. The user's own draws count up from 0, and never meet it."""


class EpisodeState(NamedTuple):
    """The state of a task that restarts by itself."""

    now: jax.Array  # [d], the task's own state
    arrival: jax.Array  # [d], the last step's `next_obs`
    age: jax.Array  # [] int32, the steps of this episode so far
    terminated: jax.Array
    truncated: jax.Array

    @classmethod
    def at(cls, start: jax.Array) -> "EpisodeState":
        no = jnp.array(False)
        return cls(start, start, jnp.int32(0), no, no)

    def after(
        self, moved: jax.Array, start: jax.Array, terminated: jax.Array, spec: Spec
    ) -> "EpisodeState":
        """The state after a step to `moved`. If that ends the episode, it is `start`."""
        truncated = jnp.array(False) if spec.time_limit is None else self.age + 1 >= spec.time_limit
        ends = terminated | truncated
        # The engine checks arrivals only, so a fresh start outside the box is passed on as one.
        is_outside = ~spec.contains(start.astype(jnp.float32))
        arrival = jnp.where(terminated | (truncated & is_outside), start, moved)
        now, age = jnp.where(ends, start, moved), jnp.where(ends, 0, self.age + 1)
        return EpisodeState(now, arrival, age, terminated, truncated)


class _Noise(NamedTuple):
    drawn: object  # what the user's `step` gets
    start: jax.Array  # [d], where the next episode begins, should this step end one


class Restarting(FromFunctions[EpisodeState, _Noise]):
    """A task whose episodes end when `step` says so, or at the time limit."""

    def reset(self, key: jax.Array) -> EpisodeState:
        return EpisodeState.at(self.functions.reset(key))

    def noise(self, key: jax.Array) -> _Noise:
        start = self.functions.reset(jax.random.fold_in(key, jnp.uint32(_RESET)))
        return _Noise(self.functions.noise(key), start)

    def step(
        self, noise: _Noise, state: EpisodeState, action: jax.Array, t: Scalar = 0
    ) -> tuple[EpisodeState, jax.Array]:
        value = self.spec.actions.value(action)
        moved, reward, *ending = self.functions.step(noise.drawn, state.now, value)
        terminated = ending[0] if ending else jnp.array(False)
        return state.after(moved, noise.start, terminated, self.spec), reward

    def observe(self, state: EpisodeState) -> jax.Array:
        return state.now.astype(jnp.float32)

    def arrival(self, state: EpisodeState) -> jax.Array:
        return state.arrival.astype(jnp.float32)

    def ended(self, state: EpisodeState) -> tuple[jax.Array, jax.Array]:
        return state.terminated, state.truncated

    def mean_reward(
        self, state: EpisodeState, action: jax.Array, t: Scalar = 0
    ) -> jax.Array | None:
        mean = self.functions.mean_reward
        return None if mean is None else mean(state.now, self.spec.actions.value(action))


def one_flag(terminated: object) -> jax.Array:
    """The third result of the user's `step`, which must be one boolean."""
    rule = "step must return terminated as one boolean, such as state[0] > 1"
    if not (isinstance(terminated, bool | int | float) or hasattr(terminated, "dtype")):
        raise ValueError(f"{rule}, got {'None' if terminated is None else type(terminated)}")
    flag = jnp.asarray(terminated)
    if flag.shape or flag.dtype != bool:
        hint = ": reduce it with .any() or .all()" if flag.dtype == bool else ""
        raise ValueError(f"{rule}, got {checks.outline(flag)}{hint}")
    return flag


def check_ending(spec: Spec, terminates: bool, has_masses: bool) -> None:
    """Refuse the keywords of `make_env` that would be wrong for a task that ends."""
    if spec.horizon is not None:
        raise ValueError(
            "step returns terminated, but every episode with a horizon has all its steps: give "
            "time_limit in its place, or have step stay in a last state that pays 0"
        )
    if has_masses:
        raise ValueError(
            "masses cannot be given for a task that ends, since they leave out its restarts: "
            "give optimal_gain for regret, or leave both out"
        )
    if terminates and not 0 <= spec.zero_reward <= 1:
        raise ValueError(
            "reward_range must include 0, which every step after a termination is worth, got "
            f"{spec.rewards.low, spec.rewards.high}"
        )
