"""A finite model, whose states are the cells."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.core.random import uniforms
from uccrl_jax.envs.protocol import Env
from uccrl_jax.envs.spec import Spec, check_reward_range, finite_spec
from uccrl_jax.planning import tables


class Tabular(Env):
    """A finite MDP with deterministic rewards. UCCRL on it is UCRL2.

    A state is its index, as a float of shape [1]. If the best gain depends on where a run
    starts, `optimal_gain` is NaN.

    Attributes:
        transitions: [S, A, S] probabilities.
        rewards: [S, A], within `reward_range`.
        start: the first state.
    """

    transitions: Any
    rewards: Any
    start: int = static(default=0)
    reward_range: tuple[float, float] = static(default=(0.0, 1.0))

    def __post_init__(self) -> None:
        p, r = tables.check_shapes(self.transitions, self.rewards)
        low, high = check_reward_range(self.reward_range)
        if checks.is_traced(p, r):
            p = jnp.where(tables.is_distribution(p)[..., None], p, math.nan)
        else:
            tables.check_values(p, r)
            if r.min() < checks.array("low", low) or r.max() > checks.array("high", high):
                raise ValueError(
                    f"rewards run from {r.min():g} to {r.max():g}, outside "
                    f"reward_range={(low, high)}: pass a reward_range that holds them"
                )
        start = checks.integer("start", self.start, 0, len(r) - 1)
        self._set(transitions=p, rewards=r, start=start, reward_range=(low, high))

    @property
    def optimal_gain(self) -> jax.Array:
        return tables.solve(self.transitions, self.rewards)[0]

    @property
    def span(self) -> jax.Array:
        """H, the span of the optimal bias."""
        return tables.solve(self.transitions, self.rewards)[1]

    @property
    def spec(self) -> Spec:
        low, high = self.reward_range
        spec = finite_spec(len(self.rewards), self.rewards.shape[1], self.reward_range)
        return spec._replace(span=self.span / (high - low))

    def describe(self) -> str:
        return "Tabular({} states, {} actions)".format(*self.rewards.shape)

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.full(1, self.start, jnp.float32)

    def noise(self, key: jax.Array) -> jax.Array:
        return uniforms(key, 1)[0]

    def step(
        self, noise: jax.Array, state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        below = jnp.cumsum(self.transitions, axis=-1)
        # Exactly 1 after the last possible state, so that rounding never leads past it.
        below = jnp.where(below < below[..., -1:], below / below[..., -1:], 1)[..., :-1]
        following = (_entry(below, state, action) < noise).sum(dtype=jnp.int32, keepdims=True)
        return following.astype(jnp.float32), self.mean_reward(state, action)

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        return _entry(self.rewards, state, action)

    def masses(self, obs: jax.Array, action: jax.Array, *edges: jax.Array) -> jax.Array:
        return _entry(self.transitions, obs, action)


def _entry(table: Any, state: jax.Array, action: jax.Array) -> jax.Array:
    """table[state, action], by one unsigned index, which needs the fewest checks."""
    states, actions, *rest = table.shape
    pair = state[0].astype(jnp.int32) * actions + action
    rows = jnp.reshape(table, (states * actions, *rest))
    return lax.dynamic_index_in_dim(rows, pair.astype(jnp.uint32), keepdims=False)
