"""When to plan again: once the visits to some pair have grown by a set fraction."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp


class Visits(NamedTuple):
    """How often each action has been played at each of M places.

    The model's counts are weighted sums of these, so they are watched whatever the bandwidth.
    """

    now: jax.Array  # [A, M] int32
    planned: jax.Array  # [A, M] int32, at the last plan
    has_grown: jax.Array  # [] bool, whether a plan is due once the episode ends

    @classmethod
    def none(cls, pairs: tuple[int, int]) -> Self:
        zeros = jnp.zeros(pairs, jnp.int32)
        return cls(zeros, zeros, jnp.array(True))

    def add(self, action: jax.Array, place: jax.Array, growth: float) -> "Visits":
        now, planned = self.now.at[action, place].add(1), self.planned[action, place]
        new, old = (x.astype(jnp.float32) for x in (now[action, place] - planned, planned))
        return Visits(now, self.planned, self.has_grown | (new >= growth * old))

    def after_plan(self, is_made: jax.Array) -> "Visits":
        planned = jnp.where(is_made, self.now, self.planned)
        return Visits(self.now, planned, self.has_grown & ~is_made)
