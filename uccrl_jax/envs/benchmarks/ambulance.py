"""The ambulance problem of Sinclair, Banerjee and Yu (2019), with one ambulance.

    r = 1 − α·|s − a| − (1 − α)·|a − x|        s′ = x, the place of the next call

The best action is the myopic one: the nearest to s between two quantiles of the calls.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Polynomial

from uccrl_jax.core import fields
from uccrl_jax.core.pytree import Scalar, namespace
from uccrl_jax.core.random import uniforms
from uccrl_jax.core.types import SameArray
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.inheritance import nan_if_changed
from uccrl_jax.envs.spec import Spec, make_spec

_DISTRIBUTIONS = {"beta": Polynomial([0, 0, 0, 0, 0, 6, -5]), "uniform": Polynomial([0, 1])}


class Ambulance(Env[jax.Array, jax.Array], kw_only=True):
    """Episodes with a continuous action: choose where on [0, 1] an ambulance waits.

    It then drives to the next call, which becomes the state. The next state ignores the action, so
    the problem is a contextual bandit. All settings are static.

    Attributes:
        calls: the distribution of the calls: `"beta"`, the default, for Beta(5, 2), or `"uniform"`.
        move_cost: the cost α of each unit of distance to the waiting place, in [0, 1]; 0.25 by
            default. Each unit from there to the call costs 1 − α.
        start: the first state of every episode, in [0, 1]; 0.5 by default.
        horizon: the steps of an episode; 5 by default.
    """

    calls: str = fields.choice(default="beta", among=tuple(_DISTRIBUTIONS))
    move_cost: float = fields.constant(default=0.25, within="[0, 1]")
    start: float = fields.constant(default=0.5, within="[0, 1]")
    horizon: int = fields.integer(default=5, high=2**20)

    @property
    def spec(self) -> Spec:
        return make_spec(low=0, high=1, action_low=0, action_high=1, horizon=self.horizon)

    @property
    @nan_if_changed
    def optimal_gain(self) -> float:
        """The optimal expected return of an episode, divided by its length."""
        # The best reward is a polynomial on three pieces, so the quadrature is exact.
        ends = np.array([0, *_resting_places(self.calls, self.move_cost), 1])
        nodes, weights = np.polynomial.legendre.leggauss(8)
        halves = np.diff(ends)[:, None] / 2
        x = ends[:-1, None] + halves * (1 + nodes)
        later = (halves * weights * _DISTRIBUTIONS[self.calls].deriv()(x) * self._best(x)).sum()
        return float(self._best(np.array(self.start)) + (self.horizon - 1) * later) / self.horizon

    def describe(self) -> str:
        return repr(self)

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.array([self.start], jnp.float32)

    def noise(self, key: jax.Array) -> jax.Array:
        # Beta(5, 2) is the law of the second largest of six uniform numbers.
        u, v = uniforms(key, 2)
        return jnp.exp(jnp.log(u) / 6 + jnp.log(v) / 5) if self.calls == "beta" else u

    def step(
        self, noise: jax.Array, state: jax.Array, action: jax.Array, t: Scalar = 0
    ) -> tuple[jax.Array, jax.Array]:
        return noise[None], self._reward(state[0], action[0], abs(action[0] - noise))

    def mean_reward(self, state: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        return self._mean(state[0], action[0])

    def action_gap(self, obs: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array:
        return self._best(obs[0]) - self._mean(obs[0], action[0])

    def _reward(self, s: SameArray, a: SameArray, drive: SameArray) -> SameArray:
        cost = self.move_cost * abs(s - a) + (1 - self.move_cost) * drive
        return namespace(s, a).maximum(1 - cost, 0)  # only rounding could take it lower

    def _mean(self, s: SameArray, a: SameArray) -> SameArray:
        """E|a − x| = 2∫₀ᵃF − a + Ex, where F is the distribution function."""
        integral = _DISTRIBUTIONS[self.calls].integ()
        mean_drive = 2 * integral + Polynomial([1 - integral(1), -1])
        terms = reversed(mean_drive.coef.tolist())
        return self._reward(s, a, functools.reduce(lambda total, c: total * a + c, terms, 0 * a))

    def _best(self, s: SameArray) -> SameArray:
        return self._mean(s, namespace(s).clip(s, *_resting_places(self.calls, self.move_cost)))


@functools.cache
def _resting_places(calls: str, move_cost: float) -> tuple[float, float]:
    """The ends of the stretch in which no move pays: (1 − α)·|2F − 1| ≤ α."""
    from scipy.optimize import brentq

    if move_cost >= 0.5:
        return 0.0, 1.0
    reach = move_cost / (1 - move_cost) / 2
    low, high = (brentq(_DISTRIBUTIONS[calls] - p, 0, 1) for p in (0.5 - reach, 0.5 + reach))
    return low, high
