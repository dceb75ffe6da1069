"""Benchmarks in d dimensions, as independent copies of a problem on [0, 1]."""

import dataclasses
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp

from uccrl_jax.core import fields
from uccrl_jax.core.pytree import Scalar, outer
from uccrl_jax.core.random import uniforms
from uccrl_jax.core.smoothness import MAX_KAPPA, Smoothness
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.box import Box
from uccrl_jax.envs.inheritance import nan_if_changed
from uccrl_jax.envs.spec import Spec

Shock = TypeVar("Shock")
"""The random part of a move along one axis."""

MAX_DIM = 8


class Product(Env, Generic[Shock]):
    """Bit i of the action drives axis i. The reward is Bernoulli, with the axes' average mean.

    So the optimal gain and span are those of one axis. Subclasses describe that axis, with
    functions that apply elementwise.
    """

    dim: int = fields.integer(default=1, high=MAX_DIM)
    alpha: float = fields.constant(default=1.0, within="(0, 1]")
    kappa: int = fields.integer(default=2, low=0, high=MAX_KAPPA)

    @property
    @nan_if_changed
    def optimal_gain(self) -> jax.Array:
        return self._solve()[0]

    @property
    def span(self) -> jax.Array:
        """The span of the optimal bias."""
        return self._solve()[1]

    @property
    def smoothness(self) -> Smoothness:
        """The Hölder constants that the benchmark declares."""
        reward, transition, density, peak = self._constants()
        density = density * peak ** (self.dim - 1)
        return Smoothness(self.alpha, self.kappa, reward, self.dim * transition, density)

    @property
    def spec(self) -> Spec:
        fields.check_unbatched(self)
        return Spec(
            states=Box((0.0,) * self.dim, (1.0,) * self.dim),
            actions=FiniteActions(2**self.dim),
            periodic=True,
            span=self.span,
            smoothness=self.smoothness,
        )

    def describe(self) -> str:
        settings = (f"{f.name}={getattr(self, f.name)!s}" for f in dataclasses.fields(self))
        return f"{type(self).__name__}({', '.join(settings)})"

    def noise(self, key: jax.Array) -> tuple[jax.Array, Shock]:
        coin, *draws = uniforms(key, 1 + self.dim * self._draws)
        shocks = [self._shock(*draws[i :: self.dim]) for i in range(self.dim)]
        return coin, jax.tree.map(lambda *axes: jnp.stack(axes), *shocks)

    def step(
        self, noise: tuple[jax.Array, Shock], state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        coin, shock = noise
        reward = (coin < self.mean_reward(state, action)).astype(jnp.float32)
        # Both moves can be worked out while the action is still being looked up.
        off, on = (self._move(shock, state, jnp.float32(a)) for a in (0, 1))
        return off + self._bits(action) * (on - off), reward

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        return self._reward(state, self._bits(action)).mean()

    def masses(self, obs: jax.Array, action: jax.Array, *edges: jax.Array) -> jax.Array:
        bits = self._bits(action)
        axes = [jnp.diff(self._cdf(x, obs[i], bits[i])) for i, x in enumerate(edges)]
        return outer(axes)

    def action_gap(self, obs: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        advantage = self._advantage(obs)
        return jnp.maximum((1 - 2 * self._bits(action)) * advantage, 0).mean()

    def _bits(self, action: jax.Array) -> jax.Array:
        """As floats: a CPU would branch on booleans, and mispredict."""
        return ((action >> jnp.arange(self.dim, dtype=jnp.int32)) & 1).astype(jnp.float32)

    def _power(self, x: jax.Array) -> jax.Array:
        """x^α, for x that rounding may have left just under 0."""
        if self.alpha == 1:
            return x
        return jnp.sqrt(jnp.abs(x)) if self.alpha == 0.5 else jnp.abs(x) ** self.alpha

    @property
    def _draws(self) -> int:
        """How many uniform numbers `_shock` takes."""
        raise NotImplementedError

    def _shock(self, *draws: jax.Array) -> Shock:
        raise NotImplementedError

    def _move(self, shock: Shock, s: jax.Array, a: jax.Array) -> jax.Array:
        raise NotImplementedError

    def _cdf(self, x: jax.Array, s: jax.Array, a: jax.Array) -> jax.Array:
        """The probability that the next state is at most x."""
        raise NotImplementedError

    def _reward(self, s: jax.Array, a: jax.Array) -> jax.Array:
        raise NotImplementedError

    def _advantage(self, s: jax.Array) -> jax.Array:
        """Q*(s, 1) − Q*(s, 0)."""
        raise NotImplementedError

    def _constants(self) -> tuple[Scalar, Scalar, Scalar, Scalar]:
        """L_r, L_s, L_κ and the density's peak."""
        raise NotImplementedError

    def _solve(self) -> tuple[jax.Array, jax.Array]:
        """The optimal gain and span."""
        raise NotImplementedError
