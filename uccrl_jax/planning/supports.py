"""UCRL3's backup, which is optimistic about only some of the states that a pair has not reached."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.compiler.arrays import at
from uccrl_jax.planning.value_iteration import Backup


class Supports(NamedTuple):
    """Bounds on the masses, of which a pair may use those of its support.

    The support has the states that were seen, and some number of the best among the others.
    """

    rewards: jax.Array  # [S, A]
    lower: jax.Array  # [S, A, S]
    upper: jax.Array  # [S, A, S]
    is_seen: jax.Array  # [S, A, S]
    slack: jax.Array  # [S, A], what the states left out may be worth, as a share of the span

    def backup(self, added: jax.Array, values: jax.Array) -> jax.Array:
        """The backup with `added` [S, A] unseen states. Mass left over goes to the worst state."""
        return self.rewards + (values.min() + self._worth(added, values)[0])

    def needed(self, values: jax.Array) -> jax.Array:
        """[S, A]: the fewest unseen states to add to each support.

        The support must hold the best state. The states outside it must be worth no more than the
        slack, and no more than those inside.
        """

        def halve(_: int, bracket: list[jax.Array]) -> list[jax.Array]:
            low, high = bracket
            inside, outside = self._worth(middle := (low + high) // 2, values)
            will_do = outside <= jnp.minimum(self.slack * jnp.ptp(values), inside)
            return [jnp.where(will_do, low, middle + 1), jnp.where(will_do, middle, high)]

        least = (~self.is_seen[..., values.argmax()]).astype(jnp.int32)
        bracket = [least, jnp.full_like(least, len(values))]
        return lax.fori_loop(0, len(values).bit_length(), halve, bracket)[1]

    def settled(self, solve: Callable[[Backup, jax.Array], jax.Array], start: jax.Array) -> Backup:
        """A backup whose supports are large enough for the values that `solve` finds with it.

        Chosen anew at each sweep, as in the paper, they often make value iteration cycle.
        """

        def enlarge(last: list[jax.Array]) -> list[jax.Array]:
            _, added, values = last
            values = solve(functools.partial(self.backup, added), values)
            return [added, jnp.maximum(added, self.needed(values)), values]

        none = jnp.zeros(self.rewards.shape, jnp.int32)
        first = [none - 1, self.needed(start), start]
        added = lax.while_loop(lambda x: (x[0] != x[1]).any(), enlarge, first)[1]
        return functools.partial(self.backup, added)

    def _worth(self, added: jax.Array, values: jax.Array) -> list[jax.Array]:
        """The most that the support, and the other states, can add to the least value."""
        room, seen = (jnp.moveaxis(x, -1, 0) for x in (self.upper - self.lower, self.is_seen))
        heights, left = values - values.min(), jnp.maximum(1 - self.lower.sum(axis=-1), 0)

        def descend(sums: list[jax.Array], rung: list[jax.Array]) -> tuple[list[jax.Array], None]:
            (inside, outside, mass, other_mass, to_add), (state, drop) = sums, rung
            is_in, more = at(seen, state) | (to_add > 0), at(room, state)
            mass = jnp.minimum(mass + jnp.where(is_in, more, 0), left)
            other_mass = jnp.minimum(other_mass + jnp.where(is_in, 0, more), 1)
            to_add = jnp.where(at(seen, state), to_add, to_add - 1)
            worth = [inside + mass * drop, outside + other_mass * drop]
            return [*worth, mass, other_mass, to_add], None

        negated, order = lax.sort_key_val(-heights, jnp.arange(len(values), dtype=jnp.uint32))
        certain, zero = jnp.matmul(self.lower, heights, precision="highest"), jnp.zeros_like(left)
        first = [certain, zero, zero, zero, added]
        return lax.scan(descend, first, [order[:-1], jnp.diff(negated)])[0][:2]
