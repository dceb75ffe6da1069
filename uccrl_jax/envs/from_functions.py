"""The environments that `make_env` builds from a user's traced functions."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from uccrl_jax.core import reprs
from uccrl_jax.core.compiler.traced import Traced
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.base import Env, Noise, State
from uccrl_jax.envs.gain import UNKNOWN, Gain, Solved
from uccrl_jax.envs.spec import Spec


class Functions(NamedTuple):
    reset: Traced
    noise: Traced
    step: Traced
    mean_reward: Traced | None
    masses: Traced | None  # on two cells an axis, to notice a later change
    live_masses: Callable[..., ArrayLike] | None  # the edges vary in number, so it cannot be frozen
    action_gap: Traced | None


class FromFunctions(Env[State, Noise]):
    """The base of the environments from `make_env`, whether or not they end."""

    has_settings = False

    functions: Functions
    declared: Spec
    gain: Gain | None
    error: Scalar
    is_estimated: bool = static(default=False)

    def with_gain(self, solved: Solved) -> Self:
        gain, error, is_estimated = solved
        return self._replace(gain=gain, error=error, is_estimated=is_estimated)

    @property
    def spec(self) -> Spec:
        return self.declared

    @property
    def optimal_gain(self) -> Scalar:
        return self.precise_gain.total

    @property
    def precise_gain(self) -> Gain:
        return self.gain or UNKNOWN

    @property
    def gain_error(self) -> Scalar:
        return self.error

    @property
    def is_error_estimated(self) -> bool:
        return self.is_estimated

    def without_masses(self) -> Self:
        return self._replace(functions=self.functions._replace(masses=None, live_masses=None))

    def describe(self) -> str:
        return f"make_env(step={self.functions.step.program.name})"

    def _summary(self) -> str:
        step = reprs.Text(self.functions.step.program.name.partition("[")[0])  # less its arguments
        gain = {} if self.gain is None else {"optimal_gain": self.gain.rounded}
        return reprs.call("make_env", step=step, **self.spec.keywords(), **gain)

    def action_gap(self, obs: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array | None:
        if (gap := self.functions.action_gap) is None:
            return None
        state = exact_model.as_state(obs, self.functions.reset.shapes.dtype)
        return gap(state, self.spec.actions.value(action), jnp.int32(t))


class Continuing(FromFunctions[jax.Array, object]):
    """A problem that only a horizon can end. Its state is the user's own."""

    def reset(self, key: jax.Array) -> jax.Array:
        return self.functions.reset(key)

    def observe(self, state: jax.Array) -> jax.Array:
        return state.astype(jnp.float32)

    def noise(self, key: jax.Array) -> object:
        return self.functions.noise(key)

    def step(
        self, noise: object, state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        return self.functions.step(noise, state, self.spec.actions.value(action))

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array | None:
        mean = self.functions.mean_reward
        return None if mean is None else mean(state, self.spec.actions.value(action))

    def masses(self, obs: jax.Array, action: jax.Array, *edges: jax.Array) -> jax.Array | None:
        frozen, masses = self.functions.masses, self.functions.live_masses
        if frozen is None or masses is None:
            return None
        if not frozen.is_current():
            raise ValueError("masses has changed since make_env saw it: call make_env again")
        state = exact_model.as_state(obs, self.functions.reset.shapes.dtype)
        found = masses(state, self.spec.actions.value(action), *edges)
        return jnp.asarray(found).astype(jnp.float32)
