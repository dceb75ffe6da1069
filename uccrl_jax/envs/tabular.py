"""A finite model, whose states are the cells."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from uccrl_jax.core import checks, fields
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.core.random import uniforms
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.box import Box, check_reward_range
from uccrl_jax.envs.gain import Gain
from uccrl_jax.envs.gaps import FiniteGaps
from uccrl_jax.envs.inheritance import gain_holds, nan_if_changed
from uccrl_jax.envs.spec import Spec, make_spec
from uccrl_jax.planning import policy_iteration, tables


class Solution(NamedTuple):
    """The optimum that `Tabular.solved` keeps, in the units of the rewards."""

    gain: Gain
    error: Scalar
    span: Scalar


class Tabular(Env[jax.Array, jax.Array]):
    """A finite MDP with deterministic rewards, given by its tables.

    A state is its index, as a float of shape `[1]`. The states are the cells, so `UCCRL` on it is
    UCRL2. Its optimal gain is that from `start`, and learners are told its true span.

    Attributes:
        transitions: `[S, A, S]`, the probabilities of the next state. Required, and traced.
        rewards: `[S, A]`, within `reward_range`. Required, and traced.
        start: the first state; 0 by default. Static.
        reward_range: bounds on the rewards; (0, 1) by default. Static.
    """

    transitions: np.ndarray | jax.Array
    rewards: np.ndarray | jax.Array
    start: int = fields.integer(default=0, low=0)
    reward_range: tuple[float, float] = static(
        default=(0.0, 1.0), check=lambda _, bounds: check_reward_range(bounds)
    )
    solution: Solution | None = fields.derived()

    def __post_init__(self) -> None:
        super().__post_init__()
        p, r = tables.check_shapes(*self._given_tables())
        checks.integer("start", self.start, 0, len(r) - 1)
        low, high = self.reward_range
        is_model = tables.check_values(p, r) & checks.require(
            (r >= np.float32(low)) & (r <= np.float32(high)),
            lambda *_: (
                f"rewards run from {r.min():g} to {r.max():g}, outside "
                f"reward_range={(low, high)}: pass a reward_range that holds them"
            ),
        )
        self._set(transitions=p, rewards=checks.nan_unless(is_model, r))

    def solved(self) -> Self:
        return self._replace(solution=self._solve())

    def solve_gaps(self) -> FiniteGaps:
        start, shape = self.start, (1, *self.rewards.shape)
        return FiniteGaps.solved(
            lambda p, r: policy_iteration.solve(p, r, start).gaps,
            shape,
            self.transitions,
            self.rewards,
        )

    @property
    @nan_if_changed
    def optimal_gain(self) -> Scalar:
        return self._solve().gain.total

    @property
    def precise_gain(self) -> Gain:
        is_inherited = type(self).optimal_gain is Tabular.optimal_gain
        return self._solve().gain if is_inherited and gain_holds(self) else super().precise_gain

    @property
    def gain_error(self) -> Scalar:
        return self._solve().error

    @property
    def span(self) -> Scalar:
        """The span of the optimal bias over the reachable states, or NaN if their gains differ."""
        return self._solve().span

    @property
    def spec(self) -> Spec:
        (low, high), (states, actions) = self.reward_range, self.rewards.shape[:2]
        spec = make_spec(
            low=0, high=states - 1, discrete=True, num_actions=actions, reward_range=(low, high)
        )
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

    def _given_tables(self) -> tuple[ArrayLike, ArrayLike]:
        return self.transitions, self.rewards

    def _solve(self) -> Solution:
        if self.solution is not None:
            return self.solution
        if (shape := np.shape(self.rewards)[:-2]) or (shape := np.shape(self.transitions)[:-3]):
            raise ValueError(f"the tables hold a batch of shape {shape}: use jax.vmap over it")
        start, box = self.start, Box(*self.reward_range)

        def solve(transitions: ArrayLike, rewards: ArrayLike) -> Solution:
            found = policy_iteration.solve(np.asarray(transitions), np.asarray(rewards), start)
            error, span = (x.astype(np.float32)[()] for x in (found.error, found.span))
            return Solution(Gain.of(found.gain, box), error, span)

        model = self.transitions, self.rewards
        if not checks.is_traced(model):
            return solve(*model)
        blank = Solution(Gain.of(0.0, box), np.float32(0), np.float32(0))
        return jax.pure_callback(solve, blank, *model, vmap_method="broadcast_all")


def _entry(table: np.ndarray | jax.Array, state: jax.Array, action: jax.Array) -> jax.Array:
    """`table[state, action]`, as `gaps.entry` reads it. Stored keys depend on these operations."""
    states, actions, *rest = table.shape
    pair = state[0].astype(jnp.int32) * actions + action
    rows = jnp.reshape(table, (states * actions, *rest))
    return lax.dynamic_index_in_dim(rows, pair.astype(jnp.uint32), keepdims=False)
