"""Dense counts of transitions. They know cells only by index, so any partition can use them."""

import math
from typing import Generic, NamedTuple, Self, TypeVar, cast

import jax
import jax.numpy as jnp

from uccrl_jax.core import sums
from uccrl_jax.core.compiler.arrays import side_by_side

Model = TypeVar("Model")


class Stats(NamedTuple, Generic[Model]):
    """The statistics of a `CellAgent`: sums over the steps from S cells under A actions.

    Rewards are scaled to [0, 1]. Every sum is an integer, so none depends on the order of steps.

    Attributes:
        visits: the number of steps from each cell under each action, `[S, A]` int32.
        rewards: the sums of their rewards. `rewards.value()` gives them as floats, `[S, A]`.
        squares: the sums of the squared rewards likewise, or None unless the learner
            `needs_squares`.
        counts: how many of the next states fell in each cell or finer bin, `[S, A, *bins]` int32.
        bias: the bias of the last plan, `[S]`, from which the next plan starts.
        model: the last result of `CellAgent.fit`.
    """

    visits: jax.Array
    rewards: sums.Sum
    squares: sums.Sum | None
    counts: jax.Array
    bias: jax.Array
    model: Model

    @classmethod
    def empty(cls, pairs: tuple[int, int], slots: tuple[int, ...], squares: bool) -> Self:
        return cls(
            visits=jnp.zeros(pairs, jnp.int32),
            rewards=sums.Sum.zeros(pairs),
            squares=sums.Sum.zeros(pairs) if squares else None,
            counts=jnp.zeros((*pairs, *slots), jnp.int32),
            bias=jnp.zeros(pairs[0], jnp.float32),
            model=cast(Model, None),
        )

    def locate(self, cell: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The flat index of a pair, and that of its first counter of next states."""
        pair = cell.astype(jnp.int32) * self.visits.shape[1] + action
        return pair, pair * math.prod(self.counts.shape[2:])

    def add(self, pair: jax.Array, slot: jax.Array, reward: jax.Array, valid: jax.Array) -> Self:
        """Count the `valid` [B] steps, given the flat indices of their pairs and counters."""

        def add(table: jax.Array, index: jax.Array, amounts: jax.Array | int) -> jax.Array:
            index = jnp.where(valid, index, len(table)).astype(jnp.uint32)
            return table.at[index].add(amounts, mode="drop")

        # One digit is precise to 10^-6, far inside any radius.
        powers = [reward, reward**2][: 1 + (self.squares is not None)]
        terms = side_by_side([jnp.ones_like(pair), *(sums.digits(x)[0] for x in powers)])
        blank = jnp.zeros((self.visits.size, terms.shape[1]), jnp.int32)
        visits, rewards, *squares = add(blank, pair, terms).T.reshape(-1, *self.visits.shape)
        return self._replace(
            visits=self.visits + visits,
            rewards=self.rewards.add(rewards),
            squares=self.squares and self.squares.add(*squares),
            counts=add(self.counts.ravel(), slot, 1).reshape(self.counts.shape),
        )

    @property
    def samples(self) -> jax.Array:
        """The visits in float32 and raised to at least 1, `[S, A]`, for use as a divisor."""
        return jnp.maximum(self.visits, 1).astype(jnp.float32)

    @property
    def mean_rewards(self) -> jax.Array:
        """The mean rewards, `[S, A]`. They are 0 for a pair that was never played."""
        return self.rewards.value() / self.samples

    @property
    def mean_squares(self) -> jax.Array:
        """The means of the squared rewards, `[S, A]`, if the learner `needs_squares`."""
        assert self.squares is not None
        return self.squares.value() / self.samples

    @property
    def occupancy(self) -> jax.Array:
        """The share of the time spent in each cell, `[S]`. The shares are equal before any step."""
        spent = self.visits.sum(axis=1, dtype=jnp.int32).astype(jnp.float32) + 1e-6
        return spent / spent.sum()

    @property
    def histogram(self) -> jax.Array:
        """The share of each pair's next states in each cell, `[S, A, S]`, or in each finer bin.

        The row of a pair that was never played is all zeros.
        """
        counts = self.counts.reshape(*self.visits.shape, -1)
        return counts.astype(jnp.float32) / self.samples[..., None]
