"""The model of a finite-horizon learner, and the log of steps that wait to be added to it."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from uccrl_jax.core.pytree import Scalar, select
from uccrl_jax.core.sums import Compensated
from uccrl_jax.estimation.successor_counts import SuccessorCounts


class Logged(NamedTuple):
    """One step between two places or, with a first axis, several."""

    source: jax.Array  # int32
    action: jax.Array  # int32
    reward: jax.Array
    arrival: jax.Array  # int32
    places: jax.Array  # int32, how many there were; 0 marks an empty entry

    @classmethod
    def empty(cls, steps: int) -> Self:
        zeros = jnp.zeros(steps, jnp.int32)
        return cls(zeros, zeros, zeros.astype(jnp.float32), zeros, zeros)

    def emptied(self, needed: jax.Array | None) -> Self:
        empty = self._replace(places=jnp.zeros_like(self.places))
        return empty if needed is None else select(needed, empty, self)


class Model(NamedTuple):
    """Sums over the samples, weighted by their similarity to each of M places.

    A method that is told whether it is `needed` suits a batch, since it selects no large table.
    """

    weight: Compensated  # [A, M]
    reward: Compensated  # [A, M]
    arrivals: SuccessorCounts

    @classmethod
    def empty(cls, actions: int, places: int) -> Self:
        weight, reward = (Compensated.zeros((actions, places)) for _ in range(2))
        return cls(weight, reward, SuccessorCounts.empty(places, actions))

    def faded(self, decay: Scalar, needed: jax.Array | None) -> "Model":
        """Multiply every sum by `decay`."""
        factor = jnp.asarray(decay) if needed is None else jnp.where(needed, decay, 1)
        weight, reward = jax.tree.map(lambda x: factor * x, self[:2])
        if needed is None:
            return Model(weight, reward, self.arrivals.scaled(factor))
        return Model(weight, reward, self.arrivals.scaled_where(needed, factor))

    def add(self, steps: Logged, weights: jax.Array, needed: jax.Array | None) -> "Model":
        """Add B steps, each with its weights [B, M] at the places."""
        taken = jax.nn.one_hot(steps.action, len(self.weight.value), dtype=jnp.float32, axis=0)
        sums = (
            self.weight.add(jnp.matmul(taken, weights, precision="highest")),
            self.reward.add(jnp.matmul(taken * steps.reward[None], weights, precision="highest")),
        )
        if needed is None:
            return Model(*sums, self.arrivals.add(steps.action, steps.arrival, weights))
        arrivals = self.arrivals.add_where(needed, steps.action, steps.arrival, weights)
        return Model(*select(needed, sums, self[:2]), arrivals)
