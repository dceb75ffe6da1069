"""The oil problem of Sinclair, Banerjee and Yu (2019): a survey of a line for one deposit.

    r = clip(f − |s − a|, 0, 1)        s′ = a

The survey f is exp(−λ·|s − peak|), 1 − λ·(s − peak)² or, if it is noisy, exp(−λ·|s·a − peak|).
The last also adds normal noise of variance 0.1·(s + a)² to s′, which is then clipped.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from uccrl_jax.core import fields
from uccrl_jax.core.pytree import Scalar, namespace
from uccrl_jax.core.random import uniforms
from uccrl_jax.core.types import Array, SameArray
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.benchmarks.shapes import clipped_normal_weights
from uccrl_jax.envs.gaps import Gaps, interpolated
from uccrl_jax.envs.inheritance import nan_if_changed
from uccrl_jax.envs.spec import Spec, make_spec

_INTERVALS = 512
"""The intervals of the grid on which V* is worked out."""

_SPREAD = math.sqrt(0.1)


class _Problem(NamedTuple):
    survey: str
    sharpness: float
    peak: float
    start: float
    horizon: int

    def reward(self, s: SameArray, a: SameArray) -> SameArray:
        xp = namespace(s, a)
        miss = abs((s * a if self.survey == "noisy" else s) - self.peak)
        is_quadratic = self.survey == "quadratic"
        found = 1 - self.sharpness * miss**2 if is_quadratic else xp.exp(-self.sharpness * miss)
        return xp.clip(found - abs(s - a), 0, 1)


class _OilGaps(Gaps):
    states: Array  # [S]
    values: Array  # [H + 1, S], V* at the `states`
    ahead: Array | None  # [H, X, X], E V*(s′) on an even grid of (s, a), if moves are noisy

    def at(self, env: Env, obs: jax.Array, action: jax.Array, t: jax.Array) -> jax.Array:
        assert isinstance(env, Oil)
        stage, values = t % (len(self.values) - 1), jnp.asarray(self.values)
        if self.ahead is None:
            ahead = jnp.interp(action[0], self.states, values[stage + 1])
        else:
            places = [x[0] * (self.ahead.shape[1] - 1) for x in (obs, action)]
            ahead = interpolated(self.ahead, [stage], places)
        best = jnp.interp(obs[0], self.states, values[stage])
        return jnp.maximum(best - env.mean_reward(obs, action) - ahead, 0)


class Oil(Env[jax.Array, jax.Array], kw_only=True):
    """Episodes with a continuous action: survey the line [0, 1] for oil.

    The action is where to go next. A step pays for the oil where you stand, less the distance that
    you move. All settings are static.

    Attributes:
        survey: how the oil falls off with the distance from the deposit: `"laplace"`, the default,
            `"quadratic"` or `"noisy"`. The last also adds noise to the moves.
        sharpness: how fast it falls off, λ, from 0 to 100; 1 by default.
        peak: the place of the deposit, in [0, 1]. The default is the authors': 0.75, or 0.7 if the
            survey is `"noisy"`.
        start: the first state of every episode, in [0, 1]; 0.5 by default.
        horizon: the steps of an episode, up to 100; 5 by default.
    """

    survey: str = fields.choice(default="laplace", among=("laplace", "quadratic", "noisy"))
    sharpness: float = fields.constant(default=1.0, within="[0, 100]")
    peak: float | None = fields.constant(default=None, within="[0, 1]")
    start: float = fields.constant(default=0.5, within="[0, 1]")
    horizon: int = fields.integer(default=5, high=100)

    @property
    def spec(self) -> Spec:
        return make_spec(low=0, high=1, action_low=0, action_high=1, horizon=self.horizon)

    @property
    @nan_if_changed
    def optimal_gain(self) -> float:
        """The optimal expected return of an episode, divided by its length."""
        return _gain(self._problem, _INTERVALS)

    @property
    def gain_error(self) -> float:
        """An estimate of the error: the change from a grid that is twice as coarse."""
        return abs(self.optimal_gain - _gain(self._problem, _INTERVALS // 2))

    @property
    def is_error_estimated(self) -> bool:
        return True

    def describe(self) -> str:
        return repr(self)

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.array([self.start], jnp.float32)

    def noise(self, key: jax.Array) -> jax.Array:
        return _SPREAD * ndtri(uniforms(key, 1)[0]) if self.survey == "noisy" else jnp.float32(0)

    def step(
        self, noise: jax.Array, state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        return jnp.clip(action + noise * (state + action), 0, 1), self.mean_reward(state, action)

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        return self._problem.reward(state[0], action[0])

    def solve_gaps(self) -> Gaps:
        return jax.tree.map(np.float32, _solved(self._problem, _INTERVALS))

    @property
    def _problem(self) -> _Problem:
        authors = 0.7 if self.survey == "noisy" else 0.75
        peak = authors if self.peak is None else self.peak
        return _Problem(self.survey, self.sharpness, peak, self.start, self.horizon)


@functools.cache
def _gain(problem: _Problem, intervals: int) -> float:
    solved = _solved(problem, intervals)
    return float(np.interp(problem.start, solved.states, solved.values[0])) / problem.horizon


@functools.lru_cache(maxsize=4)
def _solved(problem: _Problem, intervals: int) -> _OilGaps:
    """Backward induction in float64. The states and actions include the reward's kinks."""
    is_noisy = problem.survey == "noisy"
    kinks = [problem.start, math.sqrt(problem.peak) if is_noisy else problem.peak]
    states = np.unique(np.round([*np.linspace(0, 1, intervals + 1), *kinks], 9))
    s, a = np.meshgrid(states, states, indexing="ij")
    values = [np.zeros_like(states)]
    if not is_noisy:
        rewards = problem.reward(s, a)
        for _ in range(problem.horizon):
            values.insert(0, (rewards + values[0]).max(axis=1))
        return _OilGaps(states, np.stack(values), None)

    from scipy.interpolate import RectBivariateSpline

    ridge = np.minimum(problem.peak / np.maximum(states, 1e-9), 1)  # where s·a is at the peak
    rewards, on_ridge = problem.reward(s, a), problem.reward(states, ridge)
    coarse, even = np.linspace(0, 1, intervals // 16 + 1), np.linspace(0, 1, intervals // 2 + 1)
    deviations = np.maximum(_SPREAD * (coarse[:, None] + coarse), 1e-9)
    aheads: list[np.ndarray] = []
    weights = clipped_normal_weights(coarse[None, :, None], deviations[..., None], states)
    for _ in range(problem.horizon):
        ahead = RectBivariateSpline(coarse, coarse, weights @ values[0])  # noise makes it smooth
        best = (rewards + ahead(states, states)).max(axis=1)
        values.insert(0, np.maximum(best, on_ridge + ahead.ev(states, ridge)))
        aheads.insert(0, ahead(even, even))
    return _OilGaps(states, np.stack(values), np.stack(aheads))
